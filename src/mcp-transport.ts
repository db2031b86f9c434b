// A caller's transport, and the channel through which the bundled SDK uses it.

/**
 * A transport of `@modelcontextprotocol/sdk` 1.x, or of the 2.x packages.
 *
 * @example
 * ```ts
 * import { StdioServerTransport } from '@modelcontextprotocol/sdk/server/stdio.js'
 *
 * const transport: McpTransport = new StdioServerTransport()
 * ```
 */
export interface McpTransport {
  /** Starts to deliver messages. */
  start(): Promise<void>
  /** Sends one JSON-RPC message. */
  send(message: object, options?: object): Promise<void>
  /** Ends the connection. */
  close(): Promise<void>
  /** Hears each message. */
  onmessage?: ((message: never, extra?: never) => void) | undefined
  /** Hears the connection end. */
  onclose?: (() => void) | undefined
  /** Hears what could not be delivered. */
  onerror?: ((error: Error) => void) | undefined
}

export type Fields = Record<string, unknown>
export type Message = { id?: string | number; method?: string; params?: Fields; result?: Fields; error?: unknown }

/** What a transport tells of the HTTP request behind a message: 2.x as `request`, and 1.x as `requestInfo`. */
interface HttpExtra {
  request?: Request
  requestInfo?: { url?: URL; headers: Record<string, unknown> }
  /** Set for 2026-07-28, whose clients cancel by hanging up. */
  classification?: object
}

/** These differ between two requests of one client. */
const VARYING = /^(?:content-length|traceparent|tracestate|baggage|x-request-id)$/

type Call = { key: string; controller: AbortController; signal: AbortSignal }

/** The calls under way. They are the whole process's, since each request may have a server of its own. */
const calls = new Set<Call>()

/** Each client numbers its own requests, so only its URL and headers, credentials included, tell them apart. */
function callKey(id: unknown, { request, requestInfo }: HttpExtra): string {
  const headers = request ? [...request.headers] : Object.entries(requestInfo?.headers ?? {})
  return JSON.stringify([id, (request ?? requestInfo)?.url, headers.filter(([name]) => !VARYING.test(name)).sort()])
}

function cancel(key: string): void {
  const [match, another] = [...calls].filter((call) => call.key === key)
  // If two calls match, one belongs to another client, so neither is cancelled.
  if (!another) match?.controller.abort()
}

export interface Channel extends Omit<McpTransport, 'onmessage'> {
  onmessage?: (message: Message, extra?: HttpExtra) => void
}

/**
 * The SDK would replace the caller's listeners, and is still loading when a transport may deliver its first message.
 * Call `open` once the SDK listens to the channel.
 */
export function openChannel(transport: McpTransport, closed: () => void) {
  /** This transport's calls, if it has no session. */
  const own = new Map<Message['id'], Call>()
  const { onclose } = transport
  const early: [Message, HttpExtra | undefined][] = []
  let phase: 'loading' | 'open' | 'closed' = 'loading'

  /** Without a session, a notice of cancellation comes through another transport than its call. */
  function watchStateless({ id, method, params }: Message, extra: HttpExtra = {}): void {
    if (extra.classification || !(extra.request || extra.requestInfo)) return
    if (method === 'notifications/cancelled') cancel(callKey(params?.requestId, extra))
    if (method !== 'tools/call' || id === undefined || own.has(id)) return
    const controller = new AbortController()
    // A client that hangs up cannot come back for its answer.
    const signal = AbortSignal.any([controller.signal, ...(extra.request ? [extra.request.signal] : [])])
    const call = { key: callKey(id, extra), controller, signal }
    calls.add(call)
    own.set(id, call)
  }

  function forget(id: Message['id']): void {
    calls.delete(own.get(id) as Call)
    own.delete(id)
  }

  const channel: Channel = {
    start: async () => {},
    close: () => transport.close(),
    send(message: Message, options) {
      if (message.method === undefined) forget(message.id)
      return transport.send(message, options)
    },
  }

  transport.onmessage = (message: Message, extra?: HttpExtra) => {
    if ((transport as { sessionId?: string }).sessionId === undefined) watchStateless(message, extra)
    if (phase === 'loading') early.push([message, extra])
    else channel.onmessage?.(message, extra)
  }
  transport.onclose = () => {
    phase = 'closed'
    for (const id of own.keys()) forget(id)
    channel.onclose?.()
    closed()
    onclose?.()
  }

  async function open(): Promise<void> {
    if (phase === 'closed') return
    phase = 'open'
    for (const [message, extra] of early.splice(0)) channel.onmessage?.(message, extra)
    await transport.start()
  }

  return { channel, open, signalOf: (id: Message['id']) => own.get(id)?.signal }
}
