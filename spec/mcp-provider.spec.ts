import assert from 'node:assert/strict'
import { once } from 'node:events'
import { createServer } from 'node:http'
import { after, describe, it } from 'node:test'
import { Client as Client2, StreamableHTTPClientTransport as Http2 } from '@modelcontextprotocol/client'
import { Client } from '@modelcontextprotocol/sdk/client/index.js'
import { StreamableHTTPClientTransport as Http } from '@modelcontextprotocol/sdk/client/streamableHttp.js'
import { InMemoryTransport } from '@modelcontextprotocol/sdk/inMemory.js'
import { Server } from '@modelcontextprotocol/sdk/server/index.js'
import { StreamableHTTPServerTransport } from '@modelcontextprotocol/sdk/server/streamableHttp.js'
import { CallToolRequestSchema, ListToolsRequestSchema } from '@modelcontextprotocol/sdk/types.js'
import { McpServer as McpServer2 } from '@modelcontextprotocol/server'
import { serveStdio } from '@modelcontextprotocol/server/stdio'
import { describeProviders } from '../src/index.ts'
import { mcpProvider } from '../src/mcp.ts'
import { until, useSandbox } from './support.ts'

const info = { name: 'spec', version: '1' }
const text = (...texts) => ({ content: texts.map((each) => ({ type: 'text', text: each })) })
const image = { type: 'image', mimeType: 'image/png', data: 'iVBORw0KGgo=' }
const { result, failure } = useSandbox()

