// The fetch that `'native'` and `{ hosts }` grant: redirects, each checked anew, and a decoded, bounded body.
import type { IncomingMessage } from 'node:http'
import { pipeline, Readable, type Transform } from 'node:stream'
import zlib from 'node:zlib'
import type { BodyReader } from './http-body.ts'
import { isNullBodyStatus, readHttpUrl, sizeOfHeaders } from './http-wire.ts'
import { createConnections, type Hop } from './outbound-connections.ts'
import type { HostPolicy } from './outbound-grant.ts'
import { createMask, withoutQuery, withQuery } from './outbound-headers.ts'
import type { RequestWire, ResponseWire } from './shared-bridge.ts'
import { isTooLarge } from './shared-errors.ts'

const MAX_REDIRECTS = 20
const REDIRECTS = new Set([301, 302, 303, 307, 308])
const BODY_HEADERS = ['content-encoding', 'content-language', 'content-location', 'content-type']
const CREDENTIAL_HEADERS = ['authorization', 'cookie']
/** Each decoder holds memory of its own, which the limit does not see. */
const MAX_CODINGS = 3

/** As in browsers, a stream that stops short of its trailer is not an error. */
const LENIENT = { finishFlush: zlib.constants.Z_SYNC_FLUSH }
/** Each chunk is a trip to the thread pool, and other bodies wait for this one. */
const BROTLI = { finishFlush: zlib.constants.BROTLI_OPERATION_FLUSH, chunkSize: 128 * 1024 }
const DECODERS = new Map<string, (firstByte: number) => Transform>([
  ['gzip', () => zlib.createGunzip(LENIENT)],
  ['x-gzip', () => zlib.createGunzip(LENIENT)],
  // Some servers leave out the zlib wrapper that "deflate" calls for.
  ['deflate', (firstByte) => ((firstByte & 15) === 8 ? zlib.createInflate(LENIENT) : zlib.createInflateRaw(LENIENT))],
  ['br', () => zlib.createBrotliDecompress(BROTLI)],
])

async function* decode(source: AsyncIterable<Uint8Array>, coding: string): AsyncGenerator<Uint8Array> {
  const rest = source[Symbol.asyncIterator]()
  const first = await rest.next()
  if (first.done) return
  async function* whole(): AsyncGenerator<Uint8Array> {
    yield first.value
    yield* { [Symbol.asyncIterator]: () => rest }
  }
  const decoder = DECODERS.get(coding)?.(first.value[0] as number) as Transform
  // A failure on either side reaches the reader through the decoder.
  yield* pipeline(Readable.from(whole(), { objectMode: false }), decoder, () => {})
}

/** One coding after another, so that a stack of them has one decoder alive at a time. */
async function expand(chunks: Uint8Array[], codings: string[], most: number, signal: AbortSignal) {
  for (const coding of codings) {
    const source = Readable.from(chunks)
    let size = 0
    chunks = []
    for await (const chunk of decode(source, coding)) {
      signal.throwIfAborted()
      size += chunk.length
      if (size > most) return undefined
      chunks.push(chunk)
    }
  }
  return chunks
}

/** Reads a body and undoes its content encodings: as it arrives, or once it is whole if brotli is among them. */
function readDecoded(response: IncomingMessage, read: BodyReader, used: number, signal: AbortSignal) {
  const codings = (response.headers['content-encoding']?.toLowerCase().match(/[^\s,]+/g) ?? []).toReversed()
  if (codings.length > MAX_CODINGS) throw new Error(`the response has more than ${MAX_CODINGS} content encodings`)
  if (!codings.every((coding) => DECODERS.has(coding))) return read(response, used, signal)
  // A few bytes of brotli can fill a 16 MB window, so its decoder must never be left waiting for a server.
  if (codings.includes('br')) return read(response, used, signal, (whole, most) => expand(whole, codings, most, signal))
  return read(codings.reduce<AsyncIterable<Uint8Array>>(decode, response), used, signal)
}

