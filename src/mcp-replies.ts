// Makes every call to an MCP server end, and knows whether a failed one may have run. The SDK would wait for ever for
// a reply that it could not read, or whose stream has ended.
import { toolContext } from './index.ts'
import { httpStatus, limitLines, sessionOf, setDefaultFetch, tapEventSource, tapResponses } from './mcp-internals.ts'
import { boundedFetch, idAtEdge, MAX_MESSAGE_BYTES, OVERSIZED, splitLines } from './mcp-limits.ts'
import type { McpTransport, Message } from './mcp-transport.ts'
import { isRecord } from './options-rules.ts'
import { orElse } from './shared-errors.ts'
import { MAX_DELAY } from './shared-limits.ts'

interface Call {
  /** `'unsent'` also after a refusal, and while the server waits for input. */
  phase: 'unsent' | 'sent' | 'answered'
  /** What the transport's messages and options know it by: a request id, a callback or its arguments. */
  keys: unknown[]
  /** Aborts when the call is cancelled, or its reply is lost. */
  controller: AbortController
  /** HTTP responses that have been opened for it. */
  streams: number
  /** How often the SDK will still try to resume its stream. */
  resumesLeft: number
  /** The HTTP session in which it was sent. */
  session?: unknown
}

/** On the error of a call that the transport could not deliver, or that HTTP refused. It is safe to send again. */
export type Refusal = { wasRefused?: true }
type Send = (options: object) => Promise<unknown>
/** Posts one message, and again if HTTP refused it for its session. A caller's own `callTool` may post several. */
type Retry = (post: () => Promise<void>) => Promise<void>
type SendOptions = { onresumptiontoken?: (token: string) => void; requestSignal?: AbortSignal }

const BROKEN = 'The connection broke during this call.'
const SESSION_ENDED = "The server's session ended during this call."
/** A server that has only forgotten a session may still answer its calls. One that has closed it never will. */
const SESSION_GRACE_MS = 10_000
const MALFORMED = "The server's reply is not valid JSON-RPC."
/** Failures to resolve a name, to connect, or to agree on TLS. */
const NEVER_CONNECTED =
  /^(?:ENOTFOUND|EAI_AGAIN|ECONNREFUSED|UND_ERR_CONNECT_TIMEOUT|NOT_CONNECTED|.*CERT.*|UNABLE_TO_VERIFY.*)$/

export function outcomeUnknown(reason: string, cause?: unknown): Error {
  const error = new Error(`${reason} The call may have had its effect, so check before you make it again.`, { cause })
  const status = cause instanceof Error ? httpStatus(cause) : undefined
  return Object.assign(error, { name: 'ToolOutcomeUnknownError', status })
}

/** Whether an error from `send` shows that the call did not run. A 5xx does not: a proxy may have given up waiting. */
function showsRefusal(error: unknown): boolean {
  if (!(error instanceof Error)) return false
  const { name, code, syscall, cause } = error as NodeJS.ErrnoException
  if (/Unauthorized|OAuth/.test(name) || syscall === 'connect' || NEVER_CONNECTED.test(String(code))) return true
  return (httpStatus(error) ?? 500) < 500 || showsRefusal(cause)
}

/** Servers also write logs to standard output, and those may be JSON with an `id`. */
function replyId(text: string): unknown {
  const message = orElse(() => Object(JSON.parse(text)), undefined)
  if (!message) return text.includes('"jsonrpc"') ? idAtEdge(`${text}\n`) : undefined
  const isReply = message.method === undefined && ['jsonrpc', 'result', 'error'].some((key) => key in message)
  return isReply ? message.id : undefined
}

function phaseAfter({ result, error }: Message): Call['phase'] {
  if (result === undefined) return isRecord(error) ? 'unsent' : 'sent'
  if (error !== undefined || !isRecord(result)) return 'sent'
  return result.resultType === 'input_required' ? 'unsent' : 'answered'
}

function lose(call: Call | undefined, reason: string): void {
  if (call?.phase === 'sent') call.controller.abort(outcomeUnknown(reason))
}

