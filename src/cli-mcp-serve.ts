// The serving half of `isolet mcp`: stdio, or Streamable HTTP on loopback.
import { once } from 'node:events'
import { createServer, type ServerResponse } from 'node:http'
import type { AddressInfo } from 'node:net'
import { localhostHostValidation, localhostOriginValidation, toNodeHandler } from '@modelcontextprotocol/node'
import {
  createMcpHandler,
  isInitializeRequest,
  isJSONRPCRequest,
  isJSONRPCResponse,
  isLegacyRequest,
  isSpecType,
  ProtocolErrorCode,
  type Server,
  type Transport,
  WebStandardStreamableHTTPServerTransport,
} from '@modelcontextprotocol/server'
import { StdioServerTransport, serveStdio } from '@modelcontextprotocol/server/stdio'
import { readCodeToolOptions } from './agent-options.ts'
import { type Confirm, canAsk, confirming } from './cli-mcp-confirm.ts'
import type { Provider, Sandbox } from './index.ts'
import { limitLines } from './mcp-internals.ts'
import { idAtEdge, MAX_MESSAGE_BYTES } from './mcp-limits.ts'
import { openMode } from './mcp-server.ts'
import { newServer, type Service } from './mcp-server-protocol.ts'

interface ServeOptions extends Pick<Service, 'instructions' | 'refresh'> {
  sandbox: Sandbox
  providers: Provider[]
  version: string
  /** Serves HTTP in place of stdio. 0 picks a free port. */
  port?: number | undefined
  confirm?: Confirm | undefined
  session?: boolean | undefined
  log: (line: string) => void
}

export interface Serving {
  /** Resolves when the stdio client goes away, or after `close`. */
  closed: Promise<void>
  close: () => Promise<void>
  /** Tells clients that the descriptions of the tools changed. */
  changed: () => void
}

/** One HTTP request of an older client, while it is open. */
interface Exchange {
  session: string | null
  server: Server
  deliver: Transport['onmessage']
  /** The ids of the client's requests in it, and of the server's. */
  calls: unknown[]
  questions: unknown[]
}

const HOST = '127.0.0.1'
const PATH = '/mcp'
/** Ends the session id of a client that can ask its user. */
const ASKS = '.asks'
const SESSION_ID = /^[\da-f-]{36}(?:\.asks)?$/

const refusal = (status: number, message: string, headers = {}): Response =>
  Response.json({ jsonrpc: '2.0', error: { code: -32000, message }, id: null }, { status, headers })

/**
 * HTTP clients of the revisions before 2026-07-28. They cancel a call, or answer a question, in a separate request that
 * only a session id ties to the call. Many never end their session, so the id holds all its state, and each request has
 * a server of its own.
 */
async function serveLegacy(service: Service, exchanges: Set<Exchange>, request: Request, response: ServerResponse) {
  const session = request.headers.get('mcp-session-id')
  const bodyOf = (copy: Request): Promise<unknown> => copy.json().catch(() => undefined)
  // A client that starts afresh may still send the id that another server gave it.
  if (session && !SESSION_ID.test(session) && !isInitializeRequest(await bodyOf(request.clone())))
    return refusal(404, 'Session not found')
  if (!session && request.method !== 'POST') return refusal(405, 'Method not allowed.', { allow: 'POST' })
  if (request.method === 'DELETE') return refusal(405, 'A session holds nothing to end.', { allow: 'GET, POST' })
  const [server, transport] = [newServer(service), new WebStandardStreamableHTTPServerTransport()]
  server.getClientCapabilities = () => (session?.endsWith(ASKS) ? { elicitation: { form: {} } } : {})
  await server.connect(transport)
  if (request.signal.aborted) return refusal(400, 'The client hung up.')
  const own: Exchange = { session, server, deliver: transport.onmessage, calls: [], questions: [] }
  exchanges.add(own)
  // No stream can be resumed, so a client that hangs up ends its calls.
  response.once('close', () => exchanges.delete(own) && server.close().catch(service.onerror))

  const send = transport.send.bind(transport)
  transport.send = (message, options) => {
    if (isJSONRPCRequest(message)) own.questions.push(message.id)
    return send(message, options)
  }
  const ownerOf = (kind: 'calls' | 'questions', id: unknown): Exchange | undefined =>
    exchanges.values().find((each) => session && each.session === session && each[kind].includes(id))
  transport.onmessage = (message, extra) => {
    if (isInitializeRequest(message))
      response.setHeader('mcp-session-id', crypto.randomUUID() + (canAsk(message.params.capabilities) ? ASKS : ''))
    if (isJSONRPCRequest(message)) own.calls.push(message.id)
    const cancelled = isSpecType.CancelledNotification(message) ? ownerOf('calls', message.params.requestId) : undefined
    const { deliver } = cancelled ?? (isJSONRPCResponse(message) ? ownerOf('questions', message.id) : undefined) ?? own
    deliver?.(message, extra)
    // A cancelled call gets no answer, which is what would have ended its stream.
    if (cancelled) setImmediate(() => cancelled.server.close().catch(service.onerror))
  }
  return transport.handleRequest(request)
}

