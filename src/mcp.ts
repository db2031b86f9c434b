/**
 * MCP servers as providers, and code mode as an MCP server. Neither imports an SDK, so both work with either line of it.
 *
 * @module isolet/mcp
 */
import { HOW_TO_WRITE, PROGRAM_SCHEMA } from './agent-describe.ts'
import { IMAGE_ROOM, readOutputLimit, render } from './agent-render.ts'
import { searchTools } from './agent-search.ts'
import {
  describeProviders,
  type Provider,
  type RunOptions,
  type Sandbox,
  type ToolDefinition,
  toolContext,
} from './index.ts'
import { providerNameProblem, toolAlias } from './shared-identifier.ts'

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

/**
 * A connected `Client` of `@modelcontextprotocol/sdk` 1.x, or of `@modelcontextprotocol/client` 2.x.
 *
 * @example
 * ```ts
 * import { Client } from '@modelcontextprotocol/sdk/client/index.js'
 *
 * const client: McpClient = new Client({ name: 'my-agent', version: '1.0.0' })
 * ```
 */
export interface McpClient {
  /** Lists a page of tools. */
  listTools(params?: object): Promise<object>
  /** Calls one. */
  callTool(params: object, ...rest: unknown[]): Promise<unknown>
  /** What the server offers. */
  getServerCapabilities?(): object | undefined
  /** Watched for changes to the list. */
  readonly transport?: McpTransport | undefined
  /** Hears of a refresh that failed. */
  onerror?: ((error: Error) => void) | undefined
}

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

type Fields = Record<string, unknown>
type Listed = Omit<ToolDefinition, 'execute'> & { name: string }
type Answer = { content?: Fields[]; structuredContent?: unknown; isError?: boolean; toolResult?: unknown }
type Message = { id?: string | number; method?: string; params?: Fields }
/** Only the 2.x client has these. */
type NewerClient = { getProtocolEra?(): unknown; listen(filter: object): Promise<void> }

/** The longest delay that a timer takes. The run's own bounds end a call long before. */
const NO_TIMEOUT = 2 ** 31 - 1
const MAX_PAGES = 10_000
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

function parseText(text: string): unknown {
  try {
    const value = JSON.parse(text)
    // A long id or a version such as 1.10 would not survive as a number.
    return typeof value === 'number' && String(value) !== text.trim() ? text : value
  } catch {
    return text
  }
}

function plainValue({ content = [], structuredContent: structured, isError, toolResult }: Answer): unknown {
  const texts = content.filter(({ type }) => type === 'text').map(({ text }) => String(text))
  if (isError) throw new Error(texts.join('\n') || JSON.stringify(structured) || 'The tool failed and gave no reason.')
  const media = content.filter(({ type }) => type !== 'text')
  if (structured !== undefined) {
    const json = media.length > 0 ? JSON.stringify(structured) : ''
    const _media = media.filter(({ data }) => typeof data !== 'string' || !json.includes(data))
    if (_media.length === 0) return structured
    return json.startsWith('{') ? { ...structured, _media } : { value: structured, _media }
  }
  if (media.length > 0) return content
  const values = texts.map(parseText)
  if (values.length <= 1) return values.length === 1 ? values[0] : toolResult
  return values.every((value) => typeof value === 'object') ? values : texts.join('\n')
}

async function callTool(client: McpClient, name: string, input: unknown): Promise<Answer> {
  const { signal } = toolContext()
  // The 1.x client never lets go of a signal, and would cancel every finished call when the run ends.
  const call = new AbortController()
  const cancel = (): void => call.abort(signal.reason)
  signal.addEventListener('abort', cancel)
  const options = { signal: call.signal, timeout: NO_TIMEOUT }
  const rest = 'getProtocolEra' in client ? [options] : [undefined, options]
  try {
    return (await client.callTool({ name, arguments: input ?? {} }, ...rest)) as Answer
  } finally {
    signal.removeEventListener('abort', cancel)
  }
}