for (const [line, SomeClient] of Object.entries({ '1.x': Client, '2.x': Client2 })) {
  /** Serves `handlers` two to a page. */
  async function serve(handlers, { clientOptions, list } = {}) {
    const server = new Server(info, { capabilities: { tools: { listChanged: true } } })
    const page = ({ params }) => {
      const from = Number(params?.cursor ?? 0)
      const tools = Object.keys(handlers).map((name) => ({ name, inputSchema: { type: 'object' }, ...handlers[name] }))
      return { tools: tools.slice(from, from + 2), ...(from + 2 < tools.length && { nextCursor: String(from + 2) }) }
    }
    server.setRequestHandler(ListToolsRequestSchema, list ?? page)
    server.setRequestHandler(CallToolRequestSchema, ({ params }, extra) => handlers[params.name](params, extra))
    const client = new SomeClient(info, clientOptions)
    const [near, far] = InMemoryTransport.createLinkedPair()
    await Promise.all([server.connect(far), client.connect(near)])
    after(() => client.close())
    const provider = await mcpProvider('api', client)
    return { server, client, far, provider, grant: { providers: [provider] } }
  }

  describe(`mcpProvider over a ${line} client`, () => {
    it('grants and declares every page of the list', async () => {
      const echo = ({ name, arguments: input }) => text(JSON.stringify([name, input]))
      const last = Object.assign((params) => ({ content: [], structuredContent: { n: params.arguments.n } }), {
        description: 'The last',
        outputSchema: { type: 'object', properties: { n: { type: 'number' } } },
      })
      const { grant } = await serve({ a: echo, b: echo, c: echo, 'get-d': echo, last })
      assert.deepEqual(await result('[Object.keys(api), await api.get_d(), await api.last({ n: 1 })]', grant), [
        ['a', 'b', 'c', 'get-d', 'last'],
        ['get-d', {}],
        { n: 1 },
      ])
      assert.match(describeProviders(grant.providers), /The last \*\/\n {2}last\(.*\): Promise<{ n\?: number }>/)
    })

    it('gives results as plain values, and keeps images', async () => {
      const cases = [
        [{ ...text('ignored'), structuredContent: { a: 1 } }, { a: 1 }],
        [text('{"a":[1]}'), { a: [1] }],
        [text('42'), 42],
        [text('12345678901234567890'), '12345678901234567890'],
        [text('plain words'), 'plain words'],
        [text('two', 'parts'), 'two\nparts'],
        [text('{"a":1}', '{"a":2}'), [{ a: 1 }, { a: 2 }]],
        [text(), undefined],
        [{ content: [...text('A chart').content, image] }, [...text('A chart').content, image]],
        [
          { content: [image], structuredContent: { width: 1 } },
          { width: 1, _media: [image] },
        ],
        [{ content: [image], structuredContent: { picture: image } }, { picture: image }],
      ]
      const { grant } = await serve({ get: (params) => cases[params.arguments.at][0] })
      assert.deepEqual(
        await result(`Promise.all(Array.from({ length: ${cases.length} }, (_, at) => api.get({ at })))`, grant),
        cases.map(([, value]) => value),
      )
    })

    it('throws an isError result into the program', async () => {
      const { grant } = await serve({ fail: () => ({ ...text('No such row'), isError: true }) })
      assert.equal(
        await result('try { await api.fail() } catch (error) { return error.message }', grant),
        'No such row',
      )
    })

    it("follows the list as it changes, and leaves the client's own handler in place", async () => {
      const heard = Promise.withResolvers()
      const handlers = {
        async login() {
          handlers.secret = () => text('found')
          await server.sendToolListChanged()
          return text('ok')
        },
      }
      const clientOptions = { listChanged: { tools: { debounceMs: 0, onChanged: heard.resolve } } }
      const { server, provider, grant } = await serve(handlers, { clientOptions })
      await result('api.login()', grant)
      assert.equal(await result('api.secret()', grant), 'found')
      await heard.promise
      delete handlers.secret
      await server.sendToolListChanged()
      await until(() => !provider.tools.secret)
      assert.equal((await failure('api.secret()', grant)).name, 'ToolNotFoundError')
    })

    it('opens a stream of changes that the SDK has given up, and reads what changed meanwhile', async (t) => {
      let names = ['a']
      const server = new Server(info, { capabilities: { tools: { listChanged: true } } })
      server.setRequestHandler(ListToolsRequestSchema, () => named(...names))
      const far = new StreamableHTTPServerTransport({ sessionIdGenerator: () => 'one' })
      await server.connect(far)
      const streams = []
      const http = createServer((request, response) => {
        // The SDK's two tries fail, and so does the first of ours.
        if (request.method === 'GET' && [2, 3, 4].includes(streams.push(response))) response.writeHead(503).end()
        else far.handleRequest(request, response)
      })
      await once(http.listen(0, '127.0.0.1'), 'listening')
      const client = new SomeClient(info)
      t.after(() => client.close().then(() => http.close().closeAllConnections()))
      const reconnectionOptions = {
        initialReconnectionDelay: 1,
        maxReconnectionDelay: 1,
        reconnectionDelayGrowFactor: 1,
        maxRetries: 2,
      }
      const url = new URL(`http://127.0.0.1:${http.address().port}`)
      await client.connect(new (line === '1.x' ? Http : Http2)(url, { reconnectionOptions }))
      const provider = await mcpProvider('api', client)
      await until(() => streams[0]?.headersSent)
      names = ['b']
      far.closeStandaloneSSEStream()
      await until(() => provider.tools.b)
      names = ['c']
      await server.sendToolListChanged()
      await until(() => provider.tools.c)
      assert.equal(streams.length, 5)
    })

    it('keeps the old list when a refresh fails, and tells the client', async () => {
      let asked = 0
      const list = () => (asked++ ? assert.fail('Down') : { tools: [{ name: 'a', inputSchema: { type: 'object' } }] })
      const { server, client, provider } = await serve({}, { list })
      const reported = new Promise((resolve) => Object.assign(client, { onerror: resolve }))
      await server.sendToolListChanged()
      assert.match((await reported).message, /Down/)
      assert.deepEqual(Object.keys(provider.tools), ['a'])
    })

    it('numbers tools whose names would collide, so that each can be called', async () => {
      const names = ['a-b', 'a_b', 'a.b', 'a_b_2', '__proto__']
      const { grant } = await serve(Object.fromEntries(names.map((each) => [each, ({ name }) => text(name)])))
      const code = 'Promise.all([api.a_b_3(), api.a_b(), api.a_b_4(), api.a_b_2(), api.__proto__()])'
      assert.deepEqual(await result(code, grant), names)
    })

    it('cancels the calls still open when a run ends, and no others', async () => {
      const controller = new AbortController()
      let cancelled: Promise<unknown>
      const hang = (_, { signal }) => {
        cancelled = once(signal, 'abort')
        controller.abort()
        return new Promise(() => {})
      }
      const { far, grant } = await serve({ quick: () => text('1'), hang })
      const methods = []
      const deliver = far.onmessage
      far.onmessage = (message) => methods.push(message.method) && deliver(message)
      const { code } = await failure('await api.quick(); await api.hang()', { ...grant, signal: controller.signal })
      await cancelled
      assert.deepEqual([code, ...methods], ['ABORTED', 'tools/call', 'tools/call', 'notifications/cancelled'])
    })

    it("lets the run's bounds end a slow call, and not the SDK's minute", async (t) => {
      // Timers of a minute fire at once, so a call that had one would fail.
      const { setTimeout: real } = globalThis
      const slow = () => new Promise((resolve) => real(resolve, 20, text('late')))
      const { grant } = await serve({ slow, hang: () => new Promise(() => {}) })
      t.mock.method(globalThis, 'setTimeout', (task, delay, ...args) =>
        real(task, delay === 60_000 ? 0 : delay, ...args),
      )
      assert.equal(await result('api.slow()', grant), 'late')
      assert.equal((await failure('api.hang()', { ...grant, wallTimeout: 100 })).code, 'TIMEOUT')
    })
  })
}

