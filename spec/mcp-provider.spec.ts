import assert from 'node:assert/strict'
import { once } from 'node:events'
import { after, describe, it } from 'node:test'
import { Client as Client2 } from '@modelcontextprotocol/client'
import { Client } from '@modelcontextprotocol/sdk/client/index.js'
import { InMemoryTransport } from '@modelcontextprotocol/sdk/inMemory.js'
import { Server } from '@modelcontextprotocol/sdk/server/index.js'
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

describe('mcpProvider', () => {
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
