import assert from 'node:assert/strict'
import { existsSync } from 'node:fs'
import { availableParallelism } from 'node:os'
import { describe, it } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { createSandbox } from '../src/index.ts'
import { fakeNode, gate, isAlive, until, withTools } from './support.ts'

/** Starts a run that waits in a tool. */
function park(sandbox, more = {}) {
  const { tool, entered, open } = gate()
  let calls = 0
  const wait = () => {
    calls++
    return tool()
  }
  return {
    entered,
    open,
    calls: () => calls,
    outcome: sandbox.execute({ code: 'await tools.wait()', ...withTools({ wait }, more) }),
  }
}

const loads = (sandbox) => sandbox.stats().workers.map(({ runs }) => runs)
const firstPid = (sandbox) => sandbox.stats().workers[0].pid

describe('The pool', { concurrency: 3 }, () => {
  it('grows on demand, shares only when it is at its size, and retires spare workers', async () => {
    await using sandbox = createSandbox({ workers: 2 })
    assert.deepEqual(loads(sandbox), [0])
    const parked = []
    for (const expected of [[1], [1, 1], [2, 1], [2, 2]]) {
      parked.push(park(sandbox))
      await parked.at(-1).entered
      assert.deepEqual(loads(sandbox), expected)
    }
    for (const [index, { open }] of parked.entries()) open(index)
    assert.deepEqual(await Promise.all(parked.map(async ({ outcome }) => (await outcome).result)), [0, 1, 2, 3])
    await until(() => loads(sandbox).length === 1)
  })

  const cores = Math.max(2, availableParallelism())
  const skip = cores >= 4 && 'The default pool has a core for each worker'
  it('starts more workers than cores by default only when they are crowded', { skip }, async () => {
    for (const [runsPerWorker, fitting] of [
      [64, 16 * cores],
      [1, cores],
    ]) {
      await using sandbox = createSandbox({ runsPerWorker })
      const parkAll = (length) => Promise.all(Array.from({ length }, () => park(sandbox).entered))
      await parkAll(fitting)
      assert.equal(loads(sandbox).length, cores)
      await parkAll(1)
      assert.equal(loads(sandbox).length, cores + 1)
    }
  })

  it('starts another worker for a run, rather than have it share one that is silent', { skip }, async () => {
    await using sandbox = createSandbox()
    await Promise.all(Array.from({ length: cores }, () => park(sandbox).entered))
    for (const { pid } of sandbox.stats().workers) process.kill(pid, 'SIGSTOP')
    for (let heartbeats = 0; heartbeats < 3; heartbeats++) await sleep(550)
    let recoveries = -1
    const onExecutionSettled = ({ usage }) => (recoveries = usage.recoveries)
    const { result } = await sandbox.execute({ code: '1', onExecutionSettled })
    assert.deepEqual([result, recoveries], [1, 0])
  })

  it('replaces a worker that stops answering while its run waits on a tool', async () => {
    await using sandbox = createSandbox()
    const { entered, outcome } = park(sandbox, { journalLimit: 0 })
    await entered
    const pid = firstPid(sandbox)
    process.kill(pid, 'SIGSTOP')
    const { failure, error } = await outcome
    assert.deepEqual([failure.code, isAlive(pid)], ['WORKER_LOST', false])
    assert.match(error, /stopped answering/)
    assert.equal((await sandbox.execute({ code: '1' })).result, 1)
  })

  const onLinux = { skip: !existsSync('/proc/self/task') && 'reads /proc' }
  it('keeps a worker that is silent only because it is short of CPU', onLinux, async () => {
    const nodePath = fakeNode('starved', `exec ${process.execPath} ${import.meta.dirname}/fake-worker.ts`)
    await using sandbox = createSandbox({ nodePath, workers: 1 })
    await sandbox.ready()
    const pid = firstPid(sandbox)
    const code = JSON.stringify([4500, { type: 'done', retained: false, text: '"late"' }])
    assert.deepEqual([(await sandbox.execute({ code })).result, firstPid(sandbox)], ['late', pid])
  })

  it('keeps the last deadline itself', async () => {
    await using sandbox = createSandbox()
    const onLog = () => process.kill(firstPid(sandbox), 'SIGSTOP')
    const { failure, logs } = await sandbox.execute({
      code: 'console.log("in"); for (;;) {}',
      timeout: 200,
      grace: 50,
      onLog,
    })
    assert.deepEqual([failure.code, logs.length], ['TIMEOUT', 1])
  })

  for (const isolation of ['process', 'inline']) {
    it(`queues in order, then refuses as BUSY (${isolation})`, async () => {
      await using sandbox = createSandbox({ isolation, workers: 1, runsPerWorker: 1, queueLimit: 3 })
      const first = park(sandbox)
      const order = []
      const queue = (n) =>
        sandbox.execute({ code: `await tools.note(${n})`, ...withTools({ note: (x) => order.push(x) }) })
      const queued = [1, 2, 3].map(queue)
      assert.match((await queue(4)).error, /queueLimit of 3/)
      await first.entered
      assert.deepEqual([sandbox.stats().running, sandbox.stats().queued], [1, 3])
      first.open()
      await Promise.all(queued)
      assert.deepEqual(order, [1, 2, 3])
    })
  }

  it('lets a queued run go on its timeout, its wall bound or its signal', async () => {
    await using sandbox = createSandbox({ workers: 1, runsPerWorker: 1 })
    await park(sandbox).entered
    const waiting = [{ timeout: 30 }, { wallTimeout: 30 }, { signal: AbortSignal.timeout(30) }].map((options) =>
      sandbox.execute({ code: '1', ...options }),
    )
    assert.deepEqual(
      (await Promise.all(waiting)).map(({ failure }) => failure.code),
      ['BUSY', 'TIMEOUT', 'ABORTED'],
    )
    assert.match((await waiting[1]).error, /wallTimeout.* It was waiting for a worker/)
    assert.equal(sandbox.stats().queued, 0)
  })

  it('tells a queued run why no second worker starts', async () => {
    const nodePath = fakeNode('only-one', `/bin/mkdir "$0.taken" 2>/dev/null || exit 7; exec ${process.execPath} "$@"`)
    await using sandbox = createSandbox({ nodePath, workers: 2, runsPerWorker: 1 })
    await park(sandbox).entered
    const { failure, error } = await sandbox.execute({ code: '1', timeout: 300, wallTimeout: 30_000 })
    assert.equal(failure.code, 'BUSY')
    assert.match(error, /no room for 300 ms\. A worker could not start \(exit code 7/)
  })

  it("counts a worker's start against neither the queue nor the clock", async () => {
    const nodePath = fakeNode('slow', `sleep 1.5; exec ${process.execPath} "$@"`)
    await using sandbox = createSandbox({ nodePath, queueLimit: 0, timeout: 700 })
    assert.deepEqual(await sandbox.execute({ code: '1' }), { result: 1, logs: [] })
  })

  it('runs again, without a journal, only the runs that nothing outside has seen', async () => {
    await using sandbox = createSandbox({ workers: 1, journalLimit: 0 })
    const called = park(sandbox)
    const logged = gate()
    const unseen = [1, 2].map((n) => sandbox.execute({ code: `await new Promise((r) => setTimeout(r, 400)); ${n}` }))
    const logger = sandbox.execute({ code: 'console.log("once"); await new Promise(() => {})', onLog: logged.tool })
    await Promise.all([called.entered, logged.entered])
    process.kill(firstPid(sandbox), 'SIGKILL')
    assert.deepEqual([(await called.outcome).failure.code, called.calls()], ['WORKER_LOST', 1])
    assert.deepEqual([(await logger).failure.code, (await logger).logs.length], ['WORKER_LOST', 1])
    assert.deepEqual(
      (await Promise.all(unseen)).map(({ result }) => result),
      [1, 2],
    )
  })

  /** Starts a run, and crashes its worker while it computes, so that it goes on as a suspect. */
  async function suspect(sandbox, rest, more = {}) {
    const logged = gate()
    const code = `console.log(); for (const end = Date.now() + 600; Date.now() < end; ); ${rest}`
    const outcome = sandbox.execute({ code, onLog: logged.tool, ...more })
    await logged.entered
    process.kill(firstPid(sandbox), 'SIGABRT')
    return { outcome }
  }

  it('places a queued run once a suspect has retained its handler', async () => {
    await using sandbox = createSandbox({ workers: 1, wallTimeout: 20_000 })
    const queued = []
    const queue = () => queued.push(sandbox.execute({ code: '"served"' }))
    const rest = 'await tools.queue(); return { fetch: () => new Response("kept") }'
    const { outcome } = await suspect(sandbox, rest, withTools({ queue }, { retainHandles: true }))
    const { executionId } = await outcome
    assert.equal((await queued[0]).result, 'served')
    const response = await sandbox.invoke({ executionId, request: new Request('http://localhost') })
    assert.equal(await response.text(), 'kept')
  })

  it('makes room for a run that a suspect starts', async () => {
    await using sandbox = createSandbox({ workers: 1, wallTimeout: 20_000 })
    const nest = async () => (await sandbox.execute({ code: '"nested"' })).result
    assert.equal((await (await suspect(sandbox, 'await tools.nest()', withTools({ nest }))).outcome).result, 'nested')
  })

  it('recovers the survivors of a kill together', async () => {
    await using sandbox = createSandbox({ workers: 1 })
    const parked = Array.from({ length: 20 }, () => park(sandbox))
    await Promise.all(parked.map(({ entered }) => entered))
    const pid = firstPid(sandbox)
    process.kill(pid, 'SIGKILL')
    await until(() => loads(sandbox)[0] === 20 && firstPid(sandbox) !== pid)
    assert.deepEqual(loads(sandbox), [20])
    for (const [index, { open }] of parked.entries()) open(index)
    for (const [index, { outcome, calls }] of parked.entries())
      assert.deepEqual([(await outcome).result, calls()], [index, 1])
  })

  it('gives up a run that crashes every worker it has to itself', async () => {
    await using sandbox = createSandbox({ workers: 1 })
    const logged = gate()
    const outcome = sandbox.execute({ code: 'console.log(); for (;;) {}', onLog: logged.tool })
    await logged.entered
    for (let killed: number, kills = 0; kills < 2; kills++) {
      await until(() => loads(sandbox)[0] === 1 && firstPid(sandbox) !== killed)
      killed = firstPid(sandbox)
      process.kill(killed, 'SIGABRT')
    }
    const { failure, error, logs } = await outcome
    assert.deepEqual([failure.code, logs.length], ['WORKER_LOST', 1])
    assert.match(error, /SIGABRT.*brought down every worker/)
  })

  it('blames a memory kill only on a run that was alone, and lets it kill its neighbours once', async () => {
    await using sandbox = createSandbox({ workers: 1 })
    const innocent = park(sandbox)
    await innocent.entered
    const homes = new Set()
    const watch = setInterval(() => homes.add(sandbox.stats().workers.find(({ runs }) => runs > 1)?.pid), 1)
    const guilty = await sandbox.execute({ code: "'x'.repeat(2e8).split('')" })
    clearInterval(watch)
    innocent.open('unharmed')
    assert.deepEqual([guilty.failure.code, (await innocent.outcome).result], ['MEMORY_LIMIT', 'unharmed'])
    assert.deepEqual([[...homes].filter(Boolean).length, innocent.calls()], [1, 1])
  })

  it('retries a run, where it can, whose neighbour ended just before a memory kill', async () => {
    // With these words on stderr, any death of the worker reads as one for memory.
    const nodePath = fakeNode('short-of-memory', `echo 'out of memory' >&2; exec ${process.execPath} "$@"`)
    async function ending(options) {
      await using sandbox = createSandbox({ workers: 1, nodePath, ...options })
      const [logged, stop] = [gate(), new AbortController()]
      const outcome = sandbox.execute({ code: 'console.log(); for (;;) {}', onLog: logged.tool, signal: stop.signal })
      await logged.entered
      await sandbox.execute({ code: '0' })
      const pid = firstPid(sandbox)
      process.kill(pid, 'SIGKILL')
      await until(() => sandbox.stats().workers.every((worker) => worker.pid !== pid))
      stop.abort()
      return (await outcome).failure.code
    }
    assert.deepEqual([await ending({}), await ending({ journalLimit: 0 })], ['ABORTED', 'MEMORY_LIMIT'])
  })

  it('replaces a worker whose memory is high without failing its runs', async () => {
    await using sandbox = createSandbox({ workers: 1, memoryLimit: 512 })
    const holder = park(sandbox, { code: 'const held = new Uint8Array(3e8).fill(1); await tools.wait(); held.length' })
    await holder.entered
    const pid = firstPid(sandbox)
    await until(async () => (await sandbox.execute({ code: '1' })).result === 1 && loads(sandbox).length === 2)
    holder.open()
    assert.equal((await holder.outcome).result, 3e8)
    await until(() => !isAlive(pid))
  })

  it('leaves no worker behind when it closes, even mid-spin', async () => {
    const sandbox = createSandbox()
    const spinning = gate()
    sandbox.execute({ code: 'console.log(); for (;;) {}', onLog: spinning.tool })
    await spinning.entered
    const pid = firstPid(sandbox)
    await sandbox.close()
    assert.equal(isAlive(pid), false)
  })
})
