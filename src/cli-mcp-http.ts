// `isolet mcp --http`: Streamable HTTP on loopback.
import { once } from 'node:events'
import { createServer, type ServerResponse } from 'node:http'
import type { AddressInfo } from 'node:net'
import { localhostHostValidation, localhostOriginValidation, toNodeHandler } from '@modelcontextprotocol/node'
import { createMcpHandler, isLegacyRequest } from '@modelcontextprotocol/server'
import { olderClients, refusal } from './cli-mcp-http-older.ts'
import { newServer, type Service } from './mcp-server-protocol.ts'

const HOST = '127.0.0.1'
const PATH = '/mcp'

export async function serveHttp(service: Service, port: number) {
  const { onerror } = service
  const stateless = createMcpHandler(() => newServer(service), { onerror })
  const older = olderClients(service)
  // Any web page can send to loopback, and through DNS rebinding read the answer.
  const guards = [localhostHostValidation(), localhostOriginValidation()]

  async function answer(request: Request, response: ServerResponse): Promise<Response> {
    if (new URL(request.url).pathname !== PATH) return refusal(404, `The MCP endpoint is ${PATH}.`)
    const answered = (await isLegacyRequest(request)) && (await older.answer(request, response))
    const result = answered || (await stateless.fetch(request))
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
    older.changed()
  }

  return { url: `http://${HOST}:${(server.address() as AddressInfo).port}${PATH}`, closed, close, changed }
}
