// Reads the `outbound` option: which hosts a program may reach, and what is added to its requests. Nothing here does I/O.
import { checkFields, isRecord, type Rules, rule } from './options-rules.ts'
import { type Added, readSource, secretsIn } from './outbound-headers.ts'
import { invalid } from './shared-errors.ts'
import type { RunOptions } from './types-core.ts'

export type Outbound = ReturnType<typeof resolveOutbound>
/** A host as the URL parser writes it, so that every spelling of an address reads the same. */
type Endpoint = ReturnType<typeof endpointOf>
/** An entry of `hosts`. */
type HostPattern = ReturnType<typeof readPattern>

export interface HostPolicy {
  /** Says why the endpoint is refused before any look-up, if it is. */
  refusal: (endpoint: Endpoint) => string | undefined
  /** Whether the endpoint may be reached at this address, which is not a public one. */
  allowsPrivate: (endpoint: Endpoint, address: string) => boolean
  /** What the caller adds to a request for this URL, and what to mask in its response. Rejects if it cannot be sent. */
  credentialsFor: (url: URL) => Promise<{ headers: Added; query: Added; secrets: string[] }>
}

/** The Fetch standard's ports of other protocols, which could mistake a request for their own commands. */
const BAD_PORTS = new Set([
  0, 1, 7, 9, 11, 13, 15, 17, 19, 20, 21, 22, 23, 25, 37, 42, 43, 53, 69, 77, 79, 87, 95, 101, 102, 103, 104, 109, 110,
  111, 113, 115, 117, 119, 123, 135, 137, 139, 143, 161, 179, 389, 427, 465, 512, 513, 514, 515, 526, 530, 531, 532,
  540, 548, 554, 556, 563, 587, 601, 636, 989, 990, 993, 995, 1719, 1720, 1723, 2049, 3659, 4045, 4190, 5060, 5061,
  6000, 6566, 6665, 6666, 6667, 6668, 6669, 6679, 6697, 10080,
])
const HOST_PATTERN = /^(\*\.)?(\[[\da-f:.]+\]|[^\s:/\\?#@*%[\]]+)(?::(\d{1,5}))?$/i

const withoutRootDot = (host: string): string => host.replace(/\.$/, '')

const canonicalHost = (host: string): string | undefined =>
  URL.canParse(`http://${host}`) ? withoutRootDot(new URL(`http://${host}`).hostname) : undefined

/** The IP address of a canonical host, or `undefined` if the host is a name. */
export function literalAddress(host: string): string | undefined {
  if (host.startsWith('[')) return host.slice(1, -1)
  return /^\d+\.\d+\.\d+\.\d+$/.test(host) ? host : undefined
}

export const endpointOf = ({ hostname, port, protocol }: URL) => ({
  host: withoutRootDot(hostname),
  port: Number(port || (protocol === 'https:' ? 443 : 80)),
})

function parsePattern(text: unknown) {
  const [, star, name, port] = (typeof text === 'string' && HOST_PATTERN.exec(text)) || []
  const host = name && canonicalHost(name)
  const ports = port ? [Number(port)] : [80, 443]
  const wellFormed = host && (literalAddress(host) ? !star : /^[\w-]+(\.[\w-]+)*$/.test(host))
  if (!wellFormed || ports.some((each) => each < 1 || each > 65_535)) return undefined
  return { host, wildcard: Boolean(star), ports }
}

function readPattern(text: unknown, index: number) {
  const entry = parsePattern(text)
  if (entry) return entry
  const got = typeof text === 'string' ? JSON.stringify(text.slice(0, 80)) : typeof text
  throw invalid(
    `The option outbound.hosts[${index}] must be a host with no scheme or path, such as 'api.example.com', '*.example.com' or '127.0.0.1:8080', but got ${got}.`,
  )
}

const covers = (entry: HostPattern, host: string | undefined, port: number): boolean =>
  entry.ports.includes(port) && (entry.wildcard ? Boolean(host?.endsWith(`.${entry.host}`)) : host === entry.host)

/** Reads `outbound.headers` or `outbound.query`. The narrowest entry comes last, so that its values win. */
function readCredentials(kind: 'headers' | 'query', given: unknown, entries: HostPattern[]) {
  const shape = `such as { 'api.example.com': { ${kind === 'query' ? "api_key: '…'" : "authorization: 'Bearer …'"} } }`
  const noun = kind === 'query' ? 'parameters' : kind
  if (!isRecord(given) || given instanceof Headers || given instanceof URLSearchParams)
    throw invalid(`The option outbound.${kind} must have ${noun} for each entry of hosts, ${shape}.`)
  const listed = new Set(entries.map((entry) => JSON.stringify(entry)))
  const sources = Object.entries(given).map(([key, source]) => {
    const entry = parsePattern(key)
    const what = `The option outbound.${kind}[${JSON.stringify(key.slice(0, 80))}]`
    if (!entry || !listed.has(JSON.stringify(entry)))
      throw invalid(`${what} is not an entry of outbound.hosts. Each key must be one, ${shape}.`)
    return { ...entry, kind, ...readSource(source, what, kind, `the credentials for ${key} could not be had`) }
  })
  return sources.sort(
    (a, b) => +b.wildcard - +a.wildcard || a.host.length - b.host.length || b.ports.length - a.ports.length,
  )
}

export const PUBLIC_ONLY: HostPolicy = {
  refusal: ({ port }) => (BAD_PORTS.has(port) ? `port ${port} belongs to another protocol` : undefined),
  allowsPrivate: () => false,
  credentialsFor: async () => ({ headers: new Map(), query: new Map(), secrets: [] }),
}

/** Copies the list, so that later changes to it grant nothing. */
export function listedHosts(setting: { hosts: readonly string[]; headers?: unknown; query?: unknown }): HostPolicy {
  // A rule would quote what it refuses, and these may be credentials.
  const rules: Rules = { hosts: [Array.isArray, 'an array of hosts'], headers: rule.anything, query: rule.anything }
  const { hosts, headers = {}, query = {} } = checkFields(setting, rules, 'outbound option')
  if (!hosts) throw invalid("The option outbound needs hosts, such as { hosts: ['api.example.com'] }.")
  const entries = Array.from(hosts, readPattern)
  const lists = (host: string | undefined, port: number): boolean => entries.some((entry) => covers(entry, host, port))
  const sources = [...readCredentials('headers', headers, entries), ...readCredentials('query', query, entries)]
  // APIs give a key in the query any name, such as `appid`, so each of those values is a secret.
  const secretsOf = (kind: string, added: Added) =>
    kind === 'query' ? [...added.values()] : [...added].flatMap(secretsIn)

  async function credentialsFor(url: URL) {
    const { host, port } = endpointOf(url)
    const secrets = sources.flatMap(({ kind, fixed }) => secretsOf(kind, fixed ?? new Map()))
    const found = { headers: new Map(), query: new Map(), secrets }
    for (const { kind, get } of sources.filter((source) => covers(source, host, port))) {
      // With `http://host:443`, a program could have credentials that are meant for https sent in the clear.
      if (port === 443 && url.protocol === 'http:') throw new Error(`${host}:443 is for https only`)
      const added = await get()
      for (const [name, value] of added) found[kind].set(name, value)
      secrets.push(...secretsOf(kind, added))
    }
    return found
  }

  return {
    credentialsFor,
    refusal: ({ host, port }) => (lists(host, port) ? undefined : `${host}:${port} is not among the allowed hosts`),
    allowsPrivate: ({ host, port }, address) =>
      host === 'localhost' || lists(canonicalHost(address.includes(':') ? `[${address}]` : address), port),
  }
}

/** Throws an `invalid` fault for a bad setting. */
export function resolveOutbound(setting: RunOptions['outbound']) {
  if (!setting) return { mode: 'none' } as const
  if (typeof setting === 'function') return { mode: 'function', fetch: setting } as const
  return { mode: 'native', policy: setting === 'native' ? PUBLIC_ONLY : listedHosts(setting) } as const
}
