// A small MCP server on stdio, without an SDK so that it starts quickly.
import { createInterface } from 'node:readline'

const TOOLS = {
  about: () => ({ pid: process.pid, args: process.argv.slice(2), env: process.env, cwd: process.cwd() }),
  'get-row': () => 'row',
  delete_row: () => 'deleted',
  delete_table: () => 'deleted',
  crash: () => process.exit(1),
}

const RESULTS = {
  initialize: ({ protocolVersion }) => ({
    protocolVersion,
    capabilities: { tools: {} },
    serverInfo: { name: 'upstream', version: '1' },
    instructions: 'Rows are numbered from 1.',
  }),
  'tools/list': () => ({ tools: Object.keys(TOOLS).map((name) => ({ name, inputSchema: { type: 'object' } })) }),
  'tools/call': ({ name }) => ({ content: [{ type: 'text', text: JSON.stringify(TOOLS[name]()) }] }),
}

if (process.env.STUBBORN) {
  process.on('SIGTERM', () => {})
  setTimeout(() => {}, 60_000)
}

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line)
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: '2.0', id, result: RESULTS[method](params) }))
}
