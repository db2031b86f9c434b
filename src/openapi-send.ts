// Makes one request of an API, and reads its answer.
import { createHash } from 'node:crypto'
import { parseJson } from './agent-json.ts'
import { currentCall } from './call-context.ts'
import { type BodyReader, chunksOf, createBodyReader } from './http-body.ts'
import type { ToolContext } from './index.ts'
import { BINARY_TYPE, JSON_TYPE, type Media, type Operation } from './openapi-operations.ts'
import type { ApiRequest } from './openapi-request.ts'
import type { Hop } from './outbound-connections.ts'
import { PUBLIC_ONLY } from './outbound-grant.ts'
import { type Added, createMask, secretsIn, withoutQuery } from './outbound-headers.ts'
import { createNativeFetch, nextHop } from './outbound-native.ts'
import type { PageNote } from './shared-codec-format.ts'
import { isFault, orElse } from './shared-errors.ts'
import { toolAlias } from './shared-names.ts'
import { RESPONSE_HEADERS } from './shared-private.ts'

const TEXT_TYPE = /^text\/|[/+](xml|yaml|x-yaml|x-ndjson|jsonl|javascript|x-www-form-urlencoded)\s*(;|$)/i
/** The codes and messages with which `fetch` fails before it has written anything: in DNS, connecting or the TLS handshake. */
const NEVER_SENT =
  /^(ENOTFOUND|EAI_AGAIN|ECONNREFUSED|ConnectionRefused|UND_ERR_CONNECT_TIMEOUT|ERR_SSL_WRONG_VERSION_NUMBER|bad port)$|CERT|^UNABLE_TO_VERIFY|HANDSHAKE_FAILURE|before secure TLS connection/
/** A write whose answer is too large has had its effect, and the error must say so, or the program would send it again. */
const ACCEPTED = 'The API accepted the request and only its answer is lost, so do not send this one again.'

const mayWrite = (method: string): boolean => method !== 'GET' && method !== 'HEAD'

/** The request with its body as bytes, which a redirect can send again. */
async function firstHop({ url, method, headers, body }: ApiRequest): Promise<Hop> {
  const encoded = new Response(body)
  // A multipart form's type names its boundary.
  if (body instanceof FormData) headers.set('content-type', encoded.headers.get('content-type') as string)
  return { url, method, headers, body: body === undefined ? null : new Uint8Array(await encoded.arrayBuffer()) }
}

/** A program may be able to choose where an API redirects, so another origin must be public. */
async function exchange(hop: Hop, server: URL, read: BodyReader, signal: AbortSignal): Promise<Response> {
  const { url, ...request } = { ...hop, headers: [...hop.headers], redirect: 'manual' as const }
  if (url.origin === server.origin) return fetch(url, { ...request, signal } as RequestInit)
  const network = createNativeFetch(PUBLIC_ONLY)
  const { body, ...head } = await network.fetch({ ...request, url: url.href }, read, signal).finally(network.release)
  return new Response(body as Uint8Array<ArrayBuffer> | null, head)
}

/** A redirect may not leave https, and takes no credential to another origin. */
function restrictRedirect(from: Hop, to: Hop, server: URL): Hop {
  if (to.url.protocol === 'http:' && server.protocol === 'https:')
    throw new Error(`it was redirected to ${to.url.origin}, which is not https`)
  if (to.url.origin === from.url.origin) return to
  const harmless = [...to.headers].filter(([name]) => name === 'accept' || name === 'content-type')
  return { ...to, url: withoutQuery(to.url, new Map(server.searchParams)), headers: new Map(harmless) }
}

/** `undefined` if the bytes are not text in the type's charset. */
function decode(bytes: Uint8Array, type: string): string | undefined {
  const charset = /charset="?([\w-]+)/i.exec(type)?.[1]
  return orElse(() => new TextDecoder(charset, { fatal: true }).decode(bytes), undefined)
}

const essenceOf = (type: string): string => type.replace(/;.*/s, '').trim().toLowerCase()

/**
 * Reads a body as the document declares it, or else as its Content-Type says. What fails to parse comes as text or as
 * bytes: the call has had its effect, so its answer is kept.
 */
function parseBody(bytes: Uint8Array, type: string, declared: Media[]): unknown {
  const { readAs } = declared.find((each) => essenceOf(each.type) === essenceOf(type)) ?? declared[0] ?? {}
  if (readAs === 'bytes') return new Uint8Array(bytes)
  if (bytes.length === 0 && readAs !== 'text' && !/^text\//i.test(type)) return null
  const isJson = JSON_TYPE.test(type) || readAs === 'json' || (!type && !readAs)
  const hasCharset = /charset=/i.test(type) && !BINARY_TYPE.test(type)
  const isText = !type || JSON_TYPE.test(type) || TEXT_TYPE.test(type) || readAs === 'text' || hasCharset
  const text = isText || isJson ? decode(bytes, type) : undefined
  try {
    const value = isJson && text !== undefined ? parseJson(text) : undefined
    if (value !== undefined && (readAs !== 'text' || typeof value === 'string')) return value
  } catch {
    // It is not the JSON that it was said to be.
  }
  return (isText ? text : undefined) ?? new Uint8Array(bytes)
}

function nextLink(header: string | null, base: URL): URL | undefined {
  for (const [, target = '', parameters = ''] of header?.matchAll(/<([^<>]*)>([^<]*)/g) ?? []) {
    const [, quoted, bare] = /;\s*rel\s*=\s*(?:"([^"]*)"|([^\s,;]+))/i.exec(parameters) ?? []
    // Sentry always links a next page, and says whether it has anything.
    const isNext = /(^|\s)next(\s|$)/i.test(quoted ?? bare ?? '') && !/;\s*results="false"/.test(parameters)
    if (isNext && URL.canParse(target, base.href)) return new URL(target, base)
  }
  return undefined
}

