// The command as it is installed from the tarball, in front of real servers.
import assert from 'node:assert/strict'
import { execFile, spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdirSync, readFileSync, symlinkSync } from 'node:fs'
import { createServer, type ServerResponse } from 'node:http'
import { dirname, join } from 'node:path'
import { text } from 'node:stream/consumers'
import { after, before, describe, it } from 'node:test'
import { promisify } from 'node:util'
import { Client, StreamableHTTPClientTransport } from '@modelcontextprotocol/client'
import { toNodeHandler } from '@modelcontextprotocol/node'
import { McpServer } from '@modelcontextprotocol/sdk/server/mcp.js'
import { SSEServerTransport } from '@modelcontextprotocol/sdk/server/sse.js'
import { StreamableHTTPServerTransport } from '@modelcontextprotocol/sdk/server/streamableHttp.js'
import { createMcpHandler, McpServer as McpServer2 } from '@modelcontextprotocol/server'
import { codeTool, createSandbox } from '../../src/index.ts'
import { openApiProvider } from '../../src/openapi.ts'
import { drive, info, overStdio, pathOf, save, upstream } from '../gateway.ts'
import { isAlive, until } from '../support.ts'

const run = promisify(execFile)
const root = pathOf('..')
const GITHUB = join(root, 'node_modules/@octokit/openapi/generated/api.github.com.json')
const app = dirname(save('app/package.json', {}))
const command = join(app, 'node_modules/isolet/dist/cli.js')

// Unpacked beside its three dependencies and nothing else. scripts/check-package.ts has npm do the same.
before(async () => {
  const { stdout } = await run('npm', ['pack', '--ignore-scripts', '--pack-destination', app], { cwd: root })
  const folder = join(app, 'node_modules/isolet')
  mkdirSync(folder, { recursive: true })
  await run('tar', ['-xzf', join(app, stdout.trim().split('\n').at(-1)), '-C', folder, '--strip-components=1'])
  const { dependencies, optionalDependencies } = JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8'))
  for (const name of Object.keys({ ...dependencies, ...optionalDependencies }))
    symlinkSync(join(root, 'node_modules', name), join(app, 'node_modules', name))
})

const real = (name, ...args) => ({
  command: process.execPath,
  args: [pathOf(`@modelcontextprotocol/server-${name}/dist/index.js`), ...args],
})

async function listen(t, handler) {
  const server = createServer(handler)
  await once(server.listen(0, '127.0.0.1'), 'listening')
  t.after(() => server.close().closeAllConnections())
  return { server, origin: `http://127.0.0.1:${server.address().port}` }
}

async function overHttp([config, ...args], { client }) {
  const child = spawn(command, ['mcp', config, '--http', '0', ...args])
  let said = ''
  child.stderr.on('data', (chunk) => (said += chunk))
  const printed = text(child.stdout)
  await until(() => /Listening on \S+\n/.test(said) || assert.equal(child.exitCode, null, said), 30_000)
  await client.connect(new StreamableHTTPClientTransport(new URL(/Listening on (\S+)/.exec(said)[1])))
  client.onclose = () => child.kill()
  return { ...drive(client), pid: child.pid, said: () => said, printed }
}

