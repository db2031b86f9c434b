// Tools as the methods of their providers, with the types that they reach.
import { definitionOf, type Entry } from './agent-catalog.ts'
import { openGraph, type Part } from './agent-schema-graph.ts'
import { type Layout, type Names, nameParts, openLayout } from './agent-schema-layout.ts'
import { block, comment, memberName } from './agent-schema-text.ts'
import { SCHEMA_ROOM } from './agent-schema-types.ts'
import { jsonSchemaOf } from './agent-standard-schema.ts'
import type { Provider } from './types.ts'

/** A provider, and those of its tools that are to be declared. */
export interface Chosen {
  provider: Provider
  entries: Entry[]
}

interface Signature {
  input: Part | undefined
  optional: boolean
  output: Part
}

export interface Types {
  signatures: Map<Entry, Signature>
  parts: Part[]
  nameOf: Names
  /** False if reading stopped before the last tool. */
  complete: boolean
}

export interface Wording {
  /** Stands above the types that had no room. */
  leftOut: string
  about: (described: Provider | Entry) => string | undefined
}

/** Whether `tool()` may stand for `tool({})`. */
function needsNothing(schema: unknown): boolean {
  const { type, required, $ref, allOf, anyOf, oneOf } = (schema ?? {}) as Record<string, unknown>
  return type === 'object' && !(required as unknown[] | undefined)?.length && !($ref || allOf || anyOf || oneOf)
}

/** Reads the tools' schemas, until that has been more than `work` characters. */
export function readTypes(chosen: Chosen[], work: number = Infinity): Types {
  const graph = openGraph(work)
  const signatures = new Map<Entry, Signature>()
  for (const { provider, entries } of chosen)
    for (const entry of entries) {
      if (signatures.has(entry)) continue
      const { inputSchema, outputSchema } = definitionOf(entry.tool)
      const input = jsonSchemaOf(inputSchema, 'input')
      signatures.set(entry, {
        input: inputSchema && graph.add(input, provider.name, `${entry.alias}_input`),
        optional: needsNothing(input),
        output: graph.add(jsonSchemaOf(outputSchema, 'output'), provider.name, `${entry.alias}_output`),
      })
    }
  const parts = graph.merge()
  const nameOf = nameParts(parts.filter(({ referenced }) => referenced))
  return { signatures, parts, nameOf, complete: graph.isComplete() }
}

export const signaturesOf = (chosen: Chosen[], { signatures }: Types): Signature[] =>
  chosen.flatMap(({ entries }) => entries.map((entry) => signatures.get(entry) as Signature))

export const rootsOf = (signatures: Signature[]): Part[] =>
  signatures.flatMap(({ input, output }) => (input ? [input, output] : [output]))

/** With as much of each schema as any text has. */
export function layOutFully(roots: Part[], { nameOf }: Types): Layout {
  const layout = openLayout(nameOf)
  for (const root of roots) layout.take([root], SCHEMA_ROOM, { alone: true })
  return layout
}

/** The types that `layout` holds, and the providers. `listed` are types that were asked for by name. */
export function declare(chosen: Chosen[], listed: Part[], types: Types, layout: Layout, { leftOut, about }: Wording) {
  const { typeOf, declarations, shortened } = layout.write(rootsOf(signaturesOf(chosen, types)), listed, leftOut)

  function declareProvider({ provider, entries }: Chosen): string {
    const head = `${comment(about(provider))}declare const ${provider.name}`
    const anyArguments = provider.positionalArgs === false ? 'input?: unknown' : '...args: unknown[]'
    if (!provider.tools) return `${head}: { [tool: string]: (${anyArguments}) => Promise<unknown> };`
    const methods = entries.map((entry) => {
      const { input, optional, output } = types.signatures.get(entry) as Signature
      const parameters = input ? `input${optional ? '?' : ''}: ${typeOf(input)}` : anyArguments
      return `${comment(about(entry))}${memberName(entry.alias)}(${parameters}): Promise<${typeOf(output)}>`
    })
    return `${head}: ${block(methods)};`
  }

  return { declarations: declarations.join('\n'), providers: chosen.map(declareProvider).join('\n\n'), shortened }
}

export const joined = (texts: string[]): string => texts.filter(Boolean).join('\n')