function firstHop({ url, method, headers: pairs, body }: RequestWire): Hop {
  const headers = new Map<string, string>()
  for (const [given, value] of pairs) {
    const name = given.toLowerCase()
    headers.set(name, headers.has(name) ? `${headers.get(name)}, ${value}` : value)
  }
  const codings = headers.has('range') ? 'identity' : 'gzip, deflate, br'
  const defaults = { accept: '*/*', 'accept-encoding': codings, 'user-agent': 'isolet' }
  return { url: new URL(url), method, headers: new Map([...Object.entries(defaults), ...headers]), body }
}

/** The request that a response redirects to, if it does. `redirects` counts those already followed. */
export function nextHop(hop: Hop, status: number, location: string | undefined, redirects: number): Hop | undefined {
  if (!REDIRECTS.has(status) || location === undefined) return undefined
  if (redirects === MAX_REDIRECTS) throw new Error(`more than ${MAX_REDIRECTS} redirects`)
  const url = readHttpUrl(Buffer.from(location, 'latin1').toString(), hop.url)
  const headers = new Map(hop.headers)
  if (url.origin !== hop.url.origin) for (const name of CREDENTIAL_HEADERS) headers.delete(name)
  const becomesGet = status === 303 ? hop.method !== 'HEAD' : status < 303 && hop.method === 'POST'
  if (!becomesGet) return { ...hop, url, headers }
  for (const name of BODY_HEADERS) headers.delete(name)
  return { url, method: 'GET', headers, body: null }
}

const headersOf = ({ rawHeaders }: IncomingMessage): [string, string][] =>
  rawHeaders.flatMap((name, at) => (at % 2 ? [] : [[name.toLowerCase(), rawHeaders[at + 1] as string]]))

/** OpenSSL's messages name its source files, and `reason` is the readable part. */
function throwNetworkError(error: unknown): never {
  if (isTooLarge(error)) throw error
  const { message, reason, library, code } = error as Record<string, string | undefined>
  const text = library ? reason : (/SSL routines:[^:]*:([^:]+)/.exec(message ?? '')?.[1] ?? message)
  const cause = { message: text === 'aborted' ? 'the connection closed mid-response' : text || code, code }
  throw { message: `fetch failed: ${cause.message}`, code, cause }
}

export function createNativeFetch(policy: HostPolicy) {
  const { send, release } = createConnections(policy)

  async function follow(request: RequestWire, read: BodyReader, signal: AbortSignal): Promise<ResponseWire> {
    const secrets: string[] = []
    for (let hop = firstHop(request), redirects = 0; ; redirects++) {
      const added = await policy.credentialsFor(hop.url)
      secrets.push(...added.secrets)
      // Added to a copy, so that the next hop never inherits them.
      const sent = new Map([...hop.headers, ...added.headers])
      const response = await send({ ...hop, url: withQuery(hop.url, added.query), headers: sent }, signal)
      try {
        const { statusCode: status = 0, statusMessage: statusText = '' } = response
        if (REDIRECTS.has(status) && request.redirect === 'error')
          throw new Error("the server redirected, and redirect is 'error'")
        const next = request.redirect === 'follow' && nextHop(hop, status, response.headers.location, redirects)
        if (next) {
          hop = { ...next, url: withoutQuery(next.url, added.query) }
          continue
        }
        const received = headersOf(response)
        const bytes = await readDecoded(response, read, statusText.length + sizeOfHeaders(received), signal)
        const mask = createMask(secrets)
        const headers = received.map(([name, value]): [string, string] => [name, mask(value)])
        const body = hop.method === 'HEAD' || isNullBodyStatus(status) ? null : mask(bytes)
        const redirected = redirects > 0
        return { status, statusText: mask(statusText), headers, body, url: mask(hop.url.href), redirected }
      } finally {
        // A response that was read to its end keeps its connection.
        response.destroy()
      }
    }
  }

  const fetch: typeof follow = (...args) => follow(...args).catch(throwNetworkError)
  return { fetch, release }
}
