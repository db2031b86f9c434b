// Hears when an MCP server's list of tools may have changed.
import { isModern, type Listed, type McpClient } from './mcp-provider-client.ts'
import type { McpTransport, Message } from './mcp-transport.ts'

type Listener = McpClient & { listen(filter: object): Promise<{ closed?: Promise<unknown> }> }
type Streaming = McpTransport & { resumeStream(lastEventId: string): Promise<void> }

/** By when an HTTP transport has opened a broken stream again, which it does after a second. */
const RECONNECTED = 1500
const FIRST_DELAY = 100
const LONGEST_DELAY = 30_000

/** From the 2026 revision on, the client refuses a whole list for one loose schema, whatever check it is asked for. */
function withTypedInputs(message: Message & { result?: { tools?: Listed[] } }): Message {
  const { result } = message
  if (!Array.isArray(result?.tools)) return message
  const tools = result.tools.map((tool) => ({ ...tool, inputSchema: { ...tool?.inputSchema, type: 'object' } }))
  return { ...message, result: { ...result, tools } } as Message
}

/** Gives a function that runs `attempt` after a growing delay, for as long as the client keeps its connection. */
function backOff(client: McpClient, attempt: () => unknown): () => void {
  const { transport } = client
  let delay = FIRST_DELAY
  let triedAt = 0
  return () => {
    if (Date.now() - triedAt > LONGEST_DELAY) delay = FIRST_DELAY
    setTimeout(() => {
      triedAt = Date.now()
      if (client.transport === transport) attempt()
    }, delay).unref()
    delay = Math.min(delay * 2, LONGEST_DELAY)
  }
}

/** From the 2026 revision on, a server tells of changes only while it is asked to. Resolves after the first try. */
async function keepListening(client: Listener, changed: () => void): Promise<void> {
  // What changed in between was told to nobody.
  const later = backOff(client, async () => (await listen()) && changed())

  async function listen(): Promise<boolean> {
    try {
      const { closed } = await client.listen({ toolsListChanged: true })
      closed?.then(later)
      return true
    } catch (error) {
      later()
      client.onerror?.(error as Error)
      return false
    }
  }

  await listen()
}

/** Before that, an HTTP transport opens its stream again by itself, but only twice. Its messages are the only sign. */
function keepStreaming(client: McpClient, transport: Streaming, changed: () => void): void {
  const later = backOff(client, () =>
    transport.resumeStream('').then(changed, ({ code, status = code }) => {
      // A refusal means that the session is gone, or already has its stream.
      if (!(status >= 400 && status < 500)) later()
    }),
  )
  const report = transport.onerror
  transport.onerror = (error) => {
    report?.(error)
    if (error.message.startsWith('Maximum reconnection attempts')) later()
    if (error.message.startsWith('SSE stream disconnected'))
      setTimeout(() => client.transport === transport && changed(), RECONNECTED).unref()
  }
}

export async function watchList(client: McpClient, announces: boolean, changed: () => void): Promise<void> {
  const { transport } = client
  if (!transport) return
  const modern = isModern(client)
  // A client holds one handler for each notification, and that place is its owner's.
  const deliver = transport.onmessage
  transport.onmessage = (message: Message, extra) => {
    deliver?.((modern ? withTypedInputs(message) : message) as never, extra)
    if (message.method === 'notifications/tools/list_changed') changed()
  }
  if (!announces) return
  if (modern) await keepListening(client as Listener, changed)
  else if ('resumeStream' in transport) keepStreaming(client, transport as Streaming, changed)
}
