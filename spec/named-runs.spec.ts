import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import { join } from 'node:path'
import { after, describe, it } from 'node:test'
import { createSandbox } from '../src/index.ts'
import { sqliteStore } from '../src/sqlite.ts'
import { namedSuite, statuses } from './named-suite.ts'
import { gate, runScript, scratchFolder } from './support.ts'
import { bankOn, deciding, sandboxFor } from './suspending.ts'

const path = join(scratchFolder(), randomUUID())
const store = sqliteStore(path)
const sandbox = createSandbox({ store, workers: 1, timeout: 20_000 })
after(sandbox.close)

namedSuite('A named run in memory')
namedSuite('A named run in SQLite', () => sqliteStore(path))

/** Runs the program under a new name, which it gives. */
async function named(run, code, more = {}) {
  const runId = randomUUID()
  await run(code, { runId, ...more })
  return runId
}

/** Runs the program in a process that `bank.cut()` kills, and moves the date past its lease. */
async function crash(test, request) {
  const dying = runScript(`import { sqliteStore } from 'isolet/sqlite'
    const cut = () => process.kill(process.pid, 'SIGKILL')
    const providers = [{ name: 'bank', tools: { note: (n) => \`note \${n} done\`, cut } }]
    await createSandbox({ store: sqliteStore(${JSON.stringify(path)}), providers, outbound: cut }).execute(${JSON.stringify(request)})`)
  await assert.rejects(dying, { signal: 'SIGKILL' })
  const { now } = Date
  test.mock.method(Date, 'now', () => now() + 30_000)
}

