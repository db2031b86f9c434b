// The official MCP client talks over stdio to `isolet mcp`, which fronts the filesystem server on a temporary folder.
import { mkdtemp, realpath, rm, writeFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { Client } from '@modelcontextprotocol/sdk/client/index.js'
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js'

const pathOf = (specifier: string) => fileURLToPath(import.meta.resolve(specifier))

const folder = await realpath(await mkdtemp(join(tmpdir(), 'isolet-')))
const config = join(folder, 'servers.json')
const files = {
  command: process.execPath,
  args: [pathOf('@modelcontextprotocol/server-filesystem/dist/index.js'), folder],
}
await writeFile(config, JSON.stringify({ mcpServers: { files } }))
await writeFile(join(folder, 'monday.txt'), 'TODO: water the plants\nBought milk')
await writeFile(join(folder, 'tuesday.txt'), 'Rain\nTODO: mend the roof')

const client = new Client({ name: 'example', version: '1.0.0' })

async function show(name: string, input: Record<string, unknown>): Promise<void> {
  const { content } = await client.callTool({ name, arguments: input })
  for (const { text } of content as { text: string }[]) console.log(text)
}

try {
  const args = [pathOf('../../dist/cli.js'), 'mcp', config]
  await client.connect(new StdioClientTransport({ command: process.execPath, args }))
  await show('search', { query: 'read a text file', limit: 1 })
  await show('execute', {
    code: `const found = await files.search_files({ path: ${JSON.stringify(folder)}, pattern: '*.txt' })
      const notes = await Promise.all(found.content.split('\\n').sort().map((path) => files.read_text_file({ path })))
      return notes.flatMap((note) => note.content.split('\\n')).filter((line) => line.startsWith('TODO'))`,
  })
} finally {
  await client.close()
  await rm(folder, { recursive: true })
}
