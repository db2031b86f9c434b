// Code mode as an MCP server, over any number of the caller's transports.
import { openCodeMode } from './agent-code-tool.ts'
import { readCodeToolOptions, type Setup } from './agent-options.ts'
import type { CodeToolOptions, Sandbox } from './index.ts'
import { serverFacade } from './mcp-internals.ts'
import { type McpTransport, openChannel } from './mcp-transport.ts'
import { invalid, toError } from './shared-errors.ts'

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
const WORDING = {
  howToFind: 'Find the tools with search, which gives their declarations.',
  images: 'Return an image block to see the image.',
}

export type Mode = ReturnType<typeof openCodeMode> & { setup: Setup }
export const openMode = (setup: Setup): Mode => ({ ...openCodeMode(setup, WORDING), setup })

const abandoned = new FinalizationRegistry<() => unknown>((release) => release())

/**
 * A transport's session. The transport is held weakly, since stateless HTTP makes one for each request and need not
 * close it. Until the session is forgotten, `closers` has a function that closes both.
 */
function trackConnection(transport: WeakRef<McpTransport>, sandbox: Sandbox, closers: Set<() => Promise<void>>) {
  let session: string | undefined
  let released: Promise<void> | undefined

  async function forget(): Promise<void> {
    abandoned.unregister(transport)
    if (session) await sandbox.closeSession(session).catch((error) => transport.deref()?.onerror?.(error))
    closers.delete(close)
  }
  const release = (): Promise<void> => (released ??= forget())

  async function close(): Promise<void> {
    if (!released) await transport.deref()?.close()
    await release()
  }

  closers.add(close)
  abandoned.register(transport.deref() as McpTransport, release, transport)
  return { release, claimSession: (): string => (session ??= `mcp-${crypto.randomUUID()}`) }
}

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
    throw toError(invalid('The option session needs a sandbox with closeSession.'))
  const mode = openMode(setup)
  const closers = new Set<() => Promise<void>>()
  const { facade, takeSettings } = serverFacade(INFO)

  async function connect(transport: McpTransport): Promise<void> {
    const { revision, onclose } = takeSettings()
    const connection = trackConnection(new WeakRef(transport), sandbox, closers)
    const { channel, open, signalOf } = openChannel(transport, () => {
      connection.release()
      onclose?.()
    })
    // The SDK is large, and a caller who only wants `mcpProvider` should not load it.
    const { serveChannel } = await import('./mcp-server-protocol.ts')
    const claimSession = session === true ? connection.claimSession : () => named
    const onerror = (error: Error) => transport.onerror?.(error)
    await serveChannel(channel, revision, { mode, info: INFO, claimSession, signalOf, onerror })
    await open()
  }

  const close = async () => void (await Promise.all([...closers].map((each) => each())))
  return Object.assign(facade, { connect, close }) as CodeServer & Hosted
}