describe('A named run', () => {
  it('refuses bad input, and runs nothing', async () => {
    const { made, run, suspend } = bankOn(sandbox)
    const waiting = (await suspend('await bank.pay(1)')).suspended.runId
    const requests = [
      ...['', 7, 'x'.repeat(201), 'session:name:"a"'].flatMap((name) => [
        [{ runId: name }, 'INVALID_REQUEST', /runId must be a name of 1 to 200/],
        [{ continues: name }, 'INVALID_REQUEST', /continues must be a name of 1 to 200/],
      ]),
      [{ runId: 'a', retainHandles: true }, 'INVALID_REQUEST', /cannot retain a handler/],
      [{ runId: 'a', journalLimit: 0 }, 'INVALID_REQUEST', /needs a journal/],
      [{ runId: 'a', continues: 'a' }, 'RUN_NOT_FOUND', /No run with the id "a"/],
      [{ runId: 'a', continues: waiting }, 'CONFLICT', /has not ended/],
    ]
    for (const [more, code, cause] of requests) {
      const { failure, error } = await run('await bank.note(1)', more)
      assert.deepEqual([failure.code, failure.resumable], [code, undefined], error)
      assert.match(error, cause)
    }
    for (const name of ['', undefined, 'session:log:1'])
      for (const method of [sandbox.inspect, sandbox.cancel])
        await assert.rejects(method(name), { code: 'INVALID_REQUEST' })
    assert.deepEqual([made, await sandbox.inspect('a')], [[], undefined])
  })

  it('keeps arguments out of the store', async () => {
    const { run } = bankOn(sandbox, sandbox, { send: () => 'sent' })
    const runId = await named(run, 'await bank.send("sec" + "ret")')
    assert.ok(!Buffer.concat(await store.read(runId)).includes('secret'))
    assert.deepEqual((await sandbox.inspect(runId)).calls[0].args, ['secret'])
  })

  it('makes a call that its program does not wait for', async () => {
    const { made, grant } = bankOn(sandbox)
    await sandbox.execute({ providers: grant.providers, runId: randomUUID(), code: 'bank.note(1); return 2' })
    assert.deepEqual(made, ['note 1'])
  })

  it('outlives its process, and tells of the call that was cut off', async (test) => {
    const { made, run } = bankOn(sandbox, sandbox, { cut: () => assert.fail('made again') })
    const runId = randomUUID()
    const code = 'await bank.note(1); return [await bank.cut(9).catch((e) => [e.name, e.callId]), await bank.note(2)]'
    await crash(test, { runId, code })
    const found = await sandbox.inspect(runId)
    assert.deepEqual([found.status, statuses(found)], ['interrupted', ['note done', 'cut unknown']])
    const heard = []
    const { result } = await run(code, { runId, onToolCall: (call) => heard.push(call) })
    assert.deepEqual([result, made], [[['ToolOutcomeUnknownError', `${runId}-2`], 'note 2 done'], ['note 2']])
    assert.deepEqual([heard[0].callId, heard[0].args], [`${runId}-2`, [9]])
    assert.match(heard[0].error, /may have had its effect/)
    assert.equal((await sandbox.inspect(runId)).calls[1].status, 'unknown')
  })

  it('goes on from its first line if it was interrupted before any call', async (test) => {
    const runId = randomUUID()
    const code = 'await new Promise((resolve) => setTimeout(resolve, 300)); return 5'
    const killing = { ...store, append: (...args) => store.append(...args).then(() => new Promise(() => {})) }
    await sandboxFor(test, { store: killing }).execute({ runId, code, wallTimeout: 100 })
    const { now } = Date
    test.mock.method(Date, 'now', () => now() + 30_000)
    assert.equal((await sandbox.execute({ runId, code, wallTimeout: 20_000 })).result, 5)
  })

  it('leaves its name free if it could not start', async (test) => {
    const runId = randomUUID()
    const broken = sandboxFor(test, { store, isolation: 'process', nodePath: '/no/such/node' })
    const { failure } = await broken.execute({ runId, code: '1' })
    assert.deepEqual([failure.code, failure.resumable], ['ENGINE_UNAVAILABLE', undefined])
    assert.equal((await sandbox.execute({ runId, code: '2' })).result, 2)
  })

  it('is cancelled even before it is stored', async () => {
    const { made, run } = bankOn(sandbox)
    const runId = randomUUID()
    const running = run('await bank.note(1)', { runId })
    assert.deepEqual([await sandbox.cancel(runId), (await running).failure.code, made], [true, 'ABORTED', []])
    assert.equal((await run('await bank.note(1)', { runId })).failure.code, 'ABORTED')
  })

  it('says so if it is deleted while it runs', async () => {
    const runId = randomUUID()
    const { made, run } = bankOn(sandbox, sandbox, { purge: () => store.delete(runId) })
    const { failure, error } = await run('await bank.purge(); await bank.note(1)', { runId })
    assert.deepEqual([failure.code, made], ['RUN_NOT_FOUND', []])
    assert.match(error, /was deleted from its store/)
  })

  it('is inspected after a time-out or running out of memory', async () => {
    const { run } = bankOn(sandbox)
    const endings = { TIMEOUT: 'for (;;);', MEMORY_LIMIT: 'for (const all = []; ; ) all.push(Array(1e5).fill(1))' }
    for (const [code, ending] of Object.entries(endings)) {
      const limits = code === 'TIMEOUT' ? { timeout: 1000 } : { memoryLimit: 16 }
      const { outcome, calls } = await sandbox.inspect(await named(run, `await bank.note(1); ${ending}`, limits))
      assert.deepEqual([outcome.failure.code, calls[0].args], [code, [1]])
    }
  })

  it('is inspected whatever its program waited for between its calls', async () => {
    const { run } = bankOn(sandbox, sandbox, { large: () => 'x'.repeat(2e6) })
    const more = { modules: { two: 'export default 2' }, input: 3, files: { 'a.txt': '4' }, memoryLimit: 16 }
    const waits = [
      'await new Promise((resolve) => setTimeout(resolve, 30))',
      'await crypto.subtle.digest("SHA-256", new Uint8Array(9))',
      'crypto.subtle.digest("SHA-256", new Uint8Array(1e6)); setTimeout(() => {}, 9000)',
      'await import("two"); (await import("node:fs")).readFileSync("a.txt"); input.toFixed()',
      'const kept = [await bank.large(), await bank.large(), new Uint8Array(6e6)]',
    ]
    for (const session of [undefined, randomUUID()])
      for (const wait of waits) {
        const code = `await bank.note(1); ${wait}; bank.note(2); await bank.pay(Math.random())`
        const { runId, pending } = (await run(code, { ...more, session })).suspended
        const notes = (await sandbox.inspect(runId)).calls.filter(({ tool }) => tool !== 'large')
        assert.deepEqual(
          notes.map(({ args }) => args),
          [[1], [2], pending[0].args],
          wait,
        )
        await sandbox.cancel(runId)
      }
  })

  it('lists its calls where no replay can run', async (test) => {
    const { run, suspend } = bankOn(sandbox)
    const broken = sandboxFor(test, { store, isolation: 'process', nodePath: '/no/such/node' })
    const runId = await named(run, 'await bank.note(1)')
    const done = { callId: `${runId}-1`, provider: 'bank', tool: 'note', status: 'done', result: 'note 1 done' }
    assert.deepEqual((await broken.inspect(runId)).calls, [done])
    const { runId: unnamed, pending } = (await suspend('await bank.pay(1)')).suspended
    assert.deepEqual((await broken.inspect(unnamed)).calls, [{ callId: pending[0].callId, status: 'pending' }])
  })

  it('goes on past its journalLimit, says that calls are missing, and cannot be continued', async () => {
    const { made, run } = bankOn(sandbox, sandbox, { large: () => 'x'.repeat(5000) })
    for (const journalLimit of [1, 3000]) {
      const runId = await named(run, 'await bank.large(); await bank.note(1)', { journalLimit })
      const { status, logs } = await sandbox.inspect(runId)
      assert.deepEqual([status, made.splice(0)], ['ended', ['note 1']])
      assert.match(logs[0].text, /later calls were not recorded.*journalLimit/)
      assert.match((await run('await bank.note(1)', { continues: runId })).error, /cannot be continued.*journalLimit/)
    }
  })
})