/** A hash, since a query may hold a key. */
function pageId({ origin, pathname }: URL, query: Iterable<[string, string]>): string {
  const page = JSON.stringify([origin, pathname, [...new Map(query)].sort()])
  return createHash('sha256').update(page).digest('base64url').slice(0, 11)
}

/**
 * Lets the guest tell whether a next page was ever fetched. A link often has another path and more parameters than a
 * program would give, so this request counts as that page too, once it has one or all of the link's changes.
 */
function pageNote({ url, wantsResponse }: ApiRequest, link: string | null, { provider, tool }: ToolContext): PageNote {
  const own = [...url.searchParams]
  const asked = pageId(url, own)
  const next = !wantsResponse && nextLink(link, url)
  if (!next) return { asked }
  const changes = [...next.searchParams].filter((pair) => !url.searchParams.has(...pair))
  const queries = [next.searchParams, [...own, ...changes], ...changes.map((change) => [...own, change])]
  const ids = new Set(queries.flatMap((query) => [pageId(url, query), pageId(next, query)]))
  const names = changes.map(([name]) => name)
  const warning =
    `${provider}.${toolAlias(tool)} answered with one page of a longer list, and the next page was never fetched. ` +
    `Call it ${names.length > 0 ? `again with the next ${names.join(' and ')}, or ` : ''}with $response: true to read headers.link.`
  return { asked, next: [...ids].filter((id) => id !== asked), warning }
}

/** A request that may have changed something is not a plain failure, which a program or a later run would repeat. */
function networkError(thrown: unknown, label: string, method: string, wasAnswered: boolean): Error {
  const cause = ((thrown as Error).cause ?? thrown) as NodeJS.ErrnoException & { errors?: NodeJS.ErrnoException[] }
  const { message, code, syscall = cause.errors?.[0]?.syscall } = cause
  const error = Object.assign(new Error(`${label} failed: ${message || code}`), code && { code })
  const wasConnecting = syscall === 'connect' || syscall === 'getaddrinfo'
  const neverSent = !wasAnswered && (wasConnecting || [code, message].some((text) => NEVER_SENT.test(text ?? '')))
  if (neverSent || !mayWrite(method)) return error
  const advice =
    'The request was sent and its answer was lost, so it may have had its effect. Check before sending it again.'
  return Object.assign(error, { name: 'ToolOutcomeUnknownError', message: `${error.message}. ${advice}` })
}

export async function send(request: ApiRequest, added: Added, operation: Operation, context: ToolContext) {
  const { method, label, server, answers } = operation
  const call = currentCall()
  // Some APIs take their key in the query, and so in `baseUrl`.
  const secrets = [...added, ...server.searchParams].flatMap(secretsIn)
  const mask = createMask(secrets)
  // `Link` and errors repeat the URL, where a key may have any name. A body may rightly hold a value such as a version.
  const maskQueryToo = createMask([...secrets, ...server.searchParams.values()])
  // `fetch` is slow to let go of a signal, and the run's own serves all of its calls.
  const signal = AbortSignal.any([context.signal])
  const { read } = createBodyReader(`The answer of ${label}`, call.limit)
  let hop = await firstHop(request)
  let response: Response | undefined
  let bytes: Uint8Array | undefined
  let problem = `a body larger than the payloadLimit of ${call.limit} bytes`
  try {
    // Redirects are followed by hand, since `fetch` would go to any address, and take most headers with it.
    for (let redirects = 0; ; redirects++) {
      response = await exchange(hop, server, read, signal)
      const next = nextHop(hop, response.status, response.headers.get('location') ?? undefined, redirects)
      if (!next) break
      await response.body?.cancel()
      hop = restrictRedirect(hop, next, server)
    }
    bytes = response.body ? await read(chunksOf(response.body, signal), 0, signal) : new Uint8Array()
  } catch (thrown) {
    signal.throwIfAborted()
    // A status of 400 or more is thrown as itself, whatever became of its body.
    if (!response || response.status < 400) {
      if (isFault(thrown)) throw mayWrite(method) ? { ...thrown, message: `${thrown.message} ${ACCEPTED}` } : thrown
      const error = networkError(thrown, label, method, response !== undefined)
      throw Object.assign(error, { message: maskQueryToo(error.message) })
    }
    if (!isFault(thrown)) problem = 'a body that was cut short'
  }
  const { status, statusText } = response
  const shown = [...response.headers].filter(([name]) => !name.startsWith('set-cookie'))
  const headers = Object.fromEntries(shown.map(([name, value]) => [name, maskQueryToo(value)]))
  const type = response.headers.get('content-type') ?? ''
  if (!bytes || status >= 400) {
    const words = bytes ? (decode(bytes, type) ?? Buffer.from(bytes).toString()) : problem
    const message = maskQueryToo(`${label} answered ${status} ${statusText}`.trim() + (words && `: ${words}`))
    throw Object.assign(new Error(message), { name: 'HttpError', status, headers, [RESPONSE_HEADERS]: headers })
  }
  // A body within the limit can still pass it as a value, such as by its number of members.
  if (mayWrite(method)) call.ifTooLarge = ACCEPTED
  const link = response.headers.get('link')
  if (link || request.url.search) call.page = pageNote(request, link, context)
  const answer =
    answers.find((each) => each.status === String(status)) ?? answers.find((each) => /2XX|default/i.test(each.status))
  const body = method === 'HEAD' || status === 204 ? null : parseBody(mask(bytes), type, answer?.media ?? [])
  return request.wantsResponse ? { status, headers, body } : body
}
