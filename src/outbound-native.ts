// The fetch that `'native'` and `{ hosts }` grant: redirects, each checked anew, and a decoded, bounded body.
import type { IncomingMessage } from 'node:http'
import type { BodyReader } from './http-body.ts'
import { isNullBodyStatus, readHttpUrl, sizeOfHeaders } from './http-wire.ts'
import { createConnections, type Hop } from './outbound-connections.ts'
import { decodingOf } from './outbound-decode.ts'
import type { HostPolicy } from './outbound-policy.ts'
import { isFault } from './shared-errors.ts'
import type { RequestWire, ResponseWire } from './shared-http.ts'

export interface NativeFetch {
  fetch: (request: RequestWire, read: BodyReader, signal: AbortSignal) => Promise<ResponseWire>
  release: () => void
}

const MAX_REDIRECTS = 20
const REDIRECTS = new Set([301, 302, 303, 307, 308])
const BODY_HEADERS = ['content-encoding', 'content-language', 'content-location', 'content-type']
const CREDENTIAL_HEADERS = ['authorization', 'cookie']

function firstHop({ url, method, headers: pairs, body }: RequestWire): Hop {
  const headers = new Map<string, string>()
  for (const [given, value] of pairs) {
    const name = given.toLowerCase()
    headers.set(name, headers.has(name) ? `${headers.get(name)}, ${value}` : value)
  }
  const defaults = {
    accept: '*/*',
    'accept-encoding': headers.has('range') ? 'identity' : 'gzip, deflate, br',
    'user-agent': 'isolet',
  }
  return { url: new URL(url), method, headers: new Map([...Object.entries(defaults), ...headers]), body }
}

function nextHop(hop: Hop, status: number, location: string): Hop {
  const url = readHttpUrl(Buffer.from(location, 'latin1').toString(), hop.url)
  const headers = new Map(hop.headers)
  if (url.origin !== hop.url.origin) for (const name of CREDENTIAL_HEADERS) headers.delete(name)
  const becomesGet = status === 303 ? hop.method !== 'HEAD' : status < 303 && hop.method === 'POST'
  if (!becomesGet) return { ...hop, url, headers }
  for (const name of BODY_HEADERS) headers.delete(name)
  return { url, method: 'GET', headers, body: null }
}

function headersOf({ rawHeaders }: IncomingMessage): [string, string][] {
  return rawHeaders.flatMap((name, at) => (at % 2 ? [] : [[name.toLowerCase(), rawHeaders[at + 1] as string]]))
}

/** OpenSSL's messages name its source files, and `reason` is the readable part. */
function networkError(error: unknown): unknown {
  if (isFault(error)) return error
  const { message, reason, library, code } = error as Record<string, string | undefined>
  const cause = library ? reason : (/SSL routines:[^:]*:([^:]+)/.exec(message ?? '')?.[1] ?? message)
  return {
    message: `fetch failed: ${cause === 'aborted' ? 'the connection closed mid-response' : cause || code}`,
    code,
  }
}

export function createNativeFetch(policy: HostPolicy): NativeFetch {
  const { send, release } = createConnections(policy)
  const { mask = (data) => data } = policy

  async function follow(request: RequestWire, read: BodyReader, signal: AbortSignal): Promise<ResponseWire> {
    for (let hop = firstHop(request), redirects = 0; ; redirects++) {
      // Added to a copy, so that the next hop never inherits them.
      const sent = new Map([...hop.headers, ...(policy.headersFor?.(hop.url) ?? [])])
      const response = await send({ ...hop, headers: sent }, signal)
      try {
        const { statusCode: status = 0, statusMessage: statusText = '' } = response
        const { location } = response.headers
        if (REDIRECTS.has(status) && request.redirect === 'error')
          throw new Error("the server redirected, and redirect is 'error'")
        if (REDIRECTS.has(status) && request.redirect === 'follow' && location !== undefined) {
          if (redirects === MAX_REDIRECTS) throw new Error(`more than ${MAX_REDIRECTS} redirects`)
          hop = nextHop(hop, status, location)
          continue
        }
        const headers = headersOf(response)
        const { chunks, expand } = decodingOf(response, signal)
        const bytes = await read(chunks, statusText.length + sizeOfHeaders(headers), signal, expand)
        const body = hop.method === 'HEAD' || isNullBodyStatus(status) ? null : bytes
        return {
          status,
          statusText: mask(statusText),
          headers: headers.map(([name, value]) => [name, mask(value)]),
          body: body && mask(body),
          url: mask(hop.url.href),
          redirected: redirects > 0,
        }
      } finally {
        // A response that was read to its end keeps its connection.
        response.destroy()
      }
    }
  }

  return {
    fetch: (request, read, signal) =>
      follow(request, read, signal).catch((error) => Promise.reject(networkError(error))),
    release,
  }
}
