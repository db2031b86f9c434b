// Cloudflare's own code mode MCP server, running on Node.
import { codeMcpServer } from '@cloudflare/codemode/mcp'
import { Client } from '@modelcontextprotocol/sdk/client/index.js'
import { InMemoryTransport } from '@modelcontextprotocol/sdk/inMemory.js'
import { McpServer } from '@modelcontextprotocol/sdk/server/mcp.js'
import { createSandbox } from 'isolet'
import { createExecutor } from 'isolet/codemode'
import { z } from 'zod'

const stock: Record<string, number> = { apples: 12, pears: 0, plums: 7 }

const shop = new McpServer({ name: 'shop', version: '1.0.0' })
shop.registerTool('count-stock', { inputSchema: { item: z.string() } }, ({ item }) => ({
  content: [{ type: 'text', text: JSON.stringify({ item, count: stock[item] ?? 0 }) }],
}))

const sandbox = createSandbox()
const server = await codeMcpServer({ server: shop, executor: createExecutor(sandbox) })

const client = new Client({ name: 'example', version: '1.0.0' })
const [near, far] = InMemoryTransport.createLinkedPair()
await Promise.all([server.connect(far), client.connect(near)])

const code = `async () => {
  const rows = await Promise.all(['apples', 'pears', 'plums'].map((item) => codemode.count_stock({ item })))
  return 'Sold out: ' + rows.filter((row) => row.count === 0).map((row) => row.item)
}`
const { content } = await client.callTool({ name: 'code', arguments: { code } })
for (const { text } of content as { text: string }[]) console.log(text)

await client.close()
await sandbox.close()
