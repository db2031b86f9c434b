// HTTP clients of the revisions before 2026-07-28.
//
// They cancel a call, and answer a question, in a request of its own, which only a session id ties to the call. Many never
// end their session, so the id holds all that must be remembered, and a server lasts only while a request of its is open.
import type { ServerResponse } from 'node:http'
import {
  isInitializeRequest,
  isJSONRPCRequest,
  isSpecType,
  LATEST_PROTOCOL_VERSION,
  type RequestId,
  type Server,
  WebStandardStreamableHTTPServerTransport,
} from '@modelcontextprotocol/server'
import { canAsk } from './cli-mcp-confirm-question.ts'
import { newServer, type Service } from './mcp-server-protocol.ts'

interface Client {
  server: Server
  transport: WebStandardStreamableHTTPServerTransport
  ready: Promise<unknown>
  /** How many of its requests are open. */
  open: number
}

const ASKS = '.asks'
const SESSION_ID = /^[\da-f-]{36}(?:\.asks)?$/

export const refusal = (status: number, message: string, headers = {}): Response =>
  Response.json({ jsonrpc: '2.0', error: { code: -32000, message }, id: null }, { status, headers })

/** Says again what the client said when it was given its id. */
async function greet(transport: Client['transport'], id: string): Promise<void> {
  const capabilities = id.endsWith(ASKS) ? { elicitation: { form: {} } } : {}
  const params = { protocolVersion: LATEST_PROTOCOL_VERSION, capabilities, clientInfo: { name: id, version: '' } }
  const headers = { accept: 'application/json, text/event-stream', 'content-type': 'application/json' }
  const body = JSON.stringify({ jsonrpc: '2.0', id, method: 'initialize', params })
  await (await transport.handleRequest(new Request('http://localhost/', { method: 'POST', headers, body }))).text()
}

export function olderClients(service: Service) {
  const clients = new Map<string, Client>()

  function hold(id: string, isKnown: boolean, response: ServerResponse): Client {
    let client = clients.get(id)
    if (!client) {
      const server = newServer(service)
      const transport = new WebStandardStreamableHTTPServerTransport({ sessionIdGenerator: () => id })
      const ready = server.connect(transport).then(() => (isKnown ? greet(transport, id) : undefined))
      client = { server, transport, ready, open: 0 }
      clients.set(id, client)
    }
    const held = client
    held.open++
    response.once('close', () => {
      if (--held.open > 0) return
      clients.delete(id)
      held.server.close().catch(service.onerror)
    })
    return held
  }

  /** Leaves a request that has no session, and asks for none, to be served by itself. */
  async function answer(request: Request, response: ServerResponse): Promise<Response | undefined> {
    // The transport says what is wrong with a body that is not JSON.
    const body: unknown = await request
      .clone()
      .json()
      .catch(() => undefined)
    const known = request.headers.get('mcp-session-id')
    const fresh = isInitializeRequest(body) && crypto.randomUUID() + (canAsk(body.params.capabilities) ? ASKS : '')
    const id = fresh || known
    if (!id) return undefined
    if (!SESSION_ID.test(id)) return refusal(404, 'Session not found')
    if (request.method === 'DELETE') return refusal(405, 'A session holds nothing to end.', { allow: 'GET, POST' })
    if (request.signal.aborted) return refusal(400, 'The client hung up.')
    const { transport, ready } = hold(id, !fresh, response)
    await ready
    const answered = await transport.handleRequest(request)
    if (!answered.ok) return answered

    function hungUp(): void {
      if (request.method === 'GET') transport.closeStandaloneSSEStream()
      // No stream can be resumed, so the answer could never be delivered.
      for (const { id: requestId } of [body].flat().filter(isJSONRPCRequest)) {
        transport.onmessage?.({ jsonrpc: '2.0', method: 'notifications/cancelled', params: { requestId } })
        transport.closeSSEStream(requestId)
      }
    }
    if (request.signal.aborted) hungUp()
    else request.signal.addEventListener('abort', hungUp)
    // A cancelled call gets no answer, which is what would have ended its stream.
    if (isSpecType.CancelledNotification(body)) transport.closeSSEStream(body.params.requestId as RequestId)
    return answered
  }

  function changed(): void {
    for (const { server } of clients.values()) server.sendToolListChanged().catch(service.onerror)
  }

  return { answer, changed }
}