async function listTools(client: McpClient): Promise<Map<string, Listed>> {
  const listed = new Map<string, Listed>()
  const cursors = new Set<string | undefined>()
  for (let cursor: string | undefined; !cursors.has(cursor); ) {
    if (cursors.add(cursor).size > MAX_PAGES) throw new Error(`The list of tools runs past ${MAX_PAGES} pages.`)
    const page = (await client.listTools(cursor ? { cursor } : undefined)) as { tools: Listed[]; nextCursor?: string }
    for (const tool of page.tools) listed.set(tool.name, tool)
    cursor = page.nextCursor || undefined
  }
  return listed
}

/** A key for each name, whatever their order: itself, or a numbered alias where another name has that alias. */
function distinctKeys(names: string[]): Map<string, string> {
  const owners = new Map(names.toSorted().map((name) => [toolAlias(name), name]))
  for (const name of names) if (toolAlias(name) === name) owners.set(name, name)
  const keys = new Map<string, string>()
  let number = 1
  for (const name of names.toSorted()) {
    let key = name
    while ((owners.get(toolAlias(key)) ?? name) !== name) key = `${toolAlias(name)}_${++number}`
    owners.set(toolAlias(key), name)
    keys.set(name, key)
  }
  return keys
}

/**
 * An MCP server's tools as a provider, whose `tools` follow the server's list as it changes. Structured content and
 * JSON text arrive as plain values, and `isError` as a throw. A call lasts as long as its run, and is cancelled with it.
 * A `name` that cannot be a global is respelled: `my-files` as `my_files`, `default` as `default_`.
 *
 * @example
 * ```ts
 * import type { Client } from '@modelcontextprotocol/sdk/client/index.js'
 * import type { Sandbox } from 'isolet'
 * import { mcpProvider } from 'isolet/mcp'
 *
 * const folders = async (sandbox: Sandbox, client: Client) =>
 *   sandbox.execute({ code: 'files.list_allowed_directories()', providers: [await mcpProvider('files', client)] })
 * ```
 */
export async function mcpProvider(name: string, client: McpClient): Promise<Provider> {
  const alias = toolAlias(name)
  const provider: Provider = { name: providerNameProblem(alias) ? `${alias}_` : alias, tools: {} }
  const offered = client.getServerCapabilities?.() as { tools?: { listChanged?: boolean } } | undefined
  if (offered && !offered.tools) return provider
  let refreshed: Promise<void> = Promise.resolve()
  let queued = false

  async function refresh(): Promise<void> {
    queued = false
    const listed = await listTools(client)
    const keys = distinctKeys([...listed.keys()])
    const tools = [...listed.values()].map(({ name: tool, description, inputSchema, outputSchema }) => {
      async function execute(input: unknown): Promise<unknown> {
        const answer = await callTool(client, tool, input)
        // If this call changed the list, the next run must see the change.
        await refreshed
        return plainValue(answer)
      }
      return [keys.get(tool), { description, inputSchema, outputSchema, execute }]
    })
    provider.tools = Object.fromEntries(tools)
  }

  const { transport } = client
  if (transport) {
    // A client holds one handler for each notification, and that place is its owner's.
    const deliver = transport.onmessage
    transport.onmessage = (message, extra) => {
      deliver?.(message, extra)
      if ((message as Message).method !== 'notifications/tools/list_changed' || queued) return
      queued = true
      refreshed = refreshed.then(refresh).catch((error) => client.onerror?.(error))
    }
  }
  // From the 2026 revision on, a server tells of changes only when asked to.
  const newer = client as McpClient & NewerClient
  if (offered?.tools?.listChanged && newer.getProtocolEra?.() === 'modern')
    await newer.listen({ toolsListChanged: true }).catch((error) => client.onerror?.(error))
  const first = refreshed.then(refresh)
  refreshed = first.catch(() => {})
  await first
  return provider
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
    const outcome = await sandbox.execute({ ...runOptions, code, signal, onToolCall })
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