describe('The decision { result }', () => {
  it('answers a pending call without making it', async () => {
    const { made, suspend, resume, finish } = bankOn(sandbox)
    const outcome = await suspend('return await bank.pay(1)')
    for (const result of [Promise.resolve(), new Response('')])
      assert.equal((await resume(deciding(outcome, { result }))).failure.code, 'INVALID_REQUEST')
    const paid = { result: new Map([['by hand', 1n]]) }
    for (let twice = 0; twice < 2; twice++)
      assert.deepEqual(await resume(deciding(outcome, paid)), { ...paid, logs: [] })
    assert.match((await resume(deciding(outcome, { result: 2 }))).logs[0].text, /came too late/)
    assert.deepEqual([await finish(outcome), made], [paid.result, []])
  })

  it('answers a call or a fetch that a crash cut off', async (test) => {
    const { resume } = bankOn(sandbox)
    const [tool, fetched] = [randomUUID(), randomUUID()]
    await Promise.all([
      crash(test, { runId: tool, code: 'return await bank.cut()' }),
      crash(test, { runId: fetched, code: 'return (await fetch("https://api.test/pay", { method: "POST" })).json()' }),
    ])
    const answer = (runId, result) => resume({ runId, decisions: { [`${runId}-1`]: { result } } })
    assert.equal((await answer(tool, 'refunded')).result, 'refunded')
    assert.deepEqual((await sandbox.inspect(fetched)).calls, [
      { callId: `${fetched}-1`, tool: 'fetch', args: ['POST', 'https://api.test/pay'], status: 'unknown' },
    ])
    assert.match((await answer(fetched, { ok: 1 })).error, /its result must be a Response/)
    assert.deepEqual((await answer(fetched, Response.json({ ok: 1 }))).result, { ok: 1 })
  })

  it('cannot come from approve', async () => {
    const { failure } = await bankOn(sandbox).run('await bank.pay(1)', { approve: () => ({ result: 1 }) })
    assert.equal(failure.name, 'ToolDeniedError')
  })
})

