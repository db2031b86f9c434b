// Serves the MCP servers of an `mcpServers` JSON file over stdio, in code mode.
//
//   node mcp-server.ts servers.json
import { readFileSync } from 'node:fs'
import { Client } from '@modelcontextprotocol/sdk/client/index.js'
import { SSEClientTransport } from '@modelcontextprotocol/sdk/client/sse.js'
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js'
import { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js'
import { StdioServerTransport } from '@modelcontextprotocol/sdk/server/stdio.js'
import { createSandbox, type Provider } from 'isolet'
import { createCodeServer, mcpProvider } from 'isolet/mcp'

interface Entry {
  command?: string
  args?: unknown[]
  env?: Record<string, unknown>
  cwd?: string
  url?: string
  serverUrl?: string
  type?: string
  headers?: Record<string, unknown>
  disabled?: boolean
}

/** Long enough for `npx` to download a server, and well inside the minute that our own client waits. */
const START_TIMEOUT = 30_000

const reasonOf = (error: unknown): string => (error instanceof Error ? error.message : String(error))

// Standard output carries the protocol, so all words go to standard error.
function quit(message: string): never {
  console.error(message)
  process.exit(1)
}

function readEntries(path: string): [string, Entry][] {
  const bytes = readFileSync(path)
  // Windows tools write a byte order mark, and some of them UTF-16.
  const encoding = bytes[0] === 0xff ? 'utf-16le' : bytes[0] === 0xfe ? 'utf-16be' : 'utf-8'
  const blankOut = (text: string) => (text.startsWith('"') ? text : text.replace(/[^\n]/g, ' '))
  // Editors allow comments and trailing commas. Blanking them keeps the positions in an error true.
  const json = new TextDecoder(encoding, { fatal: true })
    .decode(bytes)
    .replace(/"(?:[^"\\]|\\.)*"|\/\/.*|\/\*[\s\S]*?\*\//g, blankOut)
    .replace(/"(?:[^"\\]|\\.)*"|,(?=\s*[}\]])/g, blankOut)
  const config = JSON.parse(json)
  const servers = config?.mcpServers ?? config?.servers
  if (typeof servers !== 'object' || !servers || Array.isArray(servers)) throw new Error('it has no mcpServers object')
  return Object.entries<Entry>(servers).filter(([, entry]) => entry?.disabled !== true)
}

/** Fills in `${NAME}`, `${env:NAME}` and `${NAME:-fallback}` from the environment. */
const expand = (value: unknown): string =>
  String(value).replace(/\$\{(?:env:)?(\w+)(?::-([^}]*))?\}/g, (_, name, fallback) => {
    const found = process.env[name] ?? fallback
    if (found === undefined) throw new Error(`the environment variable ${name} is not set`)
    return found
  })

const expandAll = (values: Entry['env']): Record<string, string> =>
  Object.fromEntries(Object.entries(values ?? {}).flatMap(([key, v]) => (v === null ? [] : [[key, expand(v)]])))

function transportFor({ command, args, env, cwd, serverUrl, url = serverUrl, type, headers }: Entry) {
  if (command) {
    if (!Array.isArray(args ?? [])) throw new Error('its args must be a list')
    const launch = { command: expand(command).trim(), args: args?.map(expand), env: expandAll(env) }
    return new StdioClientTransport({ ...launch, cwd: cwd ? expand(cwd) : undefined })
  }
  if (!url) throw new Error('it has neither a command nor a url')
  const address = new URL(expand(url))
  const options = { requestInit: { headers: expandAll(headers) } }
  const isSse = type ? type === 'sse' : /\/sse\/?$/.test(address.pathname)
  return isSse ? new SSEClientTransport(address, options) : new StreamableHTTPClientTransport(address, options)
}

const clients: Client[] = []

/** A server that does not start is reported, and the others are served without it. */
async function start([name, entry]: [string, Entry]): Promise<Provider[]> {
  const client = new Client({ name: 'isolet', version: '1.0.0' })
  clients.push(client)
  const { promise: late, reject } = Promise.withResolvers<never>()
  setTimeout(reject, START_TIMEOUT, new Error(`it did not answer in ${START_TIMEOUT} ms`)).unref()
  try {
    const starting = client.connect(transportFor(entry ?? {})).then(() => mcpProvider(name, client))
    return [await Promise.race([starting, late])]
  } catch (error) {
    console.error(`Skipped the server "${name}": ${reasonOf(error)}`)
    await client.close()
    return []
  }
}

const path = process.argv[2] ?? quit('Usage: node mcp-server.ts <file with an mcpServers object>')
let entries: [string, Entry][]
try {
  entries = readEntries(path)
} catch (error) {
  quit(`Could not read ${path}: ${reasonOf(error)}`)
}

const sandbox = createSandbox()
async function stop(): Promise<void> {
  await Promise.allSettled([sandbox.close(), ...clients.map((client) => client.close())])
  process.exit()
}
process.on('SIGINT', stop).on('SIGTERM', stop)

const providers = (await Promise.all(entries.map(start))).flat()
if (providers.length === 0) quit(`No server in ${path} started.`)
// `my-files` and `my_files` are different servers, but the same global.
const taken = new Set<string>()
for (const provider of providers) {
  while (taken.has(provider.name)) provider.name += '_'
  taken.add(provider.name)
  console.error(`Serving ${provider.name}, with ${Object.keys(provider.tools ?? {}).length} tools`)
}

await createCodeServer({ sandbox, providers }).connect(new StdioServerTransport())
process.stdin.on('end', stop)
