import assert from 'node:assert/strict'
import { describe, it } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { build } from 'esbuild'
import { createSandbox } from '../src/index.ts'
import { allowing, listen } from './loopback.ts'
import { inBothModes, until, useSandbox, withTools } from './support.ts'

/** Retains a program's handler until the test ends. */
async function retain(test, sandbox, code, options = {}) {
  const { executionId, error } = await sandbox.execute({ code, retainHandles: true, ...options })
  assert.equal(typeof executionId, 'string', error)
  test.after(() => sandbox.closeHandles(executionId))
  const call = (path = '/', init = {}, more = {}) =>
    sandbox.invoke({ executionId, request: new Request(`http://localhost${path}`, init), ...more })
  return { executionId, call, text: async (...args) => (await call(...args)).text() }
}

/** A program that answers `ok`, except at `/go`, where it first runs `body`. */
const going = (body, before = '') => `${before}
  return async (request) => {
    if (request.url.endsWith('/go')) { ${body} }
    return new Response('ok')
  }`
const CLOSED = { code: 'HANDLES_CLOSED', name: 'HandlesClosedError' }
const HOARD = 'for (const kept = []; ; ) kept.push(new Array(100_000).fill(1.5))'

/** A tool that tells when it has been called, and answers when told to. */
function gate() {
  const [entered, opened] = [Promise.withResolvers(), Promise.withResolvers()]
  const wait = () => {
    entered.resolve()
    return opened.promise
  }
  return { entered: entered.promise, open: opened.resolve, options: withTools({ wait }) }
}

