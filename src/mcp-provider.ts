// An MCP server's tools as a provider.
import { distinctKeys, providerName } from './agent-names.ts'
import { type Provider, type ToolDefinition, toolContext } from './index.ts'
import type { Fields, McpTransport, Message } from './mcp-transport.ts'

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

type Listed = Omit<ToolDefinition, 'execute'> & { name: string }
type Answer = { content?: Fields[]; structuredContent?: unknown; isError?: boolean; toolResult?: unknown }
/** Only the 2.x client has these. */
type NewerClient = { getProtocolEra?(): unknown; listen(filter: object): Promise<void> }

/** The longest delay that a timer takes. The run's own bounds end a call long before. */
const NO_TIMEOUT = 2 ** 31 - 1
const MAX_PAGES = 10_000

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
  const provider: Provider = { name: providerName(name), tools: {} }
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
