// Code mode as an MCP server.
import { withoutSuspension } from './agent-approval.ts'
import { HOW_TO_WRITE, PROGRAM_SCHEMA } from './agent-describe.ts'
import { IMAGE_ROOM, readOutputLimit, render } from './agent-render.ts'
import { searchTools } from './agent-search.ts'
import { describeProviders, type Provider, type RunOptions, type Sandbox } from './index.ts'
import type { Fields, McpTransport, Message } from './mcp-transport.ts'

/**
 * The options of {@link createCodeServer}: a sandbox, and any run options.
 *
 * @example
 * ```ts
 * const brief = (sandbox: Sandbox): CodeServerOptions => ({ sandbox, providers: [], outputLimit: 8_000 })
 * ```
 */
export interface CodeServerOptions extends RunOptions {
  /** Runs the programs. It stays yours to close. */
  sandbox: Sandbox
  /** The tools that `search` finds and programs may call. */
  providers: readonly Provider[]
  /** Characters of text in one answer, at least 2,000. Default: 30,000. */
  outputLimit?: number | undefined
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
  /** Closes every transport, which ends the programs that came through it. */
  close: () => Promise<void>
}

const PROTOCOL_VERSIONS = ['2025-11-25', '2025-06-18', '2025-03-26', '2024-11-05']
/** After this many, a run reports progress once in as many calls. */
const EAGER_REPORTS = 100

const TOOLS = [
  {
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
  },
  {
    name: 'execute',
    description: `${HOW_TO_WRITE}\nIts globals are those that search declares. Return an image block to see the image.`,
    inputSchema: PROGRAM_SCHEMA,
  },
]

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
  const { sandbox, outputLimit, ...runOptions } = options
  const room = readOutputLimit(outputLimit)
  const transports = new Set<McpTransport>()
  // A provider that no run would accept fails here, where it was written.
  describeProviders(runOptions.providers)

  async function serveTool(params: Fields, signal: AbortSignal, send: (message: object) => void): Promise<object> {
    const { code, query = '', limit = 10 } = (params.arguments ?? {}) as Fields
    if (params.name === 'search') {
      if (typeof query === 'string' && Number.isInteger(limit) && Number(limit) > 0)
        return textAnswer(searchTools(runOptions.providers, query, Number(limit), room))
      return textAnswer('Send { query }, a string, and if you like a limit of at least 1.', true)
    }
    if (params.name !== 'execute') return textAnswer('The only tools are search and execute.', true)
    if (typeof code !== 'string') return textAnswer('Send { code }, with the program as a string.', true)
    const progressToken = (params._meta as Fields | undefined)?.progressToken
    let progress = 0
    const report: RunOptions['onToolCall'] = (call) => {
      const message = `${call.provider}.${call.tool}`
      if (++progress <= EAGER_REPORTS || progress % EAGER_REPORTS === 0)
        send({ method: 'notifications/progress', params: { progressToken, progress, message } })
      return runOptions.onToolCall?.(call)
    }
    const onToolCall = progressToken === undefined ? runOptions.onToolCall : report
    const outcome = withoutSuspension(await sandbox.execute({ ...runOptions, code, signal, onToolCall }))
    const { text, images } = render(outcome, code, room, IMAGE_ROOM)
    return textAnswer(text, outcome.failure !== undefined, images)
  }

  async function answer({ method, params = {} }: Message, ...call: [AbortSignal, (message: object) => void]) {
    if (method === 'ping') return { result: {} }
    if (method === 'tools/list') return { result: { tools: TOOLS } }
    if (method === 'tools/call') return { result: await serveTool(params, ...call) }
    if (method !== 'initialize') return { error: { code: -32601, message: 'Method not found' } }
    const protocolVersion = PROTOCOL_VERSIONS.find((each) => each === params.protocolVersion) ?? PROTOCOL_VERSIONS[0]
    return { result: { protocolVersion, capabilities: { tools: {} }, serverInfo: { name: 'isolet', version: '1' } } }
  }

  function connect(transport: McpTransport): Promise<void> {
    const open = new Map<unknown, AbortController>()
    const { onclose } = transport
    transports.add(transport)
    transport.onclose = () => {
      transports.delete(transport)
      for (const request of open.values()) request.abort()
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
      send({ id, ...(await answer(message, request.signal, send).catch(failed)) })
      open.delete(id)
      request.abort()
    }
    return transport.start()
  }

  return { connect, close: async () => void (await Promise.all([...transports].map((each) => each.close()))) }
}
