import assert from 'node:assert/strict'
import { describe, it } from 'node:test'
import { codeMcpServer } from '@cloudflare/codemode/mcp'
import { Client } from '@modelcontextprotocol/sdk/client/index.js'
import { InMemoryTransport } from '@modelcontextprotocol/sdk/inMemory.js'
import { McpServer } from '@modelcontextprotocol/sdk/server/mcp.js'
import { createExecutor } from '../src/codemode.ts'
import { useSandbox } from './support.ts'
import { cannotResume, sandboxFor } from './suspending.ts'

const info = { name: 'spec', version: '1' }

describe('the executor for @cloudflare/codemode', () => {
  const asked = []
  const { sandbox } = useSandbox({ approve: ({ tool }) => asked.push(tool) && tool !== 'forbidden' })
  const executor = createExecutor(sandbox)
  const { execute } = executor
  const fns = { add: async (a, b) => a + b }

  it("runs Cloudflare's MCP server, where every tool answers to the name that it declares", async (t) => {
    const names = ['get-user.v2', 'delete', 'repos/list', '3d', 'größe', 'say "hi"\n`', 'short']
    const upstream = new McpServer(info)
    t.mock.method(console, 'warn', () => {})
    for (const name of names) upstream.registerTool(name, {}, () => ({ content: [{ type: 'text', text: name }] }))
    const server = await codeMcpServer({ server: upstream, executor })
    const client = new Client(info)
    const [near, far] = InMemoryTransport.createLinkedPair()
    await Promise.all([server.connect(far), client.connect(near)])
    t.after(() => client.close())
    const run = (code) => client.callTool({ name: 'code', arguments: { code } })

    const [{ description }] = (await client.listTools()).tools
    const calls = [...description.matchAll(/([\w$]+): \(input/g)].map(([, name]) => `codemode.${name}({})`)
    asked.length = 0
    assert.deepEqual(JSON.parse((await run(`async () => Promise.all([${calls}])`)).content[0].text), names)
    assert.deepEqual(asked, names)
    assert.deepEqual(await run('async () => { throw new Error("No luck") }'), {
      content: [{ type: 'text', text: 'Error: No luck' }],
      isError: true,
    })
  })

  it('takes providers or bare functions, and passes every argument and bytes', async () => {
    assert.deepEqual(await execute('async () => codemode.add(2, 3)', fns), { result: 5, logs: [] })
    const bytes = { name: 'bytes', fns: { flip: async (array) => array.toReversed() } }
    const { result } = await execute('bytes.flip(new Uint8Array([1, await math.add(1, 1)]))', [
      { name: 'math', fns },
      bytes,
    ])
    assert.deepEqual(result, new Uint8Array([2, 1]))
  })

  it("passes a function's arguments and answer as JSON with bytes, and a connector's as they are", async () => {
    const got = []
    const answer = { at: new Date(0), gone: undefined, bytes: [Buffer.from([1]), new ArrayBuffer(1)] }
    const give = (...args) => got.push(args) && answer
    const code = `[await codemode.give(new Date(1), undefined, { map: new Map([[1, 2]]), words: new Uint16Array([257]) }),
      (await bank.give(new Date(1))).at, await codemode.drop()]`
    const connectors = [{ name: 'bank', binding: { callTool: give } }]
    assert.deepEqual((await execute(code, { give, drop() {} }, { connectors })).result, [
      { at: '1970-01-01T00:00:00.000Z', bytes: [new Uint8Array([1]), new ArrayBuffer(1)] },
      new Date(0),
      undefined,
    ])
    assert.deepEqual(got, [
      ['1970-01-01T00:00:00.001Z', null, { map: {}, words: new Uint8Array([1, 1]) }],
      ['give', new Date(1)],
    ])
  })

  it('gives logs as strings, also when the program fails', async () => {
    const code = 'console.log("a", 1, {}); console.warn("b"); console.error("c"); throw new Error("d")'
    assert.deepEqual(await execute(code, []), {
      result: undefined,
      error: 'd',
      logs: ['a 1 [object Object]', '[warn] b', '[error] c'],
    })
  })

  it('runs a prelude, whose functions take closures and come before the tools', async () => {
    const prelude = 'math.step = async (task) => math.add(await task(), 1); math.other = () => "local" // done'
    const providers = [{ name: 'math', fns: { ...fns, other: async () => 'remote' }, prelude }]
    const { result } = await execute('async () => [await math.step(() => 41), await math.other()]', providers)
    assert.deepEqual(result, [42, 'local'])
  })

  it("throws a connector's in-band pause and error, and returns its other answers", async () => {
    const answers = {
      pay: { __codemode_control__: 'pause' },
      fail: { __codemode_control__: 'error', message: 'Declined' },
      none: null,
    }
    const callTool = async (method, args) => (method in answers ? answers[method] : { method, args })
    const run = (code) => execute(code, [], { connectors: [{ name: 'bank', binding: { callTool } }] })
    assert.deepEqual((await run('[await bank.echo({ a: 1 }, "dropped"), await bank.none()]')).result, [
      { method: 'echo', args: { a: 1 } },
      null,
    ])
    assert.equal((await run('await bank.pay(); return "paid"')).error, '__CODEMODE_PAUSE__')
    assert.equal((await run('bank.fail().catch((error) => error.message)')).result, 'Declined')
    assert.match((await run('bank.forbidden()')).error, /was denied/)
  })

  it('reports a suspension as a plain error, without its ids', async (test) => {
    const waiting = createExecutor(sandboxFor(test, { approve: () => 'suspend' }))
    assert.deepEqual(await waiting.execute('async () => codemode.add(2, 3)', fns), {
      result: undefined,
      error: cannotResume('codemode.add'),
      logs: [],
    })
  })

  it('reports bad providers and never rejects', async () => {
    const connectors = [{ name: 'math', binding: {} }]
    assert.match((await execute('1', [{ name: 'a); b(', fns }])).error, /not a JavaScript identifier/)
    assert.match((await execute('1', [{ name: 'math', fns }], { connectors })).error, /Two providers are named "math"/)
    assert.match((await execute('1', [{ name: 'math' }])).error, /providers could not be read/)
  })
})
