// Credentials that the caller adds to a program's requests, and their masking in responses. No error here quotes a value.
import { CONNECTION_HEADER, filterQuery, SENDABLE, TOKEN } from './http-wire.ts'
import { isRecord } from './options-rules.ts'
import { invalid } from './shared-errors.ts'

/** Headers, with names in lower case, or query parameters. */
export type Added = ReadonlyMap<string, string>

/** A shorter text would be found in responses by chance. */
const SHORTEST_SECRET = 8

/** Whether a header, variable or flag of this name holds a secret. Others, such as an API's version, may be shown. */
export const isSecretName = (name: string): boolean =>
  /auth|token|key|secret|cookie|pass|session|signature|credential|jwt/i.test(name)

/** Throws an `invalid` fault that starts with `what`. */
function readAdded(given: unknown, what: string, kind: 'headers' | 'query'): Added {
  const isHeader = kind === 'headers'
  const example = isHeader ? "headers, such as { authorization: 'Bearer …' }" : "parameters, such as { api_key: '…' }"
  if (!isRecord(given)) throw invalid(`${what} must be an object of ${example}.`)
  const added = new Map<string, string>()
  const isList = given instanceof Headers || given instanceof URLSearchParams
  for (const [name, value] of isList ? given : Object.entries(given)) {
    const key = isHeader ? name.toLowerCase() : name
    if (isHeader && !TOKEN.test(name))
      throw invalid(`${what} has a name that no header can have. Write { name: 'value' }.`)
    if (isHeader && CONNECTION_HEADER.test(name))
      throw invalid(`${what} cannot set ${name}, which belongs to the connection.`)
    if (added.has(key)) throw invalid(`${what} has ${name} twice.`)
    if (typeof value !== 'string')
      throw invalid(`${what} must give ${name} a string, but got ${value === null ? 'null' : typeof value}.`)
    // A token read from a file ends in a line break.
    if (isHeader && !SENDABLE.test(value.trim()))
      throw invalid(`${what} gives ${name} a line break or another character that a header cannot hold.`)
    added.set(key, value.trim().toWellFormed())
  }
  return added
}

/**
 * Reads credentials that are `fixed`, or else given by a function, which `get` asks each time. The function's own error
 * may quote a secret, so that is only the `cause` of the `failure`, and no program reads it.
 */
export function readSource(given: unknown, what: string, kind: 'headers' | 'query', failure: string) {
  const fixed = typeof given === 'function' ? undefined : readAdded(given, what, kind)
  async function get(): Promise<Added> {
    if (fixed) return fixed
    const ask = async (): Promise<unknown> => (given as () => unknown)()
    const answer = await ask().catch((cause) => Promise.reject(new Error(failure, { cause })))
    return readAdded(answer, `The answer of the ${kind} function`, kind)
  }
  return { fixed, get }
}

/** The URL with these parameters in place of any of the same name. */
export function withQuery(url: URL, query: Added): URL {
  if (query.size === 0) return url
  const sent = filterQuery(url, (name) => !query.has(name))
  sent.search += `${sent.search && '&'}${new URLSearchParams([...query])}`
  return sent
}

/** A redirect's target without the added parameters, which servers often copy into it. */
export function withoutQuery(url: URL, query: Added): URL {
  const secrets = [...query.values()].filter(({ length }) => length >= SHORTEST_SECRET)
  const keep = (name: string, value: string): boolean =>
    query.get(name) !== value &&
    !secrets.some((each) => value.includes(each) || value.includes(encodeURIComponent(each)))
  return query.size === 0 ? url : filterQuery(url, keep)
}

/** The parts of a header that a server may repeat and a program must not read. */
export function secretsIn([name, value]: [string, string]): string[] {
  if (!isSecretName(name)) return []
  if (name === 'cookie') return value.split(';').map((cookie) => cookie.slice(cookie.indexOf('=') + 1).trim())
  const [, scheme, token = ''] = /^(\S+) +(.+)$/.exec(value) ?? []
  if (scheme?.toLowerCase() !== 'basic') return [value, token]
  // A key is sent either as the password, or as a user who has none.
  const [user = '', ...password] = Buffer.from(token, 'base64').toString('latin1').split(':')
  return [value, token, password.join(':') || user]
}

/** The text's bytes in UTF-8, each as one character. */
const asUtf8 = (text: string): string => Buffer.from(text).toString('latin1')

/** Overwrites with asterisks each credential that a server has repeated, in Latin-1 or UTF-8. Bytes are changed in place. */
export function createMask(all: string[]) {
  const spellings = all
    .filter((secret) => secret.length >= SHORTEST_SECRET)
    .flatMap((secret) => {
      const inJson = JSON.stringify(secret).slice(1, -1)
      const inForm = String(new URLSearchParams({ '': secret })).slice(1)
      return [inJson.replaceAll('/', '\\/'), inJson, encodeURIComponent(secret), inForm, secret]
    })
    // A header's bytes arrive as Latin-1 text, which is then searched as UTF-8.
    .flatMap((spelling) => [spelling, asUtf8(spelling), asUtf8(asUtf8(spelling))])
  // Longest first, since masking a secret that lies inside another would leave the rest of that one showing.
  const secrets = [...new Set(spellings)].sort((a, b) => b.length - a.length)
  return <Data extends string | Uint8Array>(data: Data): Data => {
    const bytes = typeof data === 'string' ? Buffer.from(data) : Buffer.from(data.buffer, data.byteOffset, data.length)
    const find = (secret: string, from: number): number => bytes.indexOf(secret, from, 'latin1')
    for (const secret of secrets)
      for (let at = find(secret, 0); at !== -1; at = find(secret, at + secret.length))
        bytes.fill('*', at, at + secret.length)
    return typeof data === 'string' ? (bytes.toString() as Data) : data
  }
}
