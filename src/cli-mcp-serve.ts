// The serving half of `isolet mcp`.
import type { Server } from '@modelcontextprotocol/server'
import { StdioServerTransport, serveStdio } from '@modelcontextprotocol/server/stdio'
import { readCodeToolOptions } from './agent-options.ts'
import { type Confirm, confirming } from './cli-mcp-confirm.ts'
import { serveHttp } from './cli-mcp-http.ts'
import type { Provider, Sandbox } from './index.ts'
import { newServer, type Service } from './mcp-server-protocol.ts'
import { openCodeTools } from './mcp-server-tools.ts'

export interface ServeOptions {
  sandbox: Sandbox
  providers: Provider[]
  /** Read afresh for each list of tools. */
  instructions?: (() => string | undefined) | undefined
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

function overStdio(service: Service): Serving {
  const transport = new StdioServerTransport()
  let server: Server | undefined
  function open(): Server {
    server = newServer(service)
    return server
  }
  const { close } = serveStdio(open, { transport, onerror: service.onerror })
  const { onclose } = transport
  const closed = new Promise<void>((resolve) => {
    transport.onclose = () => resolve(onclose?.())
  })
  function changed(): void {
    if (server?.transport) server.sendToolListChanged().catch(service.onerror)
  }
  return { closed, close, changed }
}

export async function serve(options: ServeOptions): Promise<Serving> {
  const { sandbox, providers, instructions, version, port, confirm, log } = options
  if (options.session && port !== undefined)
    throw new Error('--session is for stdio alone, since over --http each request stands by itself.')
  const session = options.session ? `mcp-${crypto.randomUUID()}` : undefined
  const setup = readCodeToolOptions({ sandbox, providers }, 'isolet mcp', { session, describeLimit: 0 })
  const tools = openCodeTools(setup, instructions)
  const service: Service = {
    tools,
    info: { name: 'isolet', version },
    listChanged: true,
    claimSession: () => session,
    execute: confirm && confirming(tools, confirm),
    onerror: ({ message }) => log(`MCP client: ${message}`),
  }
  if (port === undefined) return overStdio(service)
  const { url, ...serving } = await serveHttp(service, port)
  log(`Listening on ${url}`)
  return serving
}