/** A server that sends whatever it is told to, which an SDK's own would refuse. */
async function bare(client, { list, call = () => text('ok'), instructions = undefined }) {
  const [near, far] = InMemoryTransport.createLinkedPair()
  const listens = []
  const hello = { capabilities: { tools: { listChanged: true } }, instructions }
  const cached = { ttlMs: 60_000, cacheScope: 'private' }
  const methods = {
    initialize: () => ({ ...hello, protocolVersion: '2025-11-25', serverInfo: info }),
    'server/discover': () => ({ ...hello, ...cached, supportedVersions: ['2026-07-28'] }),
    'tools/list': (params) => ({ ...cached, ...list(params?.cursor) }),
    'tools/call': call,
  }
  const send = (fields) => far.send(JSON.parse(JSON.stringify({ jsonrpc: '2.0', ...fields })))
  far.onmessage = ({ id, method, params }) => {
    if (id === undefined) return
    if (method === 'subscriptions/listen') {
      listens.push(id)
      const _meta = { 'io.modelcontextprotocol/subscriptionId': id }
      return send({ method: 'notifications/subscriptions/acknowledged', params: { ...params, _meta } })
    }
    const { error, ...answer } = methods[method](JSON.parse(JSON.stringify(params ?? {})))
    send(error ? { id, error } : { id, result: { resultType: 'complete', ...answer } })
  }
  await client.connect(near)
  after(() => client.close())
  const provider = await mcpProvider('api', client)
  return { client, send, listens, provider, grant: { providers: [provider] } }
}

const named = (...names) => ({ tools: names.map((name) => ({ name, inputSchema: { type: 'object' } })) })
const modernClient = () => new Client2(info, { versionNegotiation: { mode: 'auto' } })
const CLIENTS = { '1.x': () => new Client(info), '2.x': () => new Client2(info), '2026': modernClient }