/** Returns a map for the calls under way, by each of their keys. Requests other than calls are left alone. */
function watchTransport(transport: McpTransport, retry: Retry): Map<unknown, Call> {
  const calls = new Map<unknown, Call>()
  const byId = (id: unknown): Call | undefined => calls.get(String(id))

  /** By the next turn of the event loop, the SDK has delivered the message if it could read it. */
  function checkDelivery(data: Buffer | string): void {
    setImmediate(() => calls.size > 0 && lose(byId(replyId(String(data))), MALFORMED))
  }

  function watchEvents(call: Call, stream: ReadableStream<Uint8Array>): ReadableStream {
    call.streams++
    let data = ''
    function onLine(bytes: Buffer): void {
      const line = bytes.toString()
      if (line.startsWith('data:')) data += line.slice('data:'.length)
      if (line.trim()) return
      if (data) checkDelivery(data)
      data = ''
    }
    const read = splitLines(MAX_MESSAGE_BYTES, onLine, () => lose(call, OVERSIZED))
    const { readable, writable } = new TransformStream<Uint8Array>({
      transform(chunk, output) {
        output.enqueue(chunk)
        read(chunk)
      },
    })
    const onEnd = (): unknown => setImmediate(() => call.resumesLeft > 0 || lose(call, BROKEN))
    stream.pipeTo(writable).then(onEnd, onEnd)
    return readable
  }

  async function watchResume(call: Call, resume: () => Promise<void>): Promise<void> {
    // An event's id means nothing in another session.
    if (call.session !== sessionOf(transport)) return lose(call, SESSION_ENDED)
    const { streams } = call
    await resume().catch((error) => {
      if (--call.resumesLeft <= 0) lose(call, BROKEN)
      throw error
    })
    if (call.streams === streams) lose(call, BROKEN)
  }

  const maxResumes = tapResponses(transport, calls, watchEvents, watchResume)
  limitLines(transport, checkDelivery, (edge) => lose(byId(idAtEdge(edge)), OVERSIZED))
  tapEventSource(transport, checkDelivery, () => {
    for (const call of calls.values()) lose(call, BROKEN)
  })
  setDefaultFetch(transport, boundedFetch)

  const [send, deliver] = [transport.send.bind(transport), transport.onmessage]
  transport.onmessage = (message: Message, extra) => {
    const call = message.method === undefined ? byId(message.id) : undefined
    if (call?.phase === 'sent') call.phase = phaseAfter(message)
    deliver?.(message as never, extra)
    lose(call, MALFORMED)
  }
  transport.send = (message: Message, options?: SendOptions) => {
    if (message.method !== 'tools/call') return send(message, options)
    const call = calls.get(options?.onresumptiontoken) ?? calls.get(message.params?.arguments)
    return retry(() => (call ? post(call, message, options) : send(message, options)))
  }

  async function post(call: Call, message: Message, options?: SendOptions): Promise<void> {
    // Its run may have ended while the session was being renewed.
    call.controller.signal.throwIfAborted()
    Object.assign(call, { phase: 'sent', streams: 0, resumesLeft: 0, session: sessionOf(transport) })
    const onresumptiontoken = (): void => {
      call.resumesLeft = maxResumes ?? 0
    }
    calls.set(String(message.id), call).set(onresumptiontoken, call)
    call.keys.push(String(message.id), onresumptiontoken)
    const requestSignal = options?.requestSignal ?? call.controller.signal
    await send(message, { ...options, onresumptiontoken, requestSignal }).catch((error) => {
      if (!showsRefusal(error)) throw error
      call.phase = 'unsent'
      throw Object.assign(error, { wasRefused: true } satisfies Refusal)
    })
    if (maxResumes !== undefined && call.streams === 0) lose(call, 'The server sent no reply to this call.')
  }
  return calls
}

const watched = new WeakMap<McpTransport, Map<unknown, Call>>()

/** An event stream ends with its session, but a request that waits for a JSON reply may be left open. */
export function onSessionEnd(transport: McpTransport, session: unknown): void {
  setTimeout(() => {
    for (const call of watched.get(transport)?.values() ?? [])
      if (call.session === session && call.streams === 0) lose(call, SESSION_ENDED)
  }, SESSION_GRACE_MS).unref()
}

export function withCauses(error: Error): string {
  let { message } = error
  for (let { cause } = error; cause instanceof Error; { cause } = cause)
    if (!message.includes(cause.message)) message += `: ${cause.message}`
  return message
}

const reasonOf = (error: Error): string =>
  ['ZodError', 'SyntaxError'].includes(error.name) ? MALFORMED : withCauses(error).replace(/\.?\s*$/, '.')

/**
 * Makes a call with these arguments through `send`, which passes its options to the SDK. Throws a
 * `ToolOutcomeUnknownError` if the call was sent and no usable reply came.
 */
export async function awaitReply(transport: McpTransport | undefined, input: unknown, send: Send, retry: Retry) {
  const { signal } = toolContext()
  signal.throwIfAborted()
  if (transport && !watched.has(transport)) watched.set(transport, watchTransport(transport, retry))
  const calls = transport && watched.get(transport)
  // The 1.x client never lets go of a signal, and would cancel every finished call when the run ends.
  const controller = new AbortController()
  const cancel = (): void => controller.abort(signal.reason)
  signal.addEventListener('abort', cancel)
  // The SDK hands this option to `send`. When it repeats a request to give the server input, it keeps only the arguments.
  const onresumptiontoken = (): void => {}
  const keys = isRecord(input) ? [onresumptiontoken, input] : [onresumptiontoken]
  const call: Call = { phase: 'unsent', keys, controller, streams: 0, resumesLeft: 0 }
  for (const key of keys) calls?.set(key, call)
  try {
    return await send({ signal: controller.signal, onresumptiontoken, timeout: MAX_DELAY })
  } catch (error) {
    if (signal.aborted || call.phase === 'unsent') throw error
    throw controller.signal.reason ?? outcomeUnknown(reasonOf(error as Error), error)
  } finally {
    call.phase = 'answered'
    signal.removeEventListener('abort', cancel)
    for (const key of keys) calls?.delete(key)
  }
}
