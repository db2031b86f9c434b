import assert from 'node:assert/strict'
import { execFile } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempSync, realpathSync, rmSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:http'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { after, describe, it } from 'node:test'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { Client } from '@modelcontextprotocol/sdk/client/index.js'
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js'
import { McpServer } from '@modelcontextprotocol/sdk/server/mcp.js'
import { SSEServerTransport } from '@modelcontextprotocol/sdk/server/sse.js'
import { StreamableHTTPServerTransport } from '@modelcontextprotocol/sdk/server/streamableHttp.js'
import { until } from './support.ts'

const pathOf = (specifier) => fileURLToPath(import.meta.resolve(specifier))
const example = (name) => pathOf(`../docs-site/examples/${name}.ts`)
const node = (...args) => promisify(execFile)(process.execPath, args, { cwd: pathOf('..') })
const printedBy = async (name) => (await node(example(name))).stdout.trim().split('\n')
const info = { name: 'spec', version: '1' }

describe('the agent examples', { concurrency: 2 }, () => {
  it('run the AI SDK loop, in which a first program fails and the second succeeds', async () => {
    const [first, ...rest] = await printedBy('ai-sdk')
    assert.equal(JSON.parse(first).error.name, 'ToolInputError')
    assert.deepEqual(rest, ['{"result":["Lima","Cairo"]}', 'Lima and Cairo are warm.'])
  })

  it('run the OpenAI Agents SDK, whose model is given the declarations and the result', async () => {
    const lines = await printedBy('openai-agents')
    assert.ok(lines.includes('  forecast(input: { city: string }): Promise<{ celsius: number }>;'))
    assert.equal(lines.at(-1), '{"result":["Lima","Cairo"]}')
  })

  it("run a LangChain agent, whose second program uses the first one's variables", async () => {
    const answers = (await printedBy('langchain')).map((line) => JSON.parse(line).result)
    assert.deepEqual(answers, [3, ['Lima', 'Cairo']])
  })

  it('run a plain loop, which resumes a program in its session', async () => {
    assert.deepEqual(await printedBy('tool-loop'), [
      'Approving shop.refund [{"id":2}]',
      'user: Refund whatever came late.',
      'tool: {"result":1}',
      'tool: {"result":["Refunded order 2"]}',
      'assistant: The late order is refunded.',
    ])
  })

  it('talk over stdio to our server, which fronts the filesystem server', async () => {
    const lines = await printedBy('mcp-client')
    assert.ok(lines.includes('  read_text_file(input: {'))
    assert.equal(lines.at(-1), '{"result":["TODO: water the plants","TODO: mend the roof"]}')
  })

  it("run Cloudflare's MCP server", async () => {
    assert.deepEqual(await printedBy('cloudflare'), ['Sold out: pears'])
  })

  it("run TanStack's tool", async () => {
    assert.deepEqual(await printedBy('tanstack'), ['{"success":true,"result":{"total":11},"logs":["Priced 3 items"]}'])
  })
})

describe('the MCP server example', () => {
  const folder = realpathSync(mkdtempSync(join(tmpdir(), 'isolet-')))
  after(() => rmSync(folder, { recursive: true }))
  const save = (name, contents) => {
    writeFileSync(join(folder, name), contents)
    return join(folder, name)
  }

  /** A server on loopback, over both HTTP transports, whose one tool tells the token that it was sent. */
  async function listen(t) {
    let stream: SSEServerTransport
    const http = createServer(async (request, response) => {
      if (request.url.startsWith('/messages')) return stream.handlePostMessage(request, response)
      const server = new McpServer(info)
      server.registerTool('token', {}, () => ({ content: [{ type: 'text', text: request.headers.authorization }] }))
      if (request.url === '/sse') {
        stream = new SSEServerTransport('/messages', response)
        return server.connect(stream)
      }
      const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined })
      await server.connect(transport)
      await transport.handleRequest(request, response)
    })
    await once(http.listen(0, '127.0.0.1'), 'listening')
    t.after(() => http.close().closeAllConnections())
    return `http://127.0.0.1:${http.address().port}`
  }

  it('serves a file as people save it, without the servers that do not start', async (t) => {
    const origin = await listen(t)
    const png = 'iVBORw0KGgo='
    const picture = save('dot.png', Buffer.from(png, 'base64'))
    const launch = `process.argv[2] = process.env.ROOT; import('@modelcontextprotocol/server-filesystem/dist/index.js')`
    const mcpServers = {
      'my-files': {
        command: process.execPath,
        args: ['-e', launch],
        env: { ROOT: folder, PORT: 1 },
        cwd: pathOf('..'),
      },
      my_files: { type: 'sse', url: `${origin}/sse`, headers: { Authorization: '${UNSET:-fallback}' } },
      default: { url: `${origin}/mcp`, headers: { Authorization: 'Bearer ${TOKEN}' } },
      missing: { command: join(folder, 'no-such-program') },
      crashing: { command: process.execPath, args: ['-e', 'process.exit(1)'] },
      empty: {},
      off: { command: 'never-run', disabled: true },
    }
    const text = `\ufeff// Mine\n${JSON.stringify({ mcpServers }, null, 2).replace(/\n}$/, ',\n}')}`
    const transport = new StdioClientTransport({
      command: process.execPath,
      args: [example('mcp-server'), save('servers.json', text.replaceAll('\n', '\r\n'))],
      env: { TOKEN: 'abc' },
      stderr: 'pipe',
    })
    let said = ''
    transport.stderr.on('data', (chunk) => (said += chunk))
    const client = new Client(info)
    t.after(() => client.close())
    await client.connect(transport)

    const code = `const { content } = await my_files.read_media_file({ path: ${JSON.stringify(picture)} })
      return [await default_.token(), await my_files_.token(), ...content]`
    const reports = []
    const onprogress = ({ message }) => reports.push(message)
    const { content } = await client.callTool({ name: 'execute', arguments: { code } }, undefined, { onprogress })
    assert.deepEqual(content, [
      { type: 'text', text: '{"result":["Bearer abc","fallback","[image 1: image/png, 8 bytes]"]}' },
      { type: 'image', mimeType: 'image/png', data: png },
    ])
    assert.equal(reports[0], 'my_files.read_media_file')
    await until(() => said.includes('Serving default_'))
    assert.deepEqual(said.match(/(?<=Skipped the server ")\w+/g).sort(), ['crashing', 'empty', 'missing'])
  })

  it('says what is wrong with a file that it cannot use', async () => {
    const refuses = (name, contents, stderr) =>
      assert.rejects(node(example('mcp-server'), save(name, contents)), { code: 1, stdout: '', stderr })
    await Promise.all([
      refuses('cut.json', '{\n"mcpServers": { "a" }', /Could not read .*cut\.json: .*line 2/),
      refuses('wide.json', Buffer.from('\ufeff{ "mcpServers": {} }', 'utf16le'), /No server in .* started/),
    ])
  })
})

describe('the adapters', () => {
  it('load no framework, but for isolet/ai, which loads its own', async () => {
    const script = `import { registerHooks } from 'node:module'
      registerHooks({ resolve: (specifier, context, next) => (console.log(specifier), next(specifier, context)) })
      for (const path of ['', '/mcp', '/codemode', '/tanstack']) await import('isolet' + path)`
    const { stdout } = await node('--input-type=module', '-e', script)
    assert.match(stdout, /^isolet\/tanstack$/m)
    assert.doesNotMatch(stdout, /^(@|ai$|zod)/m)
  })
})
