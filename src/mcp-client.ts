// Lists and calls tools through a client of either SDK line, and hears when the list may have changed. It bypasses the
// SDK's checks, which would lose a whole list or an answer for one loose schema.
import { plainJson } from './agent-json.ts'
import type { ToolAnnotations } from './index.ts'
import { httpStatus, isSdkMethod, reinitialize, type SdkClient, sessionOf, streamStatus } from './mcp-internals.ts'
import { awaitReply, onSessionEnd } from './mcp-replies.ts'
import type { McpTransport, Message } from './mcp-transport.ts'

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
  /** What the server wants a model to know. */
  getInstructions?(): string | undefined
  /** Watched for changes to the list. */
  readonly transport?: McpTransport | undefined
  /** Hears of a refresh that failed. */
  onerror?: ((error: Error) => void) | undefined
}

export interface ListedTool {
  name: string
  title?: string | null
  description?: string | null
  inputSchema?: object | null
  outputSchema?: object | null
  annotations?: ToolAnnotations | null
}

type HttpTransport = McpTransport & { resumeStream(lastEventId: string): Promise<void> }

const MAX_PAGES = 10_000
/** An HTTP transport reopens a broken stream after a second, so by then it has. */
const RECONNECTED_MS = 1500
const FIRST_DELAY_MS = 100
const LONGEST_DELAY_MS = 30_000

/** A schema that passes any result, to 1.x as one of Zod's and to 2.x as a Standard Schema. */
const ANYTHING = {
  safeParse: (data: unknown) => ({ success: true, data }),
  '~standard': { version: 1, vendor: 'isolet', validate: (value: unknown) => ({ value }) },
}

/** Whether the client speaks the 2026 revision or a later one. */
const isModern = (client: object): client is SdkClient => (client as SdkClient).getProtocolEra?.() === 'modern'

/** A server that has forgotten a session should answer 404, and many answer 400. */
const mayBeExpiry = (error: unknown): boolean => error instanceof Error && [400, 404].includes(httpStatus(error) ?? 0)

/** Each client's latest try to renew its session. */
const renewals = new WeakMap<McpClient, Promise<void>>()

/** A request that was refused because its session had expired did not run, so it is made again in a new session. */
async function inSession<Value>(client: McpClient, request: () => Promise<Value>): Promise<Value> {
  await renewals.get(client)
  const session = sessionOf(client.transport)
  const report = (error: Error): void => client.onerror?.(error)

  async function renew(): Promise<void> {
    if (sessionOf(client.transport) !== session || !isSdkMethod(client, 'ping')) return
    // The server may have refused just this request, and a new session would lose what the old one holds.
    const pong = await client.ping().catch((error) => error)
    if (!mayBeExpiry(pong)) return
    onSessionEnd(client.transport, session)
    await reinitialize(client, ANYTHING)
  }

  return request().catch(async (error) => {
    if (!session || !mayBeExpiry(error)) throw error
    const renewal = Promise.resolve(renewals.get(client)).then(renew).catch(report)
    renewals.set(client, renewal)
    await renewal
    if (sessionOf(client.transport) === session) throw error
    return request()
  })
}

export async function callTool(client: McpClient, { name, inputSchema }: ListedTool, input: unknown): Promise<unknown> {
  const params = { name, arguments: plainJson(input ?? {}) }

  function send(options: object): Promise<unknown> {
    // A method that the caller replaced may filter or audit, so only the SDK's own is bypassed.
    if (!isModern(client) && isSdkMethod(client, 'callTool'))
      return client.request({ method: 'tools/call', params }, ANYTHING, options)
    if (!('getProtocolEra' in client)) return client.callTool(params, undefined, options)
    // The definition says which arguments are also headers. Without its output schema, the answer goes unchecked.
    return client.callTool(params, { ...options, toolDefinition: { name, inputSchema } })
  }

  return awaitReply(client.transport, params.arguments, send, (post) => inSession(client, post))
}

