// Hears when an MCP server's list of tools may have changed.
import { isModern, type Listed, type McpClient } from './mcp-provider-client.ts'
import type { Message } from './mcp-transport.ts'

type Listener = McpClient & { listen(filter: object): Promise<{ closed?: Promise<unknown> }> }

const FIRST_DELAY = 100
const LONGEST_DELAY = 30_000

/** From the 2026 revision on, the client refuses a whole list for one loose schema, whatever check it is asked for. */
function withTypedInputs(message: Message & { result?: { tools?: Listed[] } }): Message {
  const { result } = message
  if (!Array.isArray(result?.tools)) return message
  const tools = result.tools.map((tool) => ({ ...tool, inputSchema: { ...tool?.inputSchema, type: 'object' } }))
  return { ...message, result: { ...result, tools } } as Message
}

/** From the 2026 revision on, a server tells of changes only while it is asked to. Resolves after the first try. */
async function keepListening(client: Listener, changed: () => void): Promise<void> {
  const { transport } = client
  let delay = FIRST_DELAY

  function later(): void {
    setTimeout(async () => {
      // What changed in between was told to nobody.
      if (client.transport === transport && (await listen())) changed()
    }, delay).unref()
    delay = Math.min(delay * 2, LONGEST_DELAY)
  }

  async function listen(): Promise<boolean> {
    try {
      const { closed } = await client.listen({ toolsListChanged: true })
      const began = Date.now()
      closed?.then(() => {
        if (Date.now() - began > delay) delay = FIRST_DELAY
        later()
      })
      return true
    } catch (error) {
      later()
      client.onerror?.(error as Error)
      return false
    }
  }

  await listen()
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
  if (modern && announces) await keepListening(client as Listener, changed)
}
