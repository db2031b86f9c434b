// Every use of the MCP SDK's private members and error texts, each for something that it has no public way to do.
// spec/mcp-internals.spec.ts checks them against the SDK.
import { randomInt } from 'node:crypto'
import { MAX_MESSAGE_BYTES, splitLines, within } from './mcp-limits.ts'
import type { Fields, McpTransport } from './mcp-transport.ts'

type StreamOptions = { onresumptiontoken?: unknown }

/** The private members of the stdio, Streamable HTTP and SSE transports. Both SDK lines have the same. */
interface Internals extends McpTransport {
  _readBuffer?: { _maxBufferSize?: number; append(chunk: Buffer): void }
  _reconnectionOptions?: { maxRetries: number }
  _handleSseStream?(stream: ReadableStream | null, options: StreamOptions, isReconnectable: boolean): void
  _startOrAuthSse?(options: StreamOptions, ...rest: unknown[]): Promise<void>
  _eventSource?: EventTarget
  _fetch?: typeof fetch
  _sessionId?: string | undefined
  _protocolVersion?: unknown
}

/** What an SDK's own client has besides the members of an `McpClient`. Only 2.x has an era. */
export interface SdkClient {
  transport: McpTransport
  request(request: object, schema: object, options?: object): Promise<Fields>
  notification(notification: object): Promise<void>
  ping(): Promise<unknown>
  getProtocolEra?(): unknown
  listen(filter: object): Promise<{ closed?: Promise<unknown> }>
  _capabilities: object
  _clientInfo: object
}

/** A server owes a notification only its HTTP status, and the SDK would wait for that for ever. */
const NOTIFICATION_WAIT_MS = 2000

export const sessionOf = (transport: object | undefined): unknown => (transport as Fields | undefined)?.sessionId

const ownerOf = (object: object | null, key: string): object | null =>
  object && !Object.hasOwn(object, key) ? ownerOf(Object.getPrototypeOf(object), key) : object

/** Whether a client's method is the SDK's own, and not a replacement or a subclass's. */
export const isSdkMethod = (client: object, method: string): client is SdkClient =>
  'request' in client && ownerOf(client, method) === ownerOf(client, 'assertCapabilityForMethod')

/** What an HTTP transport's error says of its stream of notifications. */
export function streamStatus({ message }: Error): 'reconnecting' | 'abandoned' | undefined {
  if (message.startsWith('SSE stream disconnected')) return 'reconnecting'
  return message.startsWith('Maximum reconnection attempts') ? 'abandoned' : undefined
}

/** The HTTP status behind a transport's error. Each transport of each line puts it somewhere else. */
export function httpStatus(error: Error & { status?: unknown; code?: unknown }): number | undefined {
  if (error.name === 'InsufficientScopeError') return 403
  const posted = /^Error POSTing to endpoint \(HTTP (\d+)\)/.exec(error.message)?.[1]
  // The `code` of an error with `data` is the server's own.
  const found = Number(posted ?? error.status ?? ('data' in error || error.code))
  return found >= 300 && found < 600 ? found : undefined
}

/**
 * Shows each line that a stdio transport reads to `onLine`. One that is too long goes to `onOversized`, as in
 * `splitLines`, where the transport would have closed.
 */
export function limitLines(transport: object, onLine: (line: Buffer) => void, onOversized: (edge: string) => void) {
  const { _readBuffer: buffer } = transport as Internals
  if (!buffer) return
  const append = buffer.append.bind(buffer)
  function pass(line: Buffer): void {
    append(line)
    onLine(line)
  }
  buffer.append = splitLines(buffer._maxBufferSize ?? MAX_MESSAGE_BYTES, pass, onOversized)
  buffer._maxBufferSize = Infinity
}

/**
 * Passes each event stream of a Streamable HTTP transport through `onStream`, and leaves each try to resume one to
 * `onResume`, for the requests whose `onresumptiontoken` is in `calls`. Returns how many tries the transport makes,
 * or `undefined` for another kind of transport.
 */