/** `ttlMs` is how long the list stays fresh: for ever, unless a page says otherwise. */
export async function listTools(client: McpClient): Promise<{ tools: ListedTool[]; ttlMs: number }> {
  let ttlMs = Infinity
  const listed = new Map<string, ListedTool>()
  const cursors = new Set<string | undefined>()
  for (let cursor: string | undefined; !cursors.has(cursor); ) {
    if (cursors.add(cursor).size > MAX_PAGES) throw new Error(`The list of tools runs past ${MAX_PAGES} pages.`)
    const params = cursor === undefined ? undefined : { cursor }
    const ask = (): Promise<object> =>
      isSdkMethod(client, 'listTools')
        ? client.request({ method: 'tools/list', ...(params && { params }) }, ANYTHING)
        : client.listTools(params)
    const page = (await inSession(client, ask).catch((error) => {
      // Some servers end their list with an empty cursor, and then refuse it.
      if (cursor !== '') throw error
      client.onerror?.(new Error(`The list of tools ends at its empty cursor: ${error?.message}`, { cause: error }))
      return { tools: [] }
    })) as { tools: ListedTool[]; nextCursor?: string | null; ttlMs?: unknown }
    if (!Array.isArray(page.tools)) throw new Error('The server answered tools/list without a list of tools.')
    for (const tool of page.tools) {
      if (typeof tool?.name === 'string') listed.set(tool.name, tool)
      else client.onerror?.(new Error(`A tool without a name cannot be called: ${JSON.stringify(tool)}`))
    }
    if (typeof page.ttlMs === 'number') ttlMs = Math.min(ttlMs, page.ttlMs)
    cursor = page.nextCursor ?? undefined
  }
  return { tools: [...listed.values()], ttlMs }
}

/** From the 2026 revision on, the client refuses a whole list for one loose schema, whatever check it is asked for. */
function withTypedInputs(message: Message & { result?: { tools?: ListedTool[] } }): Message {
  const { result } = message
  if (!Array.isArray(result?.tools)) return message
  const tools = result.tools.map((tool) => ({ ...tool, inputSchema: { ...tool?.inputSchema, type: 'object' } }))
  return { ...message, result: { ...result, tools } } as Message
}

/** Gives a function that runs `attempt` after a growing delay, for as long as the client keeps its connection. */
function backOff(client: McpClient, attempt: () => unknown): () => void {
  const { transport } = client
  let delay = FIRST_DELAY_MS
  let triedAt = 0
  return () => {
    if (Date.now() - triedAt > LONGEST_DELAY_MS) delay = FIRST_DELAY_MS
    setTimeout(() => {
      triedAt = Date.now()
      if (client.transport === transport) attempt()
    }, delay).unref()
    delay = Math.min(delay * 2, LONGEST_DELAY_MS)
  }
}

/** From the 2026 revision on, a server tells of changes only while it is asked to. Resolves after the first try. */
function keepListening(client: McpClient & SdkClient, changed: () => void): Promise<void> {
  async function listen(): Promise<void> {
    const { closed } = await client.listen({ toolsListChanged: true })
    closed?.then(later)
  }
  function onFailure(error: Error): void {
    later()
    client.onerror?.(error)
  }
  // The list may have changed while no subscription was open.
  const later = backOff(client, () => listen().then(changed, onFailure))
  return listen().catch(onFailure)
}

/** Before the 2026 revision, an HTTP transport reopens its stream of notifications by itself, but tries only twice. */
function keepStreaming(client: McpClient, transport: HttpTransport, changed: () => void): void {
  const later = backOff(client, () =>
    transport.resumeStream('').then(changed, ({ code, status = code }) => {
      // A refusal means that the session is gone, or already has its stream.
      if (!(status >= 400 && status < 500)) later()
    }),
  )
  const report = transport.onerror
  transport.onerror = (error) => {
    report?.(error)
    if (streamStatus(error) === 'abandoned') later()
    if (streamStatus(error) === 'reconnecting')
      setTimeout(() => client.transport === transport && changed(), RECONNECTED_MS).unref()
  }
}

export async function watchList(client: McpClient, announces: boolean, changed: () => void): Promise<void> {
  const { transport } = client
  if (!transport) return
  const modern = isModern(client)
  // A client has one handler for each notification, which the caller may be using.
  const deliver = transport.onmessage
  transport.onmessage = (message: Message, extra) => {
    deliver?.((modern ? withTypedInputs(message) : message) as never, extra)
    if (message.method === 'notifications/tools/list_changed') changed()
  }
  if (!announces) return
  if (modern) await keepListening(client, changed)
  else if ('resumeStream' in transport) keepStreaming(client, transport as HttpTransport, changed)
}
