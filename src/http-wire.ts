// Requests and responses as data, on the caller's side. What a guest sends is checked field by field.
import { type BodyReader, chunksOf, createBodyReader } from './http-body.ts'
import type { RequestWire, ResponseWire } from './shared-bridge.ts'

type Pairs = [string, string][]

export const TOKEN = /^[\w!#$%&'*+.^`|~-]+$/
/** These describe the connection or choose the server behind it, which is not the program's to do. */
export const CONNECTION_HEADER =
  /^(host|connection|keep-alive|content-length|transfer-encoding|te|trailer|upgrade|expect|http2-settings|proxy-.*)$/i
export const SENDABLE = /^[\t\x20-\x7e\x80-\xff]*$/
const HEADER_VALUE = /^[^\0\r\n\u0100-\uffff]*$/
/** Adding a header to a `Headers` can take time in proportion to those already there. */
const MAX_HEADERS = 2000

export const isNullBodyStatus = (status: number): boolean => status === 204 || status === 205 || status === 304

export const sizeOfHeaders = (headers: Pairs): number =>
  headers.reduce((sum, [name, value]) => sum + name.length + value.length, 0)

const matches = (pattern: RegExp, value: unknown): value is string => typeof value === 'string' && pattern.test(value)
const isPair = (pair: unknown): boolean =>
  Array.isArray(pair) && pair.length === 2 && matches(TOKEN, pair[0]) && matches(HEADER_VALUE, pair[1])

function readHeaders(headers: unknown, what: string): Pairs {
  if (!Array.isArray(headers) || !headers.every(isPair))
    throw new TypeError(`${what} has headers that are not pairs of a valid name and value.`)
  if (headers.length > MAX_HEADERS) throw new TypeError(`${what} has more than ${MAX_HEADERS} headers.`)
  return headers
}

function readBody(body: unknown, what: string): Uint8Array<ArrayBuffer> | null {
  if (body === null || body instanceof Uint8Array) return body as Uint8Array<ArrayBuffer> | null
  throw new TypeError(`${what} has a body that is not bytes.`)
}

/** Parses a URL that may be requested. No fragment is ever sent. */
export function readHttpUrl(text: unknown, base?: URL): URL {
  if (typeof text !== 'string' || !URL.canParse(text, base?.href)) throw new TypeError('The URL is not valid.')
  const url = new URL(text, base)
  if (url.protocol !== 'http:' && url.protocol !== 'https:')
    throw new TypeError(`Only http: and https: URLs can be fetched, not ${url.protocol.slice(0, 40)}`)
  if (url.username || url.password) throw new TypeError('A URL cannot hold credentials. Use an Authorization header.')
  url.hash = ''
  return url
}

/** A copy of the URL with only some of its query parameters, which keep their spelling. */
export function filterQuery(url: URL, keep: (name: string, value: string) => boolean): URL {
  const isKept = (pair: string): boolean => [...new URLSearchParams(pair)].every((each) => keep(...each))
  return Object.assign(new URL(url), { search: url.search.slice(1).split('&').filter(isKept).join('&') })
}

/** Validates what a guest's `fetch` sent. Throws a `TypeError` that names what is wrong. */
export function readRequestWire(wire: unknown): RequestWire {
  const what = 'The outbound request'
  const { url, method, headers, body, redirect } = (wire ?? {}) as Record<string, unknown>
  if (!matches(TOKEN, method) || /^(connect|trace|track)$/i.test(method))
    throw new TypeError(`${what} has a method that is not allowed.`)
  if (redirect !== 'follow' && redirect !== 'error' && redirect !== 'manual')
    throw new TypeError(`${what} has an unknown redirect mode.`)
  if (body !== null && /^(get|head)$/i.test(method)) throw new TypeError(`A ${method} request cannot have a body.`)
  const { href } = readHttpUrl(url)
  const allowed = readHeaders(headers, what).filter(([name]) => !CONNECTION_HEADER.test(name))
  return { url: href, method, headers: allowed, body: readBody(body, what), redirect }
}

/** Reads the body, and throws a `tooLarge` fault as soon as it passes `limit`. `signal` aborts the read. */
export async function requestToWire(request: Request, limit: number, signal: AbortSignal): Promise<RequestWire> {
  const { url, method, redirect, body, bodyUsed } = request
  if (bodyUsed) throw new TypeError('Its body has already been used.')
  const headers = [...request.headers] as Pairs
  const used = url.length + sizeOfHeaders(headers)
  const bytes = body && (await createBodyReader('The request', limit).read(chunksOf(body, signal), used, signal))
  return { url, method, headers, body: bytes, redirect }
}

/** Makes a request through an outbound function. Any implementation of `Response` will do as its answer. */
export async function fetchThrough(
  outbound: (request: Request) => unknown,
  { url: requestUrl, ...init }: RequestWire,
  read: BodyReader,
  signal: AbortSignal,
): Promise<ResponseWire> {
  const request = new Request(requestUrl, { ...init, signal } as RequestInit)
  // Node's Request follows its signal only weakly, so a function that kept just `request.signal` would hear nothing.
  signal.addEventListener('abort', () => request)
  const response = (await outbound(request)) as Response | null | undefined
  if (typeof response?.status !== 'number' || typeof response.headers?.getSetCookie !== 'function')
    throw new TypeError('The outbound function did not answer with a Response.')
  const { status, statusText, url, redirected, body, bodyUsed } = response
  if (status === 0) throw new TypeError('The outbound function answered with a network error.')
  if (bodyUsed) throw new TypeError('The outbound function answered with a Response whose body was already used.')
  const headers = [...response.headers] as Pairs
  const bytes = body && (await read(chunksOf(body, signal), statusText.length + sizeOfHeaders(headers), signal))
  // The function may have added a key to the URL, and a redirect may have copied it.
  const asked = new URL(requestUrl).searchParams
  const shown = redirected && url ? filterQuery(new URL(url), (name, value) => asked.has(name, value)).href : requestUrl
  return { status, statusText, headers, body: bytes, url: shown, redirected }
}

/** Validates what a guest's handler answered. Throws a `TypeError` that names what is wrong. */
export function responseFromWire(wire: unknown): Response {
  const what = "The handler's response"
  const { status, statusText, headers, body } = (wire ?? {}) as Record<string, unknown>
  if (typeof status !== 'number' || !Number.isInteger(status) || status < 200 || status > 599)
    throw new TypeError(`${what} has a status that is not a whole number from 200 to 599.`)
  if (!matches(SENDABLE, statusText)) throw new TypeError(`${what} has a statusText that is not valid.`)
  if (body !== null && isNullBodyStatus(status))
    throw new TypeError(`${what} has a body, which status ${status} forbids.`)
  return new Response(readBody(body, what), { status, statusText, headers: readHeaders(headers, what) })
}
