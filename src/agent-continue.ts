// The `// continues TOKEN` line, by which a model corrects a failed program without repeating its calls. A token is
// random, and names a run only together with its code tool and session, so a model can continue only what it was shown.
import { catalogOf, type Providers } from './agent-catalog.ts'
import type { ErrorCode } from './shared-errors.ts'

const TOKEN_LENGTH = 20
/** Anywhere in the program, since to overlook the line would repeat calls. */
const TOKEN_LINE = /^[^\S\r\n]*\/\/+[ \t]*continues:?[ \t]+([\da-f]{20})\b.*/gim
/** A first line that is meant as one, whatever stands in the token's place. */
const FIRST_LINE = /^\s*(?:```.*\s+)?\/\/+[ \t]*continues\b:?[ \t]*\S*[ \t]*(?:[\r\n]|$)/i

const COPY_LINE = "Copy the `// continues` line from this tool's latest failure."
const CHECK_FIRST = 'Without the line every call is made anew, so leave out those that have run.'

/** What a model is told when its token is refused. The sandbox's own words name runs, which it must not see. */
export const TOKEN_REFUSALS: Partial<Record<ErrorCode, string>> = {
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