describe('A run that continues another', () => {
  it('matches by tool, arguments and occurrence, whatever the order of keys', async () => {
    let count = 0
    const { run } = bankOn(sandbox, sandbox, { 'next-id': () => ++count })
    const a = '{ x: new Uint8Array([1]), y: { p: 1, q: new Uint8Array([2]) } }'
    const b = '{ y: { q: new Uint8Array([2]), p: 1 }, x: new Uint8Array([1]) }'
    const continues = await named(run, `await bank['next-id'](${a}); await bank['next-id'](${a}); oops`)
    const heard = []
    const listen = { approve: (call) => heard.push(call) > 0, onToolCall: (call) => heard.push(call) }
    const { result } = await run(
      `const all = []; for (let n = 0; n < 3; n++) all.push(await bank.next_id(${b})); all`,
      {
        continues,
        ...listen,
      },
    )
    assert.deepEqual([result, heard.length], [[1, 2, 3], 2])
  })

  it('makes a failed call again, unless a retry of it worked', async () => {
    const tries = { once: 0, twice: 0 }
    const flaky = (key) => (++tries[key] === 1 ? Promise.reject(new Error('Busy')) : `${key} ${tries[key]}`)
    const { run } = bankOn(sandbox, sandbox, { flaky })
    const continues = await named(
      run,
      'await bank.flaky("twice").catch(() => bank.flaky("twice")); await bank.flaky("once")',
    )
    const { result } = await run('[await bank.flaky("once"), await bank.flaky("twice")]', { continues })
    assert.deepEqual(result, ['once 2', 'twice 2'])
  })

  it('does not repeat a call that may have had its effect', async () => {
    let sent = 0
    const lost = (answer) => () => {
      sent++
      return answer()
    }
    const unknown = Object.assign(new Error('No reply came.'), { name: 'ToolOutcomeUnknownError' })
    const tools = {
      hang: lost(gate().tool),
      remote: lost(() => Promise.reject(unknown)),
      huge: lost(() => 'x'.repeat(3000)),
    }
    const { run } = bankOn(sandbox, sandbox, tools)
    const more = { payloadLimit: 2000, outbound: lost(() => Promise.reject(new Error('socket hang up'))) }
    const calls = '[bank.hang(), bank.remote(), bank.huge(), fetch("https://api.test/", { method: "POST" })]'
    const first = await named(run, `await Promise.allSettled(${calls}.slice(1)); oops`, more)
    assert.deepEqual(statuses(await sandbox.inspect(first)), [
      'hang unknown',
      'remote unknown',
      'huge unknown',
      'fetch unknown',
    ])
    const continues = await named(run, 'oops', { continues: first })
    const code = `(await Promise.allSettled(${calls})).map(({ reason }) => reason.name + ' ' + reason.callId)`
    const { result } = await run(code, { continues, ...more })
    assert.deepEqual([result, sent], [[1, 2, 3, 4].map((n) => `ToolOutcomeUnknownError ${first}-${n}`), 4])
  })

  it('has the retry of an unknown call approved first, however often it is sent', async () => {
    let sent = 0
    const errors = [Object.assign(new Error('No reply came.'), { name: 'ToolOutcomeUnknownError' }), new Error('Down')]
    const send = () => (errors[sent++] ? Promise.reject(errors[sent - 1]) : 'sent')
    const { made, run, suspend, finish } = bankOn(sandbox, sandbox, { send })
    const retry = (tries) => `for (let n = 0; n < ${tries}; n++) try { return await bank.send(1) } catch {}`
    let continues = await named(run, retry(2))
    for (const _ of [1, 2]) continues = await named(run, retry(4), { continues, approve: undefined })
    const outcome = await suspend(`await bank.note(1); ${retry(4)}`, { continues })
    assert.match(outcome.suspended.pending[0].reason, /may repeat a call to bank.send with the same arguments/)
    assert.deepEqual([sent, made], [2, ['note 1']])
    assert.deepEqual([await finish(outcome), sent], ['sent', 3])
  })

  it('gets no answer of a tool that is no longer granted', async () => {
    const continues = await named(bankOn(sandbox, sandbox, { secret: () => 42 }).run, 'await bank.secret()')
    const { failure } = await bankOn(sandbox).run('await __dispatch("bank", "secret", "[]"); await bank.secret()', {
      continues,
    })
    assert.equal(failure.name, 'ToolNotFoundError')
  })

  it('continues a run that had no name, by replaying it', async () => {
    const { made, run, suspend, resume } = bankOn(sandbox)
    const outcome = await suspend('await bank.note(1); await bank.pay(2); oops')
    await resume(deciding(outcome))
    const { result } = await run('[await bank.pay(2), await bank.note(1)]', { continues: outcome.suspended.runId })
    assert.deepEqual(
      [result, made],
      [
        ['pay 2 done', 'note 1 done'],
        ['note 1', 'pay 2'],
      ],
    )
  })

  it('has a possible repeat approved first, however often it is sent', async () => {
    const { made, run, suspend, finish } = bankOn(sandbox)
    const first = await named(run, 'await bank.note("at 1"); oops')
    const code = 'return await bank.note("at 2")'
    const continues = await named(run, code, { continues: first, approve: undefined })
    const { error } = await run(code, { continues, approve: ({ needsApproval }) => !needsApproval })
    assert.match(error, /was denied. It may repeat a call to bank.note.*Send the same arguments.*does not continue/)
    const outcome = await suspend(code, { continues })
    assert.match(outcome.suspended.pending[0].reason, /may repeat/)
    assert.deepEqual(made, ['note at 1'])
    assert.equal(await finish(outcome), 'note at 2 done')
  })

  it('asks nothing about a call that is cleared by later ones, however many wait', async () => {
    const { made, run } = bankOn(sandbox, sandbox, { slow: () => new Promise((resolve) => setTimeout(resolve, 100)) })
    const continues = await named(run, 'await bank.note(0); oops')
    const code = `const fresh = Array.from({ length: 600 }, (_, n) => bank.note(n + 1))
      await bank.slow(); await bank.note(0); return (await Promise.all(fresh)).length`
    const { result, error } = await run(code, { continues })
    assert.deepEqual([error, result, new Set(made).size, made.length], [undefined, 600, 601, 601])
  })

  it('tells a call that was only held back from one that waits, after an interruption', async (test) => {
    const cut = gate()
    const closing = sandboxFor(test, { store })
    const { made, run, resume } = bankOn(closing, sandbox, { cut: cut.tool, ask: () => assert.fail('made') })
    const [continues, runId] = [await named(run, 'await bank.note(0); oops'), randomUUID()]
    const code = 'await Promise.all([bank.note(1), bank.ask(), bank.cut().catch(() => bank.note(0))])'
    const running = run(code, { runId, continues, approve: ({ tool }) => (tool === 'ask' ? 'suspend' : true) })
    await cut.entered
    await closing.close()
    await running
    const { suspended } = await resume({ runId }, { approve: undefined })
    assert.deepEqual([suspended.pending.map(({ tool }) => tool), made], [['ask'], ['note 0', 'note 1']])
  })

  it('asks nothing about a tool that is safe to repeat', async () => {
    for (const hint of ['readOnlyHint', 'idempotentHint']) {
      const { run } = bankOn(sandbox, sandbox, { get: { annotations: { [hint]: true }, execute: (n) => n } })
      assert.equal((await run('await bank.get(2)', { continues: await named(run, 'await bank.get(1)') })).result, 2)
    }
  })

  it('treats a fetch as it does a tool, but for a GET', async () => {
    const sent = []
    const outbound = async (request) => Response.json(sent.push(`${request.method} ${await request.text()}`))
    const { run, suspend, finish } = bankOn(sandbox)
    const send = (body) => `await (await fetch('https://api.test/', { method: 'POST', body: '${body}' })).json()`
    const continues = await named(run, `${send('a')}; await fetch('https://api.test/1')`, { outbound })
    assert.equal((await run(`await fetch('https://api.test/2'); ${send('a')}`, { continues, outbound })).result, 1)
    assert.match((await run(send('a'), { continues })).error, /disabled/)
    assert.match((await run(send('b'), { continues, outbound, approve: undefined })).error, /fetch needs approval/)
    const outcome = await suspend(send('b'), { continues, outbound })
    assert.deepEqual(outcome.suspended.pending[0].args, ['POST', 'https://api.test/'])
    assert.deepEqual([await finish(outcome, { outbound }), sent], [4, ['POST a', 'GET ', 'GET ', 'POST b']])
  })
})

