// The calls that a failed run made, for its model to read, so that a corrected program does not repeat their effects.
import { catalogOf, type Providers } from './agent-catalog.ts'
import { fitJson } from './agent-render.ts'
import type { Grant } from './options-read.ts'
import { quote } from './schema-read.ts'
import { isIdentifier } from './shared-names.ts'
import { type InspectedCall, isHarmless, statusAfter } from './store-calls.ts'

/** Each status of a call that has started, with the word for it that a model reads. */
const STATUSES = { done: 'done', failed: 'failed', unknown: 'unfinished' }
/** Characters of JSON that are kept of one call's arguments. */
const ARGUMENTS_ROOM = 200

/** A call with its arguments as JSON, and cut short. */
export type MadeCall = Pick<InspectedCall, 'provider' | 'status'> & { tool: string; args: string }

function madeCall({ tool = '[unknown tool]', args = ['[unknown]'], ...call }: Omit<InspectedCall, 'callId'>): MadeCall {
  return { ...call, tool, args: fitJson(args.length === 1 ? args[0] : args, ARGUMENTS_ROOM).text }
}

/** Adds each call to `calls` as it starts. */
export const recordInto =
  (calls: MadeCall[]): Grant['watch'] =>
  (started, grant) => {
    const call = madeCall({ ...started, status: 'unknown' })
    calls.push(call)
    return (failure) => {
      call.status = failure ? statusAfter(failure, !started.provider && isHarmless(started.args, grant)) : 'done'
    }
  }

/** The calls that a stored run has made, those of its earlier attempts included. */
export const storedCalls = (calls: InspectedCall[]): MadeCall[] =>
  calls.filter(({ status }) => status !== 'pending').map(madeCall)

/** The tool's name as a program spells it, and whether the arguments of its calls matter. */
function lookUp({ provider, tool }: MadeCall, providers: Providers): { name: string; writes: boolean } {
  if (provider === undefined) return { name: tool, writes: true }
  const owner = providers.find(({ name }) => name === provider)
  const known = owner && catalogOf(owner).find(({ name }) => name === tool)
  const key = known?.alias ?? tool
  const member = isIdentifier(key) ? `.${key}` : `[${quote(key)}]`
  return { name: provider + member, writes: !known?.annotations?.readOnlyHint }
}

/** JSON of at most `room` characters: by tool, how many calls ended in each way, and as many of their arguments as fit. */
export function listCalls(calls: MadeCall[], providers: Providers, room: number): string {
  const byTool = new Map<string, MadeCall[]>()
  for (const call of calls) {
    const key = `${call.provider}.${call.tool}`
    if (!byTool.get(key)?.push(call)) byTool.set(key, [call])
  }
  const lists = [...byTool.values()].flatMap((own) => {
    const tool = lookUp(own[0] as MadeCall, providers)
    const having = (status: string): MadeCall[] => own.filter((call) => call.status === status)
    return Object.entries(STATUSES).map(([status, word]) => ({ ...tool, word, list: having(status) }))
  })

  for (let shown = Math.min(calls.length, Math.ceil(room / 2)); ; shown = Math.floor(shown * 0.8)) {
    const summary: Record<string, object> = {}
    for (const { name, writes, word, list } of lists.filter(({ list }) => list.length > 0)) {
      const args = list.slice(0, shown).map((call) => JSON.parse(call.args))
      if (list.length > shown) args.push(`[${list.length - shown} more]`)
      summary[name] = { ...summary[name], [word]: list.length, ...(writes && shown > 0 && { [`${word}With`]: args }) }
    }
    const { text, whole } = fitJson(summary, room)
    if (whole || shown === 0) return text
  }
}