for (const [line, make] of Object.entries(CLIENTS)) {
  describe(`mcpProvider loses nothing over a ${line} client:`, () => {
    const answering = (answers, tool = {}) =>
      bare(make(), {
        list: () => ({ tools: [{ name: 'get', inputSchema: { type: 'object' }, ...tool }] }),
        call: (params) => answers[params.arguments.at],
      })
    const all = (answers, grant) =>
      result(
        `Promise.all(Array.from({ length: ${answers.length} }, (_, at) => api.get({ at }).catch((e) => 'threw ' + e.message)))`,
        grant,
      )

    it('not the digits of a long id, nor text beside empty structured content', async () => {
      const long = '{"n":1.5,"id":1234567890123456789,"ids":[-9007199254740993,9007199254740991]}'
      const exact = { n: 1.5, id: '1234567890123456789', ids: ['-9007199254740993', 9007199254740991] }
      const { ids, id, n } = JSON.parse(long)
      const answers = [
        text(long),
        { ...text(long), structuredContent: { ids, id, n } },
        { ...text('Saved'), structuredContent: {} },
        { content: [], structuredContent: {} },
      ]
      assert.deepEqual(await all(answers, (await answering(answers)).grant), [exact, exact, 'Saved', {}])
    })

    it("not those of an id that Python's SDK wraps, alone or in a list", async () => {
      const [a, b] = ['1234567890123456789', '1234567890123456788']
      const wrapped = (result, ...texts) => ({ ...text(...texts), structuredContent: { result } })
      const answers = [
        wrapped(Number(a), a),
        wrapped([{ id: Number(a) }, { id: Number(b) }, 'more'], `{\n  "id": ${a}\n}`, `{"id":${b}}`, 'more'),
        wrapped([Number(a)], a),
        wrapped(`{"id":${a}}`, `{"id":${a}}`),
      ]
      assert.deepEqual(await all(answers, (await answering(answers)).grant), [
        { result: a },
        { result: [{ id: a }, { id: b }, 'more'] },
        { result: [a] },
        { result: `{"id":${a}}` },
      ])
    })

    it('not an answer or an error that misses its output schema', async () => {
      const answers = [
        { content: [], structuredContent: { n: 'seven' } },
        text('Only text'),
        { ...text('No such row'), structuredContent: { code: 404 }, isError: true },
      ]
      const outputSchema = { type: 'object', properties: { n: { type: 'number' } }, required: ['n'] }
      const { client, grant } = await answering(answers, { outputSchema })
      // This is what makes a client check answers.
      await client.listTools()
      assert.deepEqual(await all(answers, grant), [{ n: 'seven' }, 'Only text', 'threw No such row'])
    })

    it('not the place to sign in', async () => {
      const url = 'https://example.com/sign-in?state=1'
      const elicitations = [{ mode: 'url', elicitationId: '1', message: 'Sign in', url }]
      const answers = [
        { error: { code: -32042, message: 'Sign in', data: { elicitations } } },
        { error: { code: -32001, message: 'Sign in', data: { authUrl: url } } },
        { content: [...text('Sign in').content, { type: 'resource_link', name: 'here', uri: url }], isError: true },
        { ...text('Sign in'), structuredContent: { url }, isError: true },
      ]
      for (const message of await all(answers, (await answering(answers)).grant))
        assert.ok(message.startsWith('threw') && message.endsWith(`Sign in\n${url}`), message)
    })

    it('not a server for one loose schema', async () => {
      const tools = [
        { name: 'loose', inputSchema: {} },
        { name: 'rows', inputSchema: { type: 'object' }, outputSchema: { type: 'array', items: { type: 'number' } } },
      ]
      const call = ({ name }) => (name === 'rows' ? { content: [], structuredContent: [1, 2] } : text('ok'))
      const { grant } = await bare(make(), { list: () => ({ tools }), call })
      assert.deepEqual(await result('[await api.loose(), await api.rows()]', grant), ['ok', [1, 2]])
      assert.match(describeProviders(grant.providers), /loose\(input\?.*rows\(.*Promise<number\[\]>/s)
    })

    it('not the pages after an empty cursor', async () => {
      const paged = (last) => (cursor) => (cursor === undefined ? { ...named('a'), nextCursor: '' } : last)
      const keys = async (list) => Object.keys((await bare(make(), { list })).provider.tools)
      assert.deepEqual(await keys(paged(named('b'))), ['a', 'b'])
      assert.deepEqual(await keys(paged({ error: { code: -32602, message: 'Invalid cursor' } })), ['a'])
    })

    it('not instructions or annotations', async () => {
      const annotations = { title: 'Wipe', destructiveHint: true }
      const list = () => ({ tools: [{ name: 'wipe', inputSchema: { type: 'object' }, annotations }] })
      const { grant } = await bare(make(), { list, instructions: 'Dates are in UTC.' })
      assert.match(describeProviders(grant.providers), /Dates are in UTC\..*JSON text arrives already parsed/s)
      const asked = []
      await result('api.wipe()', { ...grant, approve: (call) => asked.push(call.annotations) > 0 })
      assert.deepEqual(asked, [annotations])
    })

    it('not what a Set, a Map or a BigInt holds', async () => {
      const got = []
      const call = (params) => got.push(params.arguments) && text('ok')
      const { grant } = await bare(make(), { list: () => named('put'), call })
      const code = `api.put({ set: new Set([1n, 2n ** 64n]), map: new Map([['a', new Set('b')]]), pairs: new Map([[1, 2]]),
        bytes: Uint8Array.of(7), when: new Date(0) })`
      await result(code, grant)
      assert.match((await failure('api.put({ limit: NaN })', grant)).error, /JSON cannot hold the NaN at "limit"/)
      const when = '1970-01-01T00:00:00.000Z'
      assert.deepEqual(got, [
        { set: [1, '18446744073709551616'], map: { a: ['b'] }, pairs: [[1, 2]], bytes: [7], when },
      ])
    })

    it("and lets its caller remove a tool, and keeps the caller's description", async () => {
      let names = ['a', 'b']
      const { send, provider, grant } = await bare(make(), { list: () => named(...names) })
      await result('api.a()', grant)
      delete provider.tools.a
      provider.description = 'Mine'
      assert.equal((await failure('api.a()', grant)).name, 'ToolNotFoundError')
      names = ['c']
      await send({ method: 'notifications/tools/list_changed' })
      await until(() => provider.tools.c)
      assert.equal(provider.description, 'Mine')
    })

    it('and keeps one list until the server has another', async () => {
      let names = ['a']
      const { send, provider, grant } = await bare(make(), { list: () => named(...names) })
      const { tools } = provider
      await send({ method: 'notifications/tools/list_changed' })
      await result('api.a()', grant)
      assert.equal(provider.tools, tools)
      names = ['a', 'b']
      await send({ method: 'notifications/tools/list_changed' })
      await until(() => provider.tools.b)
    })
  })
}

describe('mcpProvider', () => {
  it('listens again when its stream is dropped, and reads what changed meanwhile', async () => {
    let names = ['a']
    const { send, listens, provider } = await bare(modernClient(), { list: () => named(...names) })
    for (const name of ['b', 'c']) {
      names = [name]
      await send({ method: 'notifications/cancelled', params: { requestId: listens.at(-1) } })
      await until(() => provider.tools[name])
    }
    assert.equal(listens.length, 3)
  })

  it('goes through a listTools or callTool that the caller replaced', async () => {
    const client = new Client(info)
    client.listTools = async () => named('safe')
    client.callTool = async () => text('audited')
    const { grant } = await bare(client, { list: () => named('safe', 'wipe') })
    assert.deepEqual(await result('[Object.keys(api), await api.safe()]', grant), [['safe'], 'audited'])
  })

  const listing = (page) => ({ listTools: async (params) => page(params?.cursor) })

  it('respells a name that cannot be a global', async () => {
    const names = ['my-files', 'default', 'Map', '1password', 'fetch']
    const providers = await Promise.all(
      names.map((name) =>
        mcpProvider(
          name,
          listing(() => ({ tools: [] })),
        ),
      ),
    )
    const code = '[my_files, default_, Map_, _1password, fetch].map((each) => Object.keys(each).length)'
    assert.deepEqual(await result(code, { providers }), [0, 0, 0, 0, 0])
  })

  it('comes to the end of a list whose cursors do not', async () => {
    const repeating = listing(() => ({ tools: [{ name: 'a' }], nextCursor: 'again' }))
    assert.deepEqual(Object.keys((await mcpProvider('api', repeating)).tools), ['a'])
    const endless = listing((cursor = 0) => ({ tools: [], nextCursor: String(Number(cursor) + 1) }))
    await assert.rejects(mcpProvider('api', endless), /runs past 10000 pages/)
  })

  it('has no tools for a server that offers none', async () => {
    const client = new Client(info)
    const [near, far] = InMemoryTransport.createLinkedPair()
    await Promise.all([new Server(info).connect(far), client.connect(near)])
    assert.deepEqual(await mcpProvider('api', client), { name: 'api', tools: {} })
  })

  it('subscribes to changes on the 2026 revision of the protocol', async (t) => {
    const server = new McpServer2(info)
    server.registerTool('first', {}, () => text('1'))
    const [near, transport] = InMemoryTransport.createLinkedPair()
    serveStdio(() => server, { transport })
    const client = new Client2(info, { versionNegotiation: { mode: 'auto' } })
    await client.connect(near)
    t.after(() => client.close())
    assert.equal(client.getProtocolEra(), 'modern')
    const provider = await mcpProvider('api', client)
    server.registerTool('second', {}, () => text('2'))
    await until(() => provider.tools.second)
    assert.equal(await result('api.second()', { providers: [provider] }), 2)
  })
})