export function tapResponses<Call>(
  transport: Internals,
  calls: Map<unknown, Call>,
  onStream: (call: Call, stream: ReadableStream) => ReadableStream,
  onResume: (call: Call, attempt: () => Promise<void>) => unknown,
): number | undefined {
  const { _handleSseStream: read, _startOrAuthSse: resume } = transport
  if (!read || !resume) return undefined
  transport._handleSseStream = (stream, options, isReconnectable) => {
    const call = calls.get(options.onresumptiontoken)
    read.call(transport, call && stream ? onStream(call, stream) : stream, options, isReconnectable)
  }
  transport._startOrAuthSse = async (options, ...rest) => {
    const [call, attempt] = [calls.get(options.onresumptiontoken), () => resume.call(transport, options, ...rest)]
    await (call ? onResume(call, attempt) : attempt())
  }
  return transport._reconnectionOptions?.maxRetries
}

/** Tells of each message of an SSE transport, and of each break in its one stream. */
export function tapEventSource({ _eventSource }: Internals, onData: (data: string) => void, onBreak: () => void): void {
  _eventSource?.addEventListener('message', (event) => onData((event as MessageEvent).data))
  _eventSource?.addEventListener('error', onBreak)
}

/** A transport that was given its own `fetch` keeps it. */
export function setDefaultFetch(transport: Internals, replacement: typeof fetch): void {
  if (transport._handleSseStream) transport._fetch ??= replacement
}

/**
 * Repeats a client's handshake, which gets a new session from its Streamable HTTP server. The public way is to close the
 * client, which would end its open calls, and to connect a new transport, which only the caller can make.
 */
export async function reinitialize(client: SdkClient, schema: object): Promise<void> {
  const transport = client.transport as Internals
  const { _sessionId: expired, _protocolVersion: protocolVersion } = transport
  const params = { protocolVersion, capabilities: client._capabilities, clientInfo: client._clientInfo }
  transport._sessionId = undefined
  const answer = await client.request({ method: 'initialize', params }, schema).catch((error) => {
    // So that the next request finds the session expired, and tries again.
    transport._sessionId = expired
    throw error
  })
  transport._protocolVersion = answer.protocolVersion
  Object.assign(client, { _serverCapabilities: answer.capabilities, _instructions: answer.instructions })
  await within(NOTIFICATION_WAIT_MS, client.notification({ method: 'notifications/initialized' }))
}

/**
 * Gives a new `Server` the revision that someone else negotiated, and random request ids. With ids from 0, a client's
 * late answer to an earlier server's question would pass for the answer to this one's.
 */
export function presetServer(server: object, revision: string | undefined): void {
  Object.assign(server, { _negotiatedProtocolVersion: revision, _requestMessageId: randomInt(1, 2 ** 30) })
}

/**
 * An object that the caller's own `createMcpHandler` and `serveStdio` accept as a `Server`. They set a revision and an
 * `onclose` on it, then call `connect` in the same tick, so `takeSettings` gives those once, for that connection.
 */
export function serverFacade(info: object) {
  const facade = {
    _serverInfo: info,
    _supportedProtocolVersions: [],
    _negotiatedProtocolVersion: undefined as string | undefined,
    onclose: undefined as (() => void) | undefined,
    getCapabilities: () => ({ tools: {} }),
    // Only for `server/discover`, which the bundled SDK answers itself.
    setRequestHandler: () => {},
  }
  for (const name of Object.keys(facade)) Object.defineProperty(facade, name, { enumerable: false })

  function takeSettings() {
    const { _negotiatedProtocolVersion: revision, onclose } = facade
    facade._negotiatedProtocolVersion = facade.onclose = undefined
    return { revision, onclose }
  }

  return { facade: facade as object, takeSettings }
}
