// Makes one request of an API, and reads its answer. This is the only place where the credentials meet a request.
import { type AddedHeaders, createMask, isFault, payloadLimitOf, tooLarge } from './agent-http.ts'
import { parseJson } from './agent-json.ts'
import type { ToolContext } from './index.ts'
import type { Operation } from './openapi-operations.ts'
import { follow } from './openapi-redirects.ts'
import type { ApiRequest } from './openapi-request.ts'

const TEXT = /^text\/|[/+](xml|yaml|x-yaml|x-ndjson|jsonl|javascript|x-www-form-urlencoded)\s*(;|$)/i
/** Some servers give every type a charset. */
const BINARY = /^(image|audio|video)\/|\/(octet-stream|pdf|zip|gzip)\b/i

export const cookieName = (cookie: string): string => cookie.replace(/=.*/, '').trim()

function withCredentials({ headers: own, body }: ApiRequest, added: AddedHeaders): ApiRequest['headers'] {
  const headers = new Map([...own, ...added])
  // Only `fetch` knows the boundary.
  if (body instanceof FormData) headers.delete('content-type')
  const fixed = added.get('cookie')?.split(';').map(cookieName)
  const others =
    fixed &&
    own
      .get('cookie')
      ?.split(';')
      .filter((cookie) => !fixed.includes(cookieName(cookie)))
  if (others?.length) headers.set('cookie', [added.get('cookie'), ...others.map((each) => each.trim())].join('; '))
  return headers
}

/** The body, or `undefined` as soon as it passes `limit`. */
async function readUpTo({ body }: Response, limit: number): Promise<Uint8Array | undefined> {
  let bytes = new Uint8Array()
  let size = 0
  // One buffer that grows, since each of many small chunks would cost far more memory than its bytes.
  for await (const chunk of body ?? []) {
    const end = size + chunk.length
    if (end > limit) return undefined
    if (end > bytes.length) bytes = Buffer.concat([bytes], Math.min(limit, end * 2))
    bytes.set(chunk, size)
    size = end
  }
  return new Uint8Array(bytes.subarray(0, size))
}

/** `undefined` if the bytes are not text in the type's charset. */
function decode(bytes: Uint8Array, type: string): string | undefined {
  try {
    return new TextDecoder(/charset="?([\w-]+)/i.exec(type)?.[1], { fatal: true }).decode(bytes)
  } catch {
    return undefined
  }
}

/** What is not what its type says comes as text or as bytes: the call has had its effect, so its answer is kept. */
function parseBody(bytes: Uint8Array, type: string): unknown {
  if (bytes.length === 0 && !/^text\//i.test(type)) return null
  const isJson = !type || /[/+]json\s*(;|$)/i.test(type)
  const text =
    isJson || TEXT.test(type) || (/charset=/i.test(type) && !BINARY.test(type)) ? decode(bytes, type) : undefined
  if (text === undefined || !isJson) return text ?? bytes
  try {
    return parseJson(text)
  } catch {
    return text
  }
}

export async function send(
  request: ApiRequest,
  added: AddedHeaders,
  { method, path, server }: Operation,
  context: ToolContext,
): Promise<unknown> {
  const limit = payloadLimitOf(context)
  const label = `${method} ${path}`
  // Some APIs take their key in the query, and so in `baseUrl`.
  const mask = createMask(added, new Map(server.searchParams))
  // `fetch` is slow to let go of a signal, and the run's own serves all of its calls.
  const signal = AbortSignal.any([context.signal])
  let response: Response
  let bytes: Uint8Array | undefined
  try {
    response = await follow({ ...request, headers: withCredentials(request, added) }, limit, signal)
    bytes = await readUpTo(response, limit)
  } catch (error) {
    signal.throwIfAborted()
    if (isFault(error)) throw tooLarge(`The answer of ${label}`, limit)
    const { message, code } = ((error as Error).cause ?? error) as NodeJS.ErrnoException
    throw Object.assign(new Error(mask(`${label} failed: ${message || code}`)), code && { code })
  }
  const { status, statusText, headers } = response
  const type = headers.get('content-type') ?? ''
  if (status < 400) {
    if (!bytes) throw tooLarge(`The answer of ${label}`, limit)
    return request.method === 'HEAD' || status === 204 ? null : parseBody(mask(bytes), type)
  }
  const words = bytes
    ? (decode(bytes, type) ?? Buffer.from(bytes).toString())
    : `a body larger than the payloadLimit of ${limit} bytes`
  const message = mask(`${label} answered ${status} ${statusText}`.trim() + (words && `: ${words}`))
  throw Object.assign(new Error(message), { name: 'HttpError', status })
}