describe('A named run in a session', () => {
  function inSession(on = sandbox, tools = {}) {
    const session = randomUUID()
    const bank = bankOn(on, on, tools)
    return { ...bank, session, run: (code, more = {}) => bank.run(code, { session, ...more }) }
  }

  for (const where of ['SQLite', 'memory']) {
    it(`is kept once, inspected and continued, in ${where}`, async (test) => {
      const on = where === 'memory' ? sandboxFor(test) : sandbox
      const { made, session, run } = inSession(on)
      await run('let n = await bank.note(0) && 1')
      const runId = randomUUID()
      const code = 'await bank.note(++n); oops'
      const outcomes = await Promise.all([run(code, { runId }), run('n += 10'), run(code, { runId })])
      const ran = outcomes.findIndex(({ failure }) => failure?.code === 'THROWN')
      assert.equal(outcomes[ran].state, 'kept')
      const [noted] = (await on.inspect(runId)).calls[0].args
      const { result } = await run(`[await bank.note(${noted}), n]`, { continues: runId, runId: randomUUID() })
      assert.deepEqual(
        [result, made],
        [
          [`note ${noted} done`, 12],
          ['note 0', `note ${noted}`],
        ],
      )
      assert.equal((await run(code, { runId, session: 'another' })).failure.code, 'CONFLICT')
      await on.closeSession(session)
      assert.deepEqual(statuses(await on.inspect(runId)), ['note done'])
    })
  }

  it('holds its session through a crash, and then goes on in it', async (test) => {
    const { made, session, run } = inSession(sandbox, { cut: assert.fail })
    await run('let n = 1')
    const runId = randomUUID()
    const code = 'await bank.note(++n); await bank.cut().catch(() => n++); n'
    await crash(test, { runId, code, session })
    assert.match((await run('n')).error, /Resume it, cancel it/)
    assert.deepEqual(await run(code, { runId }), { result: 3, logs: [], state: 'kept' })
    assert.deepEqual([(await run('n')).result, made], [3, []])
    assert.equal((await sandboxFor(test, { store }).execute({ session, code: 'n' })).result, 3)
  })

  it('frees its session when it is cancelled, waiting or under way', async () => {
    const slow = gate()
    const { run } = inSession(sandbox, { slow: slow.tool })
    await run('let n = 1')
    const { runId } = (await run('await bank.pay(++n)')).suspended
    assert.deepEqual((await sandbox.inspect(runId)).calls[0].args, [2])
    assert.deepEqual([await sandbox.cancel(runId), (await run('n')).result], [true, 1])
    const running = run('await bank.slow(++n)', { runId: `${runId}b` })
    await slow.entered
    assert.deepEqual([await sandbox.cancel(`${runId}b`), (await running).state], [true, 'rolled-back'])
    assert.equal((await run('n')).result, 1)
  })
})