for (const [way, open] of Object.entries({ stdio: overStdio, HTTP: overHttp })) {
  describe(`The installed gateway over ${way}`, () => {
    const folder = dirname(save(`${way}/notes/monday.txt`, 'Ada\nGrace'))
    const asked = []
    let gateway: Awaited<ReturnType<typeof overHttp>>
    before(async () => {
      const mcpServers = {
        files: { ...real('filesystem', folder), disabledTools: ['move_file'] },
        memory: { ...real('memory'), env: { MEMORY_FILE_PATH: '${workspaceFolder}/memory.jsonl' } },
        everything: real('everything'),
      }
      const versionNegotiation = { mode: way === 'HTTP' ? 'auto' : 'legacy' }
      const client = new Client(info, { capabilities: { elicitation: { form: {} } }, versionNegotiation })
      client.setRequestHandler(
        'elicitation/create',
        ({ params }) => asked.push(params.message) && { action: 'decline' },
      )
      gateway = await open([save(`${way}/servers.json`, { mcpServers }), '--confirm', 'destructive'], {
        command,
        client,
      })
      await until(() => gateway.said().match(/Serving/g)?.length >= 3, 30_000)
    })
    after(() => gateway.client.close())

    it('finds a tool, and no disabled one', async () => {
      assert.match(await gateway.search('read a text file'), /read_text_file\(input/)
      assert.doesNotMatch(await gateway.search(''), /move_file/)
    })

    it('joins the filesystem, memory and everything servers in one program', async () => {
      const code = `const { content } = await files.read_text_file({ path: ${JSON.stringify(join(folder, 'monday.txt'))} })
        const people = content.split('\\n').map((name) => ({ name, entityType: 'person', observations: new Set(['came']) }))
        await memory.create_entities({ entities: people })
        const { entities } = await memory.read_graph()
        return [entities.map(({ name, observations }) => name + ' ' + observations), await everything.get_sum({ a: 1n, b: 2 })]`
      assert.deepEqual(await gateway.result(code), [['Ada came', 'Grace came'], 'The sum of 1 and 2 is 3.'])
      assert.match(readFileSync(join(folder, '../memory.jsonl'), 'utf8'), /Grace/)
    })

    it("passes on an image, and a server's error", async () => {
      const { content } = await gateway.ask('execute', { code: 'everything.get_tiny_image()' })
      assert.equal(content.at(-1).mimeType, 'image/png')
      assert.match(await gateway.error(`files.read_text_file({ path: ${JSON.stringify(app)} })`), /Access denied/)
    })

    it('asks before a destructive call, and does not make one that is declined', async () => {
      const path = join(folder, 'monday.txt')
      await gateway.error(`files.write_file({ path: ${JSON.stringify(path)}, content: '' })`)
      assert.match(asked.join(), /files\.write_file/)
      assert.equal(readFileSync(path, 'utf8'), 'Ada\nGrace')
    })

    it('leaves no process behind', async () => {
      const { stdout } = await run('pgrep', ['-P', String(gateway.pid)])
      const pids = [gateway.pid, ...stdout.trim().split('\n')]
      assert.ok(pids.length > 4)
      await gateway.client.close()
      await until(() => !pids.some(isAlive))
      if (way === 'HTTP') assert.equal(await gateway.printed, '')
    })
  })
}

describe('The installed gateway', () => {
  async function open(t, name, mcpServers) {
    const gateway = await overStdio([save(name, { mcpServers })], { command, env: { TOKEN: 'tok-12345' } })
    t.after(() => gateway.client.close())
    return gateway
  }
  const headers = { Authorization: 'Bearer ${TOKEN}' }

  it("lets a program find and call GitHub's operations, and those of a YAML document", async (t) => {
    const seen = []
    const { origin: baseUrl } = await listen(t, async (request, response) => {
      seen.push([request.method, request.url, request.headers.authorization, await text(request)])
      response.setHeader('content-type', 'application/json')
      response.end(request.method === 'GET' ? '[{"id":1234567890123456789,"number":7}]' : '{"id":1}')
    })
    save('pets.yaml', 'openapi: 3.1.0\r\npaths:\r\n  /pets:\r\n    get:\r\n      operationId: listPets\r\n')
    const gateway = await open(t, 'apis.json', {
      github: { openapi: GITHUB, baseUrl, headers, excludeTools: ['repos/delete'] },
      pets: { openapi: 'pets.yaml', baseUrl },
    })
    assert.ok((await gateway.description()).length < 10_000)
    assert.match(await gateway.search('list issues for repo'), /issues_list_for_repo\(input/)
    assert.match(await gateway.search('create an issue comment'), /issues_create_comment\(input/)
    const code = `const repo = { owner: 'ada', repo: 'engine' }
      const [{ id, number }] = await github.issues_list_for_repo({ ...repo, state: 'open' })
      await github.issues_create_comment({ ...repo, issue_number: number, body: { body: 'Seen' } })
      return [id, Object.keys(github).includes('repos/delete'), (await pets.listPets()).length]`
    assert.deepEqual(await gateway.result(code), ['1234567890123456789', false, 1])
    assert.deepEqual(seen, [
      ['GET', '/repos/ada/engine/issues?state=open', 'Bearer tok-12345', ''],
      ['POST', '/repos/ada/engine/issues/7/comments', 'Bearer tok-12345', '{"body":"Seen"}'],
      ['GET', '/pets', undefined, ''],
    ])
  })

  it('reaches remote servers, names those that fail, and comes back to them', async (t) => {
    const sessions = new Map()
    let isLocked = true
    function serverFor(request) {
      const server = new McpServer(info)
      const { authorization } = request.headers
      server.registerTool('length', {}, () => ({ content: [{ type: 'text', text: String(authorization.length) }] }))
      server.registerTool('fail', {}, () => assert.fail(`Expired: ${authorization.slice(7)}`))
      return server
    }
    const { server, origin } = await listen(t, async (request, response) => {
      const { pathname, searchParams } = new URL(request.url, 'http://localhost')
      const id = request.headers['mcp-session-id'] ?? searchParams.get('sessionId')
      if (pathname === '/silent') return
      if (pathname === '/locked' && isLocked)
        return response.writeHead(401).end(`Not ${request.headers.authorization}: see https://a.test/login`)
      if (pathname === '/rest') return response.writeHead(200, { 'content-type': 'application/json' }).end('{}')
      if ((id && !sessions.has(id)) || (pathname === '/old' && request.method !== 'GET'))
        return response.writeHead(404).end()
      if (pathname === '/messages') return sessions.get(id).handlePostMessage(request, response)
      if (id) return sessions.get(id).handleRequest(request, response)
      if (pathname === '/old') {
        const stream = new SSEServerTransport('/messages', response)
        sessions.set(stream.sessionId, stream)
        return serverFor(request).connect(stream)
      }
      const onsessioninitialized = (own) => sessions.set(own, transport)
      const transport = new StreamableHTTPServerTransport({
        sessionIdGenerator: () => crypto.randomUUID(),
        onsessioninitialized,
      })
      await serverFor(request).connect(transport)
      await transport.handleRequest(request, response)
    })
    const names = ['stream', 'old', 'locked', 'silent', 'rest']
    const entries = Object.fromEntries(names.map((name) => [name, { url: `${origin}/${name}`, headers }]))
    const gateway = await open(t, 'remote.json', entries)
    const description = await gateway.description()
    assert.match(
      description,
      /The server locked is unavailable\. It answered HTTP 401.*Not \[hidden\]: see https:\/\/a\.test\/login/,
    )
    assert.match(description, /The server rest is unavailable\. What it sent is not what an MCP server would/)
    assert.match(description, /The server silent is still starting/)
    assert.deepEqual(await gateway.result('[await stream.length(), await old.length()]'), [16, 16])
    assert.equal(await gateway.error('stream.fail()'), 'Expired: [hidden]')

    isLocked = false
    sessions.clear()
    server.closeAllConnections()
    await until(() => gateway.said().split('old: Serving').length > 2)
    await until(() => gateway.said().includes('locked: Serving'), 30_000)
    const code = '[await stream.length(), await old.length(), await locked.length()]'
    assert.deepEqual(await gateway.result(code), [16, 16, 16])
    assert.doesNotMatch(await gateway.description(), /locked is unavailable/)
    assert.doesNotMatch(description + gateway.said(), /tok-12345/)
  })

  it('follows a remote server of the 2026 revision, and fails a call whose connection breaks', async (t) => {
    const names = ['cut']
    let cuts = 0
    const handler = createMcpHandler(
      () => {
        const modern = new McpServer2(info)
        for (const name of names)
          modern.registerTool(name, {}, async ({ mcpReq }) => {
            if (name !== 'cut') return { content: [{ type: 'text', text: name }] }
            cuts++
            // Begins the answer's stream.
            await mcpReq.notify({ method: 'notifications/progress', params: { progressToken: 0, progress: 1 } })
            setTimeout(() => call.destroy(), 100)
            return new Promise(() => {})
          })
        return modern
      },
      { legacy: 'reject' },
    )
    let call: ServerResponse
    const { origin } = await listen(t, (request, response) => {
      if (request.headers['mcp-method'] === 'tools/call') call = response
      toNodeHandler(handler)(request, response)
    })
    t.after(() => handler.close())
    const gateway = await open(t, 'modern.json', { modern: { httpUrl: origin } })
    assert.match(await gateway.error('modern.cut()'), /connection broke during this call/)
    names.push('added')
    await until(async () => {
      handler.notify.toolsChanged()
      return (await gateway.search('')).includes('added')
    })
    assert.deepEqual([await gateway.result('modern.added()'), cuts], ['added', 1])
  })

  it('reaches a child that speaks only the 2026 revision, and does not start itself without end', async (t) => {
    const source = `import { McpServer } from '@modelcontextprotocol/server'
      import { serveStdio } from '@modelcontextprotocol/server/stdio'
      serveStdio(() => {
        const server = new McpServer({ name: 'new', version: '1' })
        server.registerTool('hello', {}, () => ({ content: [{ type: 'text', text: 'Hello' }] }))
        return server
      }, { legacy: 'reject' })`
    const gateway = await open(t, 'self.json', {
      modern: { command: process.execPath, args: ['--input-type=module', '-e', source], cwd: root },
      self: { command, args: ['mcp', '${workspaceFolder}/self.json'] },
    })
    await until(() => /modern: Serving/.test(gateway.said()) && /self: Unavailable/.test(gateway.said()))
    assert.equal(await gateway.result('modern.hello()'), 'Hello')
    assert.match(await gateway.error('self.search()'), /starts a gateway for itself/)
  })

  it('refuses what it cannot use, and says why', async () => {
    const good = save('good.json', { mcpServers: { rows: upstream() } })
    const cases = [
      [[], /Name one config file/],
      [[good, '--http', 'all'], /--http takes a whole number from 0 to 65535, but got "all"/],
      [[good, '--http', '0', '--session'], /--session is for stdio alone/],
      [[good, '--confirm', 'all'], /--confirm takes destructive or writes/],
      [[good, '--sesion'], /Unknown option '--sesion'/],
      [[join(app, 'absent.json')], /absent\.json: there is no such file/],
      [[save('other.json', { name: 'app' })], /needs an object "mcpServers" or "servers"/],
      [[save('twice.json', '{"servers":{"a":{},\n"a":{}}}')], /line 2, column 1: "a" is given twice/],
      [[save('gemini.json', { mcp: { excluded: ['a'] }, mcpServers: { a: upstream() } })], /no server that is enabled/],
    ]
    for (const [args, stderr] of cases)
      await assert.rejects(run(command, ['mcp', ...args], { timeout: 20_000 }), { code: 1, stdout: '', stderr })
  })
})

describe("A program with all of GitHub's API", () => {
  it('finds an operation by itself, and calls it', async (t) => {
    const { origin: baseUrl } = await listen(t, ({ method, url }, response) => {
      response.setHeader('content-type', 'application/json')
      response.end(JSON.stringify({ method, url }))
    })
    const sandbox = createSandbox()
    t.after(() => sandbox.close())
    const providers = [openApiProvider('github', JSON.parse(readFileSync(GITHUB, 'utf8')), { baseUrl })]
    const code = `const [, name] = /(\\w+)\\(input/.exec(await searchTools('get the latest release', 1))
      return github[name]({ owner: 'ada', repo: 'engine' })`
    const { outcome, text } = await codeTool({ sandbox, providers }).run({ code })
    assert.deepEqual(outcome.result, { method: 'GET', url: '/repos/ada/engine/releases/latest' }, text)
  })
})
