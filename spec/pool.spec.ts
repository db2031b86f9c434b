import assert from 'node:assert/strict'
import { describe, it } from 'node:test'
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

  it('replaces a worker that stops answering while its run waits on a tool', async () => {
    await using sandbox = createSandbox()
    const { entered, outcome } = park(sandbox)
    await entered
    const pid = firstPid(sandbox)
    process.kill(pid, 'SIGSTOP')
    const { failure, error } = await outcome
    assert.deepEqual([failure.code, isAlive(pid)], ['WORKER_LOST', false])
    assert.match(error, /stopped answering/)
    assert.equal((await sandbox.execute({ code: '1' })).result, 1)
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
    assert.equal(sandbox.stats().queued, 0)
  })

  it("counts a worker's start against neither the queue nor the clock", async () => {
    const nodePath = fakeNode('slow', `sleep 1.5; exec ${process.execPath} "$@"`)
    await using sandbox = createSandbox({ nodePath, queueLimit: 0, timeout: 700 })
    assert.deepEqual(await sandbox.execute({ code: '1' }), { result: 1, logs: [] })
  })

  it('retries, alone, only the runs that nothing outside has seen', async () => {
    await using sandbox = createSandbox({ workers: 1 })
    const called = park(sandbox)
    const logged = gate()
    const sleep = 'await new Promise((r) => setTimeout(r, 400));'
    const options = withTools({ loads: () => loads(sandbox) })
    const unseen = [1, 2].map(() => sandbox.execute({ code: `${sleep} await tools.loads()`, ...options }))
    const logger = sandbox.execute({ code: 'console.log("once"); await new Promise(() => {})', onLog: logged.tool })
    await Promise.all([called.entered, logged.entered])
    process.kill(firstPid(sandbox), 'SIGKILL')
    assert.deepEqual([(await called.outcome).failure.code, called.calls()], ['WORKER_LOST', 1])
    assert.deepEqual([(await logger).failure.code, (await logger).logs.length], ['WORKER_LOST', 1])
    assert.deepEqual(
      (await Promise.all(unseen)).map(({ result }) => result),
      [[1], [1]],
    )
  })

  it('makes room for a retry behind a retained handler, and for a run that a retry starts', async () => {
    await using sandbox = createSandbox({ workers: 1, timeout: 10_000, wallTimeout: 30_000 })
    await sandbox.ready()
    const sleep = 'await new Promise((r) => setTimeout(r, 100));'
    const nest = async () => (await sandbox.execute({ code: '"nested"' })).result
    const retaining = sandbox.execute({ code: `${sleep} return { fetch() {} }`, retainHandles: true })
    const nesting = sandbox.execute({ code: `${sleep} await tools.nest()`, ...withTools({ nest }) })
    process.kill(firstPid(sandbox), 'SIGKILL')
    await until(() => loads(sandbox).length === 2)
    await sandbox.closeHandles((await retaining).executionId)
    assert.equal((await nesting).result, 'nested')
  })

  it('places a queued run once a retried one has retained its handler', async () => {
    await using sandbox = createSandbox({ workers: 1, wallTimeout: 10_000 })
    await sandbox.ready()
    const held = gate()
    const code = 'await new Promise((r) => setTimeout(r, 50)); await tools.wait(); return { fetch() {} }'
    const retaining = sandbox.execute({ code, retainHandles: true, ...withTools({ wait: held.tool }) })
    process.kill(firstPid(sandbox), 'SIGKILL')
    await held.entered
    const queued = sandbox.execute({ code: '"served"' })
    held.open()
    assert.ok((await retaining).executionId)
    assert.equal((await queued).result, 'served')
  })

  it('retries once and no more', async () => {
    await using sandbox = createSandbox({ workers: 1 })
    const outcome = sandbox.execute({ code: 'await new Promise(() => {})' })
    for (let killed: number, kills = 0; kills < 2; kills++) {
      await until(() => loads(sandbox)[0] === 1 && firstPid(sandbox) !== killed)
      killed = firstPid(sandbox)
      process.kill(killed, 'SIGKILL')
    }
    assert.equal((await outcome).failure.code, 'WORKER_LOST')
  })

  it('blames a memory kill only on a run that was alone', async () => {
    await using sandbox = createSandbox({ workers: 1 })
    const innocent = park(sandbox)
    await innocent.entered
    const guilty = await sandbox.execute({ code: "'x'.repeat(2e8).split('')" })
    assert.deepEqual([guilty.failure.code, (await innocent.outcome).failure.code], ['MEMORY_LIMIT', 'WORKER_LOST'])
  })

  it('recycles a swollen worker without failing its runs', async () => {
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
