import assert from 'node:assert/strict'
import { describe, it } from 'node:test'
import { toolDefinition } from '@tanstack/ai'
import { createCodeModeTool } from '@tanstack/ai-code-mode'
import { z } from 'zod'
import { createIsolateDriver } from '../src/tanstack.ts'
import { fakeNode, runScript, useSandbox } from './support.ts'
import { cannotResume, sandboxFor } from './suspending.ts'

const define = (name, shape, execute) =>
  toolDefinition({ name, description: name, inputSchema: z.object(shape) }).server(execute)

describe("TanStack's code mode on our driver", () => {
  const driver = createIsolateDriver(useSandbox().sandbox)
  const tools = [define('double', { n: z.number() }, ({ n }) => n * 2), define('get-time', {}, () => 'noon')]
  const run = (typescriptCode, config = {}, context = undefined) =>
    createCodeModeTool({ driver, tools, ...config }).execute({ typescriptCode }, context)

  it('has its bindings as bare globals', async () => {
    const getSkillBindings = async () => ({ skill_count: { inputSchema: {}, execute: async (input) => input.length } })
    const code = `const n: number = await external_double({ n: 4 })
      return [n, await external_get_time(), await skill_count('abc')]`
    assert.deepEqual(await run(code, { getSkillBindings }), { success: true, result: [8, 'noon', 3], logs: [] })
  })

  it('hints at its tools as the global functions that they are', async () => {
    const bindings = { external_list: { inputSchema: {}, execute: () => [] } }
    const { execute } = await driver.createContext({ bindings })
    assert.match((await execute('process.env')).error.hint, /The tools are global functions\.$/)
    assert.match((await execute('await list()')).error.hint, /a global function: await external_list\(/)
    assert.match((await execute('external_list().map(String)')).error.hint, /external_list\(...\) is a promise/)
  })

  it('gives logs whose level TanStack can read', async () => {
    const levels = []
    const emitCustomEvent = (name, event) => name === 'code_mode:console' && levels.push([event.level, event.message])
    await run(
      'console.log({ a: 1 }); console.warn("b"); console.error("c"); console.info("%d%%", 1); console.info([2])',
      {},
      { emitCustomEvent },
    )
    assert.deepEqual(levels, [
      ['log', '{ a: 1 }'],
      ['warn', 'b'],
      ['error', 'c'],
      ['info', '1%'],
      ['info', '[ 2 ]'],
    ])
  })

  it("reports a program's error, and lets it catch a tool's", async () => {
    assert.deepEqual(await run('console.log("x"); throw new RangeError("far")'), {
      success: false,
      error: { name: 'RangeError', message: 'far' },
      logs: ['x'],
    })
    const { result } = await run('try { await external_double({ n: "a" }) } catch (error) { return error.message }')
    assert.match(result, /Input validation failed for tool double/)
  })

  it('returns a value that survives JSON', async () => {
    const { result } = await run('return { big: 1n, seen: new Set(["a"]), at: new Date(0), gone: undefined }')
    assert.deepEqual(result, { big: '1n', seen: { 'Set(1)': ['a'] }, at: '1970-01-01T00:00:00.000Z' })
  })

  it('fails, and does not reject, when a value is too deep for JSON', async () => {
    const body = `const { createIsolateDriver } = await import('${new URL('../dist/tanstack.js', import.meta.url)}')
      const context = await createIsolateDriver(createSandbox()).createContext({ bindings: {} })
      const code = 'let m; for (let i = 0; i < 990; i++) m = new Map([[1, m]]); console.log("made"); return m'
      console.log(JSON.stringify(await context.execute(code)))`
    const node = fakeNode('small-stack', `exec ${process.execPath} --stack-size=600 "$@"`)
    const { success, error, logs } = JSON.parse((await runScript(body, { node })).stdout)
    assert.deepEqual([success, error.code, logs], [false, 'THROWN', ['made']])
    assert.match(error.message, /nested too deeply/)
  })

  it("passes a binding's input and answer as JSON", async () => {
    const got = []
    const book = (input) => got.push(input) && { at: new Date(0), gone: undefined, list: [undefined, Number.NaN] }
    const tools = [define('book', { at: z.string() }, book), define('drop', {}, () => {})]
    const code = `const answer = await external_book({ at: new Date(1) })
      return [typeof answer.at, Object.keys(answer), answer.list, typeof await external_drop(null)]`
    assert.deepEqual((await run(code, { tools })).result, ['string', ['at', 'list'], [null, null], 'undefined'])
    assert.deepEqual(got, [{ at: '1970-01-01T00:00:00.001Z' }])
  })

  it('reports a suspension as a plain error, without its ids', async (test) => {
    const driver = createIsolateDriver(sandboxFor(test, { approve: () => 'suspend' }))
    assert.deepEqual(await run('return await external_double({ n: 4 })', { driver }), {
      success: false,
      error: { name: 'RunSuspendedError', message: cannotResume('__bindings.external_double') },
      logs: [],
    })
  })

  it("applies the tool's timeout and memory limit", async () => {
    assert.equal((await run('for (;;);', { timeout: 100 })).error.name, 'ExecutionTimeoutError')
    const { error } = await run('const all = []; for (;;) all.push(Array(1e5).fill(1))', { memoryLimit: 16 })
    assert.match(error.message, /16 MB/)
  })

  it('sends a binding one argument, and ends its runs when the context is disposed', async () => {
    const count = { inputSchema: {}, execute: async (...args) => args.length }
    const quit = { inputSchema: {}, execute: () => context.dispose() }
    const context = await driver.createContext({ bindings: { count, quit } })
    assert.equal((await context.execute('return await count(1, { emitCustomEvent: 2 })')).value, 1)
    const error = { code: 'ABORTED', name: 'DisposedError', message: 'Context has been disposed' }
    for (const code of ['await quit(); return 1', 'return 1'])
      assert.deepEqual(await context.execute(code), { success: false, error, logs: [] })
  })
})