inBothModes('a retained handler', ({ sandbox, run, isolation }) => {
  it('is a returned function, an object with fetch, or a default export with fetch', async (t) => {
    for (const code of [
      `return () => new Response('hi')`,
      `async () => () => new Response('hi')`,
      `return { word: 'hi', fetch() { return new Response(this.word) } }`,
      `export default { fetch: async () => new Response('hi') }`,
    ])
      assert.equal(await (await retain(t, sandbox, code)).text(), 'hi', code)
  })

  it('answers with the id and the logs, and counts the execution until it is closed', async () => {
    const { executionId, ...rest } = await run(`console.log('up'); return () => {}`, { retainHandles: true })
    assert.deepEqual(rest, { result: undefined, logs: [{ level: 'log', text: 'up' }] })
    assert.equal(sandbox.stats().retained, 1)
    for (const id of [executionId, executionId, 'unknown']) await sandbox.closeHandles(id)
    assert.equal(sandbox.stats().retained, 0)
    await assert.rejects(sandbox.invoke({ executionId, request: new Request('http://localhost') }), CLOSED)
  })

  it('is not kept for another result, or when not asked to', async () => {
    assert.deepEqual(await run('return { fetch: 1 }', { retainHandles: true }), { result: { fetch: 1 }, logs: [] })
    const { logs, ...outcome } = await run('return { fetch() {} }')
    assert.deepEqual(outcome, { result: {} })
    assert.match(logs[0].text, /nothing called it/)
  })

  it('takes no planted invoker for a grant', async (t) => {
    const plant = `globalThis.__invokeHandle = () => ({ status: 200, statusText: '', headers: [], body: null });`
    assert.deepEqual(await run(`${plant} return 1`, { retainHandles: true }), { result: 1, logs: [] })
    const { text } = await retain(t, sandbox, going(plant, plant))
    assert.deepEqual([await text('/go'), await text()], ['ok', 'ok'])
    const fixed = `Object.defineProperty(globalThis, '__invokeHandle', { value() {} }); return () => new Response()`
    const { failure, executionId } = await run(fixed, { retainHandles: true })
    assert.deepEqual([failure.name, executionId], ['TypeError', undefined])
  })

  it('carries a whole request in and a whole response out, and state lives on', async (t) => {
    const code = `let count = 0
      return async (request) => new Response(request.body, { status: 201, statusText: 'Made', headers: [
        ['set-cookie', 'a=1'], ['set-cookie', 'b=2'], ['x-seen', [++count, request.method, request.url, request.headers.get('x-key')]] ] })`
    const { call } = await retain(t, sandbox, code)
    assert.equal((await call()).body, null)
    const response = await call('/a?b', { method: 'PUT', headers: { 'x-key': 'k' }, body: Uint8Array.of(0, 255) })
    const { status, statusText, headers } = response
    assert.ok(response instanceof Response)
    assert.deepEqual(
      [status, statusText, headers.getSetCookie(), headers.get('x-seen'), await response.bytes()],
      [201, 'Made', ['a=1', 'b=2'], '2,PUT,http://localhost/a?b,k', Uint8Array.of(0, 255)],
    )
  })

  it('survives a throw, an answer that is no Response, and one that is not valid', async (t) => {
    const forged = (member) => `return new (class extends Response { get ${member} })('x')`
    const cases = [
      [`throw new RangeError('no such thing')`, { name: 'RangeError', message: 'no such thing', line: 1 }],
      [`return { status: 200, headers: [] }`, { name: 'TypeError', message: /must return a Response/ }],
      ['return Object.create(Response.prototype)', { message: /must return a Response/ }],
      [`const used = new Response('x'); await used.text(); return used`, { message: /already been read/ }],
      ['return Response.error()', { name: 'TypeError', message: /status/ }],
      [forged('status() { return 204 }'), { message: /status 204 forbids/ }],
      [forged(`statusText() { return 'a\\r\\nb' }`), { message: /statusText/ }],
      [forged(`headers() { return [['a', 1]] }`), { message: /headers/ }],
    ]
    const handlers = cases.map(([body]) => `async () => { ${body} }`)
    const { text } = await retain(
      t,
      sandbox,
      `const all = [${handlers}]; return () => all.shift()?.() ?? new Response('ok')`,
    )
    for (const [body, expected] of cases) await assert.rejects(text(), { code: 'THROWN', ...expected }, body)
    assert.equal(await text(), 'ok')
  })

  it('survives a request or a response past the payloadLimit, even an endless one', async (t) => {
    const endless = 'new ReadableStream({ pull: (controller) => controller.enqueue(new Uint8Array(99)) })'
    for (const answer of [endless, `'é'.repeat(6000)`, `null, { headers: { big: 'é'.repeat(20_000) } }`]) {
      const { text } = await retain(t, sandbox, going(`return new Response(${answer})`), { payloadLimit: 10_000 })
      await assert.rejects(text('/go'), { code: 'PAYLOAD_TOO_LARGE', message: /^The handler's response/ })
      const body = new ReadableStream({ pull: (controller) => controller.enqueue(new Uint8Array(99)) })
      await assert.rejects(text('/', { method: 'POST', body, duplex: 'half' }), { code: 'PAYLOAD_TOO_LARGE' })
      assert.equal(await text(), 'ok')
    }
  })

  it('survives a refusal of another handle, a used request or an aborted signal', async (t) => {
    const { executionId, text } = await retain(t, sandbox, going(''))
    await assert.rejects(text('/', {}, { handle: 'scheduled' }), {
      code: 'HANDLE_NOT_FOUND',
      name: 'HandleNotFoundError',
    })
    await assert.rejects(text('/', {}, { signal: AbortSignal.abort() }), { code: 'ABORTED' })
    const request = new Request('http://localhost', { method: 'POST', body: 'x' })
    await request.text()
    await assert.rejects(sandbox.invoke({ executionId, request }), { code: 'INVALID_REQUEST' })
    await assert.rejects(sandbox.invoke({ executionId, request: '/' }), { code: 'INVALID_REQUEST' })
    assert.equal(await text('/', {}, { handle: 'fetch' }), 'ok')
  })

  for (const [what, body, options, code, name] of [
    ['waits for ever', 'await new Promise(() => {})', { timeout: 400 }, 'TIMEOUT', 'ExecutionTimeoutError'],
    ['spins', 'for (;;);', { timeout: 400 }, 'TIMEOUT', 'ExecutionTimeoutError'],
    ['hoards memory', HOARD, { memoryLimit: 16 }, 'MEMORY_LIMIT', 'MemoryLimitError'],
    [
      'calls too often',
      'for (;;) await tools.f()',
      withTools({ f() {} }, { callLimit: 3 }),
      'CALL_LIMIT',
      'CallLimitError',
    ],
  ]) {
    it(`ends when an invocation ${what}`, async (t) => {
      const { call } = await retain(t, sandbox, going(body), options)
      await Promise.all([assert.rejects(call('/go'), { code, name }), assert.rejects(call(), CLOSED)])
      await assert.rejects(call(), CLOSED)
      await until(() => sandbox.stats().workers.every(({ runs }) => runs === 0))
    })
  }

  it('serves one invocation at a time, in arrival order, however slowly a body arrives', async (t) => {
    const code = `const steps = []
      return async (request) => {
        const name = await request.text()
        steps.push('+' + name)
        await new Promise((resolve) => setTimeout(resolve, 5))
        steps.push('-' + name)
        return new Response(steps.join(''))
      }`
    const { text } = await retain(t, sandbox, code)
    const slow = new ReadableStream({
      async start(controller) {
        controller.enqueue(await sleep(20, Buffer.from('a')))
        controller.close()
      },
    })
    const answers = await Promise.all(
      [slow, 'b', 'c'].map((body) => text('/', { method: 'POST', body, duplex: 'half' })),
    )
    assert.deepEqual(answers, ['+a-a', '+a-a+b-b', '+a-a+b-b+c-c'])
  })

  it('gives each invocation a clock of its own, which neither the queue nor a tool spends', async (t) => {
    const body = 'await tools.wait(); await new Promise((resolve) => setTimeout(resolve, 150))'
    const { text } = await retain(
      t,
      sandbox,
      going(body),
      withTools({ wait: () => sleep(100) }, { timeout: 400, grace: 0 }),
    )
    assert.deepEqual(await Promise.all([text('/go'), text('/go'), text('/go')]), ['ok', 'ok', 'ok'])
  })

  it('fails running and waiting invocations on closeHandles', async (t) => {
    const { entered, options } = gate()
    const { executionId, call } = await retain(t, sandbox, going('await tools.wait()'), options)
    const both = [assert.rejects(call('/go'), CLOSED), assert.rejects(call(), CLOSED)]
    await entered
    await Promise.all([sandbox.closeHandles(executionId), ...both])
  })

  it('survives the abort of a waiting invocation, but not of a running one', async (t) => {
    const { entered, options } = gate()
    const { call } = await retain(t, sandbox, going('await tools.wait()'), options)
    const [running, waiting] = [new AbortController(), new AbortController()]
    const [first, second] = [running, waiting].map(({ signal }) =>
      assert.rejects(call('/go', {}, { signal }), { code: 'ABORTED' }),
    )
    await entered
    waiting.abort()
    await second
    assert.equal(sandbox.stats().retained, 1)
    running.abort()
    await first
    await assert.rejects(call(), CLOSED)
  })

  it("leaves the running invocation's fetch alone when a waiting one is aborted", async (t) => {
    const asked = Promise.withResolvers()
    const server = await listen(t, (_request, response) => asked.resolve(response))
    const { text } = await retain(t, sandbox, `return () => fetch('${server.url}')`, allowing(server))
    const running = text()
    const response = await asked.promise
    const waiting = new AbortController()
    const aborted = assert.rejects(text('/', {}, { signal: waiting.signal }), { code: 'ABORTED' })
    waiting.abort()
    await aborted
    response.end('whole')
    assert.equal(await running, 'whole')
  })

  it('gives each invocation its own call and console limits, and logs to onLog alone', async (t) => {
    const lines = []
    const work = `await tools.f(); await fetch('http://localhost'); console.log('x'.repeat(100))`
    const limits = {
      callLimit: 2,
      consoleLimit: 150,
      outbound: () => new Response(),
      onLog: ({ text }) => lines.push(text),
    }
    const code = going(work, work)
    const { executionId, logs } = await sandbox.execute({ code, retainHandles: true, ...withTools({ f() {} }, limits) })
    t.after(() => sandbox.closeHandles(executionId))
    for (let i = 0; i < 3; i++) await sandbox.invoke({ executionId, request: new Request('http://localhost/go') })
    assert.deepEqual([lines, logs.length], [Array(4).fill('x'.repeat(100)), 1])
  })

  it('can be a bundled Hono app', async (t) => {
    const stdin = {
      contents: `export { Hono } from 'hono'; export * from 'hono/cookie'`,
      resolveDir: import.meta.dirname,
    }
    const { outputFiles } = await build({ stdin, bundle: true, format: 'esm', write: false })
    const code = `import { Hono, setCookie } from 'hono'
      const app = new Hono()
      app.use(async (c, next) => { await next(); setCookie(c, 'seen', 'yes') })
      app.get('/users/:id', async (c) => c.json({ name: await tools.name(c.req.param('id')), q: c.req.query('q') }))
      app.post('/upload', async (c) => { const { file } = await c.req.parseBody(); return c.text(file.name + await file.text(), 201) })
      export default app`
    const options = withTools({ name: (id) => `user ${id}` }, { modules: { hono: outputFiles[0].text } })
    const { call, text } = await retain(t, sandbox, code, options)
    const user = await call('/users/7?q=a%20b')
    assert.deepEqual(
      [await user.json(), user.headers.get('set-cookie')],
      [{ name: 'user 7', q: 'a b' }, 'seen=yes; Path=/'],
    )
    const body = new FormData()
    body.append('file', new File([': hello'], 'a.txt'))
    assert.equal(await text('/upload', { method: 'POST', body }), 'a.txt: hello')
    assert.equal((await call('/nowhere')).status, 404)
  })

  it('runs timers between invocations, and refuses their tool calls and fetches', async (t) => {
    const lines = []
    const code = `const attempt = async (act) => { try { await act() } catch (error) { console.log(error.name + ': ' + error.message) } }
      setTimeout(async () => { await attempt(() => tools.f()); await attempt(() => fetch('http://localhost')) })
      return () => new Response('ok')`
    const options = withTools({ f: assert.fail }, { outbound: assert.fail, onLog: ({ text }) => lines.push(text) })
    const { text } = await retain(t, sandbox, code, options)
    await until(() => lines.length === 2)
    assert.deepEqual(lines, ['Error: Execution has already completed.', 'TypeError: Execution has already completed.'])
    assert.equal(await text(), 'ok')
  })

  it('fails a call that was left open, so that no later invocation hangs on it', async (t) => {
    const code = `const left = tools.wait().catch((error) => error.message); return async () => new Response(await left)`
    assert.equal(await (await retain(t, sandbox, code, gate().options)).text(), 'Execution has already completed.')
  })

  it('gives timers between invocations one timeout of execution time, which idling does not spend', async (t) => {
    const busy = 'setInterval(() => { for (const end = Date.now() + 20; Date.now() < end; ); })'
    const idle = await retain(t, sandbox, going(''), { timeout: 300 })
    const { call } = await retain(t, sandbox, going('', busy), { timeout: 400 })
    await until(() => sandbox.stats().retained === 1)
    await assert.rejects(call(), CLOSED)
    assert.equal(await idle.text(), 'ok')
  })

  it('tells the next caller of a memory kill between invocations', async (t) => {
    const { call } = await retain(t, sandbox, going('', `setTimeout(() => { ${HOARD} })`), { memoryLimit: 16 })
    await until(() => sandbox.stats().retained === 0)
    await assert.rejects(call(), { code: 'MEMORY_LIMIT', name: 'MemoryLimitError' })
    await assert.rejects(call(), CLOSED)
  })

  it('ends at the idle timeout, though never during an invocation', async (t) => {
    await using brief = createSandbox({ isolation, handlesIdleTimeout: 150 })
    const { text } = await retain(t, brief, going('await tools.wait()'), withTools({ wait: () => sleep(200) }))
    assert.deepEqual([await text('/go'), await text()], ['ok', 'ok'])
    await until(() => brief.stats().retained === 0)
    await assert.rejects(text(), CLOSED)
  })
})

describe('a retained execution and its worker', () => {
  const { sandbox, run, result } = useSandbox({ workers: 1, runsPerWorker: 2, queueLimit: 0 })

  it('holds a slot, and ends as HANDLES_CLOSED when the worker dies', async (t) => {
    const { entered, options } = gate()
    const idle = await retain(t, sandbox, going(''))
    const busy = await retain(t, sandbox, going('await tools.wait()'), options)
    assert.equal((await run('1')).failure.code, 'BUSY')
    const running = assert.rejects(busy.call('/go'), { ...CLOSED, message: /worker died/ })
    await entered
    await assert.rejects(busy.call(), { code: 'BUSY' })
    process.kill(sandbox.stats().workers[0].pid, 'SIGKILL')
    await running
    await assert.rejects(idle.call(), CLOSED)
    assert.equal(await result('return 1'), 1)
  })

  it('ends with the sandbox', async (t) => {
    const { entered, options } = gate()
    const { call } = await retain(t, sandbox, going('await tools.wait()'), options)
    const running = assert.rejects(call('/go'), { code: 'CLOSED' })
    await entered
    await Promise.all([sandbox.close(), running])
    await assert.rejects(call(), { code: 'CLOSED' })
  })
})
