// Code mode as an MCP server.
import { readCodeToolOptions } from './agent-options.ts'
import type { CodeToolOptions } from './index.ts'
import { openChannel } from './mcp-server-channel.ts'
import { trackConnections } from './mcp-server-connections.ts'
import { hostedFace } from './mcp-server-hosted.ts'
import { openCodeTools } from './mcp-server-tools.ts'
import type { McpTransport } from './mcp-transport.ts'

/**
 * The options of {@link createCodeServer}: those of `codeTool`, and a session for each connection.
 *
 * @example
 * ```ts
 * const brief = (sandbox: Sandbox): CodeServerOptions => ({ sandbox, providers: [], outputLimit: 8_000 })
 * ```
 */
export interface CodeServerOptions extends Omit<CodeToolOptions, 'session' | 'describeLimit'> {
  /** `true` gives each connection a session, which is forgotten when it closes. A name is one session for them all. */
  session?: boolean | string | undefined
  /** Characters within which `execute` declares the tools itself. Default: 0, which leaves them to `search`. */
  describeLimit?: number | undefined
}

/**
 * What {@link createCodeServer} returns.
 *
 * @example
 * ```ts
 * const serve = (server: CodeServer, transport: McpTransport) => server.connect(transport)
 * ```
 */
export interface CodeServer {
  /** Serves one client. Call it again for each further transport. */
  connect: (transport: McpTransport) => Promise<void>
  /** Closes every transport, which ends the programs that came through it and forgets its own session. */
  close: () => Promise<void>
}

const INFO = { name: 'isolet', version: '1' }

/**
 * An MCP server with two tools, however many it fronts: `search` gives declarations on demand, and `execute` runs a
 * program. It reports each inner call as progress, and returns the images in a result as image content.
 *
 * The factories of the 2.x SDK's `createMcpHandler` and `serveStdio` may return it. `Hosted` is inferred there, and lets it
 * pass for their class without these types importing that.
 *
 * @example
 * ```ts
 * import { StdioServerTransport } from '@modelcontextprotocol/sdk/server/stdio.js'
 * import type { Provider, Sandbox } from 'isolet'
 * import { createCodeServer } from 'isolet/mcp'
 *
 * const serve = (sandbox: Sandbox, providers: Provider[]) =>
 *   createCodeServer({ sandbox, providers }).connect(new StdioServerTransport())
 * ```
 */
export function createCodeServer<Hosted = unknown>(options: CodeServerOptions): CodeServer & Hosted {
  const { session, describeLimit = 0 } = options ?? {}
  const named = session === true ? 'per connection' : session === false ? undefined : session
  const setup = readCodeToolOptions(options, 'createCodeServer', { session: named, describeLimit })
  const { sandbox } = setup
  if (named && typeof sandbox.closeSession !== 'function')
    throw Object.assign(new Error('The option session needs a sandbox with closeSession.'), { code: 'INVALID_REQUEST' })
  const tools = openCodeTools(setup)
  const connections = trackConnections(sandbox)
  const { face, takeHosting } = hostedFace(INFO)

  async function connect(transport: McpTransport): Promise<void> {
    const { revision, onclose } = takeHosting()
    const connection = connections.add(transport)
    const { channel, open, signalOf } = openChannel(transport, () => {
      connection.release()
      onclose?.()
    })
    // The SDK is large, and a caller who only wants `mcpProvider` should not load it.
    const { serveChannel } = await import('./mcp-server-protocol.ts')
    const claimSession = session === true ? connection.claimSession : () => named
    await serveChannel(channel, revision, {
      tools,
      info: INFO,
      claimSession,
      signalOf,
      onerror: (error) => transport.onerror?.(error),
    })
    await open()
  }

  return Object.assign(face, { connect, close: connections.close }) as CodeServer & Hosted
}
