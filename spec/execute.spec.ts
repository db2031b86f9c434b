import assert from 'node:assert/strict'
import { getEventListeners } from 'node:events'
import { describe, it } from 'node:test'
import { createSandbox } from '../src/index.ts'
import { COLLECT_AT_EXIT, gate, inBothModes, runScript, withTools } from './support.ts'

inBothModes('A run', ({ isolation, sandbox, run, result, failure }) => {
  it('succeeds as exactly { result, logs }', async () => {
    assert.deepEqual(await run('async () => 1 // done'), { result: 1, logs: [] })
    assert.deepEqual(await run('async () => {}'), { result: undefined, logs: [] })
  })

  it('fails as { result, error, logs, failure }', async () => {
    assert.deepEqual(await run('console.warn("w")\nthrow new RangeError("no")'), {
      result: undefined,
      error: 'no',
      logs: [{ level: 'warn', text: 'w' }],
      failure: {
        code: 'THROWN',
        name: 'RangeError',
        line: 2,
        column: 7,
        stack: 'RangeError: no\n    at program.js:2:7',
      },
    })
  })

  it('reports itself through __resultJson, and the first report stands', async () => {
    const code = `async () => {
      globalThis.__resultJson = JSON.stringify({ result: 'the program reported this' })
      globalThis.__resultJson = JSON.stringify({ result: 'second' })
      await new Promise(() => {})
    }`
    assert.deepEqual(await run(code), { result: 'the program reported this', logs: [] })
    assert.equal((await failure(`__resultJson = '{"error":"mine"}'`)).error, 'mine')
  })

  it('collapses a report that is no envelope, and fails on one that does not parse or fit', async () => {
    for (const report of ['7', '"3"', '"null"', '({ result: 1 })']) {
      assert.deepEqual(await run(`__resultJson = ${report}; return 1`), { result: undefined, logs: [] })
    }
    assert.equal((await failure('__resultJson = "{"; return 1')).code, 'THROWN')
    const large = await failure('__resultJson = " ".repeat(2000)', { payloadLimit: 1000 })
    assert.equal(large.code, 'PAYLOAD_TOO_LARGE')
    assert.match(large.error, /run's answer/)
  })

  it('cannot replace the completion names', async () => {
    const attempt = (statement) => result(`try { ${statement} } catch (failure) { return failure.message }`)
    assert.equal(
      await attempt("Object.defineProperty(globalThis, '__resultJson', { value: 1 })"),
      'Cannot redefine property: __resultJson',
    )
    assert.match(await attempt('globalThis.__resultReady = 1'), /read only/)
    assert.equal(await result('__resultReady instanceof Promise'), true)
  })

  it('is not failed by a stray rejection', async () => {
    assert.equal(await result('Promise.reject(new Error("stray")); await new Promise((r) => setTimeout(r)); 1'), 1)
  })

  it('ends as ABORTED on its signal, with its logs, and leaves no listener', async () => {
    const controller = new AbortController()
    const outcome = await failure('console.log("in"); for (;;) {}', {
      signal: controller.signal,
      onLog: () => controller.abort(),
    })
    assert.deepEqual([outcome.code, outcome.logs], ['ABORTED', [{ level: 'log', text: 'in' }]])
    assert.equal(getEventListeners(controller.signal, 'abort').length, 0)
    assert.match((await failure('1', { signal: AbortSignal.abort(new Error('user left')) })).error, /user left/)
  })

  it('is refused by name for a bad or unknown option', async () => {
    const refusals = [
      [{ timeoutMs: 5 }, /timeoutMs; did you mean timeout\b/],
      [{ timeout: -1 }, /timeout must be a positive/],
      [{ timeout: '5' }, /timeout must be .* got "5"/],
      [{ memoryLimit: 1 }, /memoryLimit/],
      [{ workers: 2 }, /workers belongs to createSandbox/],
      [{ code: undefined }, /code is required/],
      [{ code: 5 }, /code must be a string/],
      [{ providers: {} }, /providers must be an array/],
      [{ consoleFormat: 'json' }, /'inspect' or 'string'/],
    ]
    for (const [options, pattern] of refusals) {
      const { code, error } = await failure('1', options)
      assert.equal(code, 'INVALID_REQUEST')
      assert.match(error, pattern)
    }
    for (const request of [undefined, null, 'return 1']) {
      assert.equal((await sandbox.execute(request)).failure.code, 'INVALID_REQUEST')
    }
    assert.equal(await result('1', { timeout: undefined, nonsense: undefined }), 1)
  })

  it('tells both sets of observers, and ignores what they throw', async () => {
    const heard = []
    const observers = (who) =>
      Object.fromEntries(
        ['onLog', 'onToolCall', 'onHostWaitChanged', 'onExecutionSettled'].map((name) => [
          name,
          ({ runId, durationMs, usage, ...event }) => {
            heard.push([who, name, event, runId, typeof durationMs])
            if (who === 'sandbox') throw new Error('observer')
            return Promise.reject(new Error('observer'))
          },
        ]),
      )
    await using own = createSandbox({ isolation, ...observers('sandbox') })
    const request = withTools({ add: (a, b) => a + b }, observers('run'))
    assert.equal((await own.execute({ code: 'console.log("a"); await tools.add(1, 2)', ...request })).result, 3)
    const runId = heard[0][3]
    const call = { callId: `${runId}-1`, provider: 'tools', tool: 'add', args: [1, 2], needsApproval: false }
    const expected = [
      ['onLog', { level: 'log', text: 'a' }, 'undefined'],
      ['onHostWaitChanged', { waiting: true }, 'undefined'],
      ['onToolCall', call, 'number'],
      ['onHostWaitChanged', { waiting: false }, 'undefined'],
      ['onExecutionSettled', { outcome: 'success' }, 'number'],
    ]
    assert.deepEqual(
      heard,
      expected.flatMap(([name, event, type]) => ['sandbox', 'run'].map((who) => [who, name, event, runId, type])),
    )
    heard.length = 0
    await own.execute({ code: '1', timeout: 0 })
    assert.deepEqual(
      heard.map(([, name, event]) => [name, event]),
      [['onExecutionSettled', { outcome: 'error', code: 'INVALID_REQUEST' }]],
    )
  })

  it('ends as CLOSED when its sandbox closes, as do later ones', async () => {
    const { execute, close, ready, stats } = createSandbox({ isolation })
    const wait = gate()
    const running = execute({ code: 'await tools.wait()', ...withTools({ wait: wait.tool }) })
    await wait.entered
    assert.deepEqual(
      { ...stats(), workers: stats().workers.length },
      { workers: isolation === 'inline' ? 0 : 1, running: 1, queued: 0, retained: 0, sessions: 0 },
    )
    await Promise.all([close(), close()])
    assert.equal((await running).failure.code, 'CLOSED')
    assert.equal((await execute({ code: '1' })).failure.code, 'CLOSED')
    await assert.rejects(ready(), { code: 'CLOSED' })
    assert.deepEqual(stats(), { workers: [], running: 0, queued: 0, retained: 0, sessions: 0 })
  })

  it('keeps its process alive, which an idle sandbox does not', async () => {
    const { stdout } = await runScript(`
      const sandbox = createSandbox({ isolation: '${isolation}' })
      createSandbox({ isolation: '${isolation}' })
      await sandbox.ready()
      console.log((await sandbox.execute({ code: 'await new Promise((r) => setTimeout(r, 50, 7))' })).result)`)
    assert.equal(stdout.trim(), '7')
  })
})

describe('createSandbox', () => {
  it('throws for a bad option, by name', () => {
    assert.throws(() => createSandbox({ timeoutMs: 1 }), { code: 'INVALID_REQUEST', message: /did you mean timeout/ })
    assert.throws(() => createSandbox({ isolation: 'thread' }), /isolation must be 'process' or 'inline'/)
    assert.throws(() => createSandbox({ providers: [{ name: 'class' }] }), /reserved word/)
    assert.throws(() => createSandbox(null), /must be an object/)
  })

  it('lets a run replace a default whole', async () => {
    await using sandbox = createSandbox({ isolation: 'inline', providers: [{ name: 'first', tools: {} }] })
    const code = '[typeof first, typeof second]'
    assert.deepEqual((await sandbox.execute({ code })).result, ['object', 'undefined'])
    assert.deepEqual((await sandbox.execute({ code, providers: [{ name: 'second' }] })).result, ['undefined', 'object'])
  })

  it("never loads the addon in the caller's process", async () => {
    const { stdout } = await runScript(`
      const { result } = await createSandbox().execute({ code: '1' })
      console.log(result, process.report.getReport().sharedObjects.some((path) => path.includes('isolated-vm')))`)
    assert.equal(stdout.trim(), '1 false')
  })
})

describe('A process with an inline sandbox', () => {
  it('ends cleanly when garbage is collected as it exits, and gives no program the collector', async () => {
    const { stdout } = await runScript(`
      const sandbox = createSandbox({ isolation: 'inline' })
      const look = async () => console.log((await sandbox.execute({ code: 'typeof gc' })).result)
      await look()
      process.once('beforeExit', () => look().then(look).then(sandbox.close))
      ${COLLECT_AT_EXIT}`)
    assert.equal(stdout, 'undefined\n'.repeat(3))
  })
})
