// Code mode as an MCP server.
import { withoutSuspension, withoutWaiting } from './agent-approval.ts'
import { openCodeMode, SEND_CODE } from './agent-code-tool.ts'
import { PROGRAM_SCHEMA } from './agent-describe.ts'
import { readCodeToolOptions } from './agent-options.ts'
import { searchTools } from './agent-search.ts'
import type { CodeToolOptions, RunOptions } from './index.ts'
import type { Fields, McpTransport, Message } from './mcp-transport.ts'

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

/** One request, and the connection that it came through. */
interface Asking {
  signal: AbortSignal
  send: (message: object) => void
  /** The session for a program. */
  claimSession: () => string | undefined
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

const PROTOCOL_VERSIONS = ['2025-11-25', '2025-06-18', '2025-03-26', '2024-11-05']
/** After this many, a run reports progress once in as many calls. */
const EAGER_REPORTS = 100

const SEARCH = {
  name: 'search',
  description: `Finds the tools that a program can call, and gives their TypeScript declarations. Use it before execute.
Without a query, it lists the names of all.`,
  inputSchema: {
    type: 'object',
    properties: {
      query: { type: 'string', description: 'A few keywords, or exact names such as files.read' },
      limit: { type: 'integer', minimum: 1, description: 'The most tools to declare. Default: 10' },
    },
  },
  annotations: { readOnlyHint: true },
}

const WORDING = {
  howToFind: () => 'Find the tools with search, which gives their declarations.',
  images: 'Return an image block to see the image.',
}

const textAnswer = (text: string, isError = false, images: object[] = []): object => ({
  content: [{ type: 'text', text }, ...images],
  ...(isError && { isError }),
})

/**
 * An MCP server with two tools, however many it fronts: `search` gives declarations on demand, and `execute` runs a
 * program. It reports each inner call as progress, and returns the images in a result as image content.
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
export function createCodeServer(options: CodeServerOptions): CodeServer {
  const { session, describeLimit = 0 } = options ?? {}
  const named = session === true ? 'per connection' : session === false ? undefined : session
  const setup = readCodeToolOptions(options, 'createCodeServer', { session: named, describeLimit })
  const { sandbox, runOptions, outputLimit } = setup
  if (named && typeof sandbox.closeSession !== 'function')
    throw Object.assign(new Error('The option session needs a sandbox with closeSession.'), { code: 'INVALID_REQUEST' })
  const mode = openCodeMode(setup, WORDING)
  const transports = new Set<McpTransport>()
  const forgetting = new Set<Promise<unknown>>()

  const listTools = (): object[] => [
    SEARCH,
    { name: 'execute', description: mode.describe(), inputSchema: PROGRAM_SCHEMA },
  ]

  async function serveTool(params: Fields, { signal, send, claimSession }: Asking): Promise<object> {
    const { code, query = '', limit = 10 } = (params.arguments ?? {}) as Fields
    if (params.name === 'search') {
      if (typeof query === 'string' && Number.isInteger(limit) && Number(limit) > 0)
        return textAnswer(searchTools(mode.providers(), query, Number(limit), outputLimit))
      return textAnswer('Send { query }, a string, and if you like a limit of at least 1.', true)
    }
    if (params.name !== 'execute') return textAnswer('The only tools are search and execute.', true)
    if (typeof code !== 'string') return textAnswer(SEND_CODE, true)
    const progressToken = (params._meta as Fields | undefined)?.progressToken
    let progress = 0
    const report: RunOptions['onToolCall'] = (call) => {
      const message = `${call.provider}.${call.tool}`
      if (++progress <= EAGER_REPORTS || progress % EAGER_REPORTS === 0)
        send({ method: 'notifications/progress', params: { progressToken, progress, message } })
      return runOptions.onToolCall?.(call)
    }
    const onToolCall = progressToken === undefined ? runOptions.onToolCall : report
    const session = claimSession()
    // A suspended run would hold its session, and nothing here can resume it.
    const request = { code, signal, onToolCall, ...(session && withoutWaiting({ session })) }
    const outcome = await mode.execute(request)
    // Only behind a wrapper that rebuilds the request.
    if (session && outcome.suspended) {
      await sandbox.closeSession(session)
      outcome.state = 'lost'
    }
    const { text, images } = mode.show(withoutSuspension(outcome), code)
    return textAnswer(text, outcome.failure !== undefined, images)
  }

  async function answer({ method, params = {} }: Message, asking: Asking) {
    if (method === 'ping') return { result: {} }
    if (method === 'tools/list') return { result: { tools: listTools() } }
    if (method === 'tools/call') return { result: await serveTool(params, asking) }
    if (method !== 'initialize') return { error: { code: -32601, message: 'Method not found' } }
    const protocolVersion = PROTOCOL_VERSIONS.find((each) => each === params.protocolVersion) ?? PROTOCOL_VERSIONS[0]
    return { result: { protocolVersion, capabilities: { tools: {} }, serverInfo: { name: 'isolet', version: '1' } } }
  }

  function forget(name: string, transport: McpTransport): void {
    const done: Promise<unknown> = sandbox
      .closeSession(name)
      .catch((error) => transport.onerror?.(error))
      .finally(() => forgetting.delete(done))
    forgetting.add(done)
  }

  function connect(transport: McpTransport): Promise<void> {
    const open = new Map<unknown, AbortController>()
    const { onclose } = transport
    let own: string | undefined
    function claimSession(): string | undefined {
      if (session === true) own ??= `mcp-${crypto.randomUUID()}`
      return own ?? named
    }
    transports.add(transport)
    transport.onclose = () => {
      transports.delete(transport)
      for (const request of open.values()) request.abort()
      if (own) forget(own, transport)
      own = undefined
      onclose?.()
    }
    transport.onmessage = async (message: Message) => {
      const { id, method, params } = message
      if (method === 'notifications/cancelled') open.get(params?.requestId)?.abort()
      if (id === undefined || method === undefined) return
      const request = new AbortController()
      const send = (fields: object): void => {
        // Nothing follows an answer or a cancellation, though a hung tool may settle later.
        if (request.signal.aborted) return
        transport.send({ jsonrpc: '2.0', ...fields }, { relatedRequestId: id }).catch((e) => transport.onerror?.(e))
      }
      open.set(id, request)
      const failed = (error: unknown) => ({ error: { code: -32603, message: String(error) } })
      send({ id, ...(await answer(message, { signal: request.signal, send, claimSession }).catch(failed)) })
      open.delete(id)
      request.abort()
    }
    return transport.start()
  }

  async function close(): Promise<void> {
    await Promise.all([...transports].map((each) => each.close()))
    await Promise.all(forgetting)
  }

  return { connect, close }
}