async function serveOverHttp(service: Service, port: number, log: ServeOptions['log']): Promise<Serving> {
  const { onerror } = service
  const stateless = createMcpHandler(() => newServer(service), { onerror })
  const exchanges = new Set<Exchange>()
  // Any web page can send to loopback, and through DNS rebinding read the answer.
  const guards = [localhostHostValidation(), localhostOriginValidation()]

  async function answer(request: Request, response: ServerResponse): Promise<Response> {
    if (new URL(request.url).pathname !== PATH) return refusal(404, `The MCP endpoint is ${PATH}.`)
    // A request's signal fires only while something holds the request.
    response.once('close', () => request)
    const isLegacy = await isLegacyRequest(request)
    const result = await (isLegacy ? serveLegacy(service, exchanges, request, response) : stateless.fetch(request))
    // Node would keep a stream's headers back until its first event.
    if (result.headers.get('content-type') === 'text/event-stream') setImmediate(() => response.flushHeaders())
    return result
  }

  const server = createServer((request, response) => {
    if (!guards.every((allows) => allows(request, response))) return
    const handle = toNodeHandler({ fetch: (each) => answer(each, response) }, { onerror })
    handle(request as Parameters<typeof handle>[0], response).catch(onerror)
  })
  await once(server.listen(port, HOST), 'listening').catch((error: NodeJS.ErrnoException) => {
    const reason = error.code === 'EADDRINUSE' ? 'it is in use. Name another, or 0 for any free one.' : error.message
    throw new Error(`Cannot listen on port ${port}: ${reason}`)
  })
  server.on('error', onerror)
  const closed = new Promise<void>((resolve) => server.once('close', resolve))

  async function close(): Promise<void> {
    server.close()
    await stateless.close()
    server.closeAllConnections()
    await closed
  }

  function changed(): void {
    stateless.notify.toolsChanged()
    for (const { server } of exchanges) server.sendToolListChanged().catch(onerror)
  }

  log(`Listening on http://${HOST}:${(server.address() as AddressInfo).port}${PATH}`)
  return { closed, close, changed }
}

function serveOverStdio(service: Service): Serving {
  const { onerror } = service
  const transport = new StdioServerTransport(process.stdin, process.stdout, { maxBufferSize: MAX_MESSAGE_BYTES })
  function refuse(edge: string): void {
    const message = `A message of over ${MAX_MESSAGE_BYTES} bytes was dropped.`
    const [id, code] = [idAtEdge(edge), ProtocolErrorCode.InvalidRequest]
    if (edge.endsWith('\n')) onerror(new Error(message))
    if (id !== undefined) transport.send({ jsonrpc: '2.0', id, error: { code, message } }).catch(onerror)
  }
  limitLines(transport, () => {}, refuse)
  let server: Server | undefined
  const { close } = serveStdio(() => (server = newServer(service)), { transport, onerror })
  const { onclose } = transport
  const closed = new Promise<void>((resolve) => {
    transport.onclose = () => resolve(onclose?.())
  })
  function changed(): void {
    if (server?.transport) server.sendToolListChanged().catch(onerror)
  }
  return { closed, close, changed }
}

export async function serve(options: ServeOptions): Promise<Serving> {
  const { sandbox, providers, version, port, confirm, log, session: hasSession, ...hooks } = options
  const session = hasSession ? `mcp-${crypto.randomUUID()}` : undefined
  const fixed = { session, describeLimit: 0 }
  const mode = openMode(readCodeToolOptions({ sandbox, providers, continuable: true }, 'isolet mcp', fixed))
  const service: Service = {
    ...hooks,
    mode,
    info: { name: 'isolet', version },
    listChanged: true,
    claimSession: () => session,
    execute: confirm && confirming(mode, confirm),
    onerror: ({ message }) => log(`MCP client: ${message}`),
  }
  return port === undefined ? serveOverStdio(service) : serveOverHttp(service, port, log)
}
