// What lets a model correct a failed program without repeating its calls: their list, and a `// continues TOKEN` line.
// A token is random, and names a run only with its code tool and session, so a model can continue only what it was shown.
import { catalogOf, type Providers } from './agent-catalog.ts'
import { fitJson } from './agent-render.ts'
import type { Grant } from './options-read.ts'
import { quote } from './schema-read.ts'
import type { ErrorCode } from './shared-errors.ts'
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

const TOKEN_LENGTH = 20
/** Anywhere in the program, since to overlook the line would repeat calls. */
const TOKEN_LINE = /^[^\S\r\n]*\/\/+[ \t]*continues:?[ \t]+([\da-f]{20})\b.*/gim
/** A first line that is meant as one, whatever stands in the token's place. */
const FIRST_LINE = /^\s*(?:```.*\s+)?\/\/+[ \t]*continues\b:?[ \t]*\S*[ \t]*(?:[\r\n]|$)/i

const COPY_LINE = "Copy the `// continues` line from this tool's latest failure."
const CHECK_FIRST = 'Without the line every call is made anew, so leave out those that have run.'

/** What a model is told when its token is refused. The sandbox's own words name runs, which it must not see. */
export const REFUSALS: Partial<Record<ErrorCode, string>> = {
  RUN_NOT_FOUND: `Nothing ran: the token is unknown, has expired, or is from another tool or session. ${COPY_LINE} ${CHECK_FIRST}`,
  CONFLICT: `Nothing ran: an earlier program has used this token, and any calls listed here are that program's. If it failed, use the line from its failure. ${CHECK_FIRST}`,
  REPLAY_FAILED: `Nothing ran: the failed program cannot be continued, since not all of its calls were recorded. ${CHECK_FIRST}`,
}

function digest(value: unknown): string {
  // Loaded on first use, since it would add to every start.
  const { createHash } = process.getBuiltinModule('node:crypto')
  return createHash('sha256').update(JSON.stringify(value)).digest('hex').slice(0, TOKEN_LENGTH)
}

/** The program with its token's line left empty, and that token. `problem` is why such a line cannot be honoured. */
export function takeToken(program: string, continuable = false) {
  const [token, other] = new Set([...program.matchAll(TOKEN_LINE)].map(([, found = '']) => found.toLowerCase()))
  if (token && !continuable)
    return { problem: `Nothing ran: this tool cannot continue a failed program. ${CHECK_FIRST}` }
  if (other) return { problem: `Nothing ran: the program has several \`// continues\` lines. ${COPY_LINE}` }
  if (!token && continuable && FIRST_LINE.test(program))
    return { problem: `Nothing ran: the first line holds no token. ${COPY_LINE} ${CHECK_FIRST}` }
  return { code: program.replace(TOKEN_LINE, ''), token }
}

/** Names one code tool's runs. A tool is known by the names that it grants, so its copy in a replica is the same tool. */
export function runNames(providers: Providers) {
  const namesOf = (provider: Providers[number]): string[] => catalogOf(provider).map(({ name }) => name)
  const granted = providers.map((each) => [each.name, ...namesOf(each).sort()])
  const prefix = `code-${digest(granted.sort())}-`
  return {
    /** The options of `execute`. A correction's name follows from its token, so that no token is used by two programs. */
    nameRun(token: string | undefined, session: string | undefined): { runId: string; continues?: string } {
      const runIdOf = (own: string): string => `${prefix}${digest([session]).slice(0, 8)}-${own}`
      const runId = runIdOf(digest([prefix, token ?? crypto.randomUUID()]))
      return { runId, ...(token && { continues: runIdOf(token) }) }
    },
    tokenOf: (runId: string): string | undefined => (runId.startsWith(prefix) ? runId.slice(-TOKEN_LENGTH) : undefined),
  }
}
