// The fields of a server's entry, as the clients spell them.
import type { Fields } from './cli-mcp-config-file.ts'

export type Kind = 'command' | 'url' | 'openapi'

export const URL_FIELDS = ['url', 'httpUrl', 'serverUrl']
export const TYPE_FIELDS = ['type', 'transport', 'transportType']
export const INCLUDING = ['includeTools', 'tools']
export const EXCLUDING = ['excludeTools', 'disabledTools']

const COMMON = ['description', 'disabled', 'enabled', 'envFile', ...INCLUDING, ...EXCLUDING]
const USED: Record<Kind, string[]> = {
  command: [...COMMON, ...TYPE_FIELDS, 'command', 'args', 'env', 'cwd'],
  url: [...COMMON, ...TYPE_FIELDS, ...URL_FIELDS, 'headers'],
  openapi: [...COMMON, 'openapi', 'baseUrl', 'headers'],
}

const ASKING = 'your client sees only execute, and --confirm decides which calls are asked about'
/** Other clients' own settings, with why each does nothing here. */
const FOREIGN = new Map([
  ['alwaysAllow', ASKING],
  ['autoApprove', ASKING],
  ['trust', ASKING],
  ['timeout', 'a call lasts as long as its program'],
  ['oauth', 'the gateway does not sign in, so give a token in headers'],
])

/** Serving the entry without such a field might serve what its author meant to withhold. */
const MAY_WITHHOLD = /tool|disab|enab|exclu|inclu|allow|deny|block|sandbox|active/i

export function kindOf(entry: Fields): Kind {
  const given = ['command', ...URL_FIELDS, 'openapi'].filter((field) => entry[field])
  if (given.length > 1) throw new Error(`It has both ${given.join(' and ')}. Keep one.`)
  const [field] = given
  if (field) return field === 'command' || field === 'openapi' ? field : 'url'
  const fields = Object.keys(entry).join(', ') || 'no fields'
  throw new Error(`It needs a command, a url or an openapi file, but has ${fields}.`)
}

/** Says which fields have no effect. */
export function checkFields(entry: Fields, kind: Kind, warn: (message: string) => void): void {
  for (const [field, value] of Object.entries(entry)) {
    const isEmpty = value === null || /^(?:\[\]|\{\}|"")$/.test(JSON.stringify(value))
    if (USED[kind].includes(field)) continue
    const name = JSON.stringify(field)
    const isKnown = FOREIGN.has(field) || Object.values(USED).flat().includes(field)
    if (isKnown) {
      if (!isEmpty) warn(`The field ${name} has no effect: ${FOREIGN.get(field) ?? `the entry has "${kind}"`}.`)
    } else if (MAY_WITHHOLD.test(field))
      throw new Error(
        `The field ${name} is unknown, and may be meant to withhold something. Use disabled, includeTools or excludeTools.`,
      )
    else warn(`The field ${name} is unknown, and has no effect.`)
  }
}
