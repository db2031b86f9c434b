// The one argument of a tool that has an input schema.
import type { ErrorInfo } from './shared-errors.ts'

interface Issue {
  message: string
  path?: readonly (PropertyKey | { key: PropertyKey })[]
}

type Verdict = { value?: unknown; issues?: readonly Issue[] }

interface Schema {
  '~standard'?: { validate?: (value: unknown) => Verdict | Promise<Verdict> }
  type?: unknown
}

const ISSUES_SHOWN = 10

function describeIssue({ message, path = [] }: Issue): string {
  const place = path.map((step) => String(typeof step === 'object' ? step.key : step)).join('.')
  return place ? `${place}: ${message}` : message
}

/** A Standard Schema validates and may transform it; a JSON Schema only describes it. `tools.list()` may stand for `tools.list({})`. */
export async function readInput(inputSchema: unknown, input: unknown, label: string): Promise<unknown> {
  const { '~standard': standard, type } = inputSchema as Schema
  if (!standard?.validate) return input === undefined && type === 'object' ? {} : input
  let verdict = await standard.validate(input)
  if (verdict.issues && input === undefined) {
    const empty = await standard.validate({})
    if (!empty.issues || empty.issues.some(({ path }) => path?.length)) verdict = empty
  }
  if (!verdict.issues) return verdict.value
  const message = `Invalid input for ${label}: ${verdict.issues.slice(0, ISSUES_SHOWN).map(describeIssue).join('; ')}`
  throw { name: 'ToolInputError', message } satisfies ErrorInfo
}
