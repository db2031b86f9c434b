import assert from 'node:assert/strict'
import { availableParallelism } from 'node:os'
import { describe, it } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { useCrashes } from './kills.ts'
import { inBothModes, useSandbox, withTools } from './support.ts'
import { deciding, openBank } from './suspending.ts'

const MB = 2 ** 20
/** A fixed amount of work, since time passes for a spin that has no core too. */
const WORK = 'let sum = 0; for (let i = 0; i < 3e7; i++) sum += Math.sqrt(i);'

async function settled(start) {
  let event = {}
  const outcome = await start({ onExecutionSettled: (given) => (event = given) })
  return { ...event, ...event.usage, outcome }
}

inBothModes('Usage', ({ sandbox, run }) => {
  const usageOf = (code, more) => settled((observer) => run(code, { ...observer, ...more }))

  it('tells computing from waiting', async () => {
    const busy = await usageOf(WORK)
    const idle = await usageOf(
      'await new Promise((done) => setTimeout(done, 100)); await tools.wait()',
      withTools({ wait: () => sleep(100) }),
    )
    assert.ok(busy.cpuMs > 3 * idle.cpuMs && idle.cpuMs > 0, `${busy.cpuMs} against ${idle.cpuMs}`)
    assert.deepEqual(Object.keys(busy.usage).sort(), [
      'calls',
      'cpuMs',
      'fetches',
      'heapBytes',
      'queuedMs',
      'recoveries',
    ])
    assert.equal('code' in busy, false)
  })

  it('counts the computing of a run that is stopped, and gives its code', async () => {
    const controller = new AbortController()
    const onLog = () => setTimeout(() => controller.abort(), 500)
    const aborted = await usageOf('console.log(); for (;;);', { signal: controller.signal, onLog })
    const late = await usageOf('for (;;);', { timeout: 400 })
    assert.deepEqual([aborted.code, late.code], ['ABORTED', 'TIMEOUT'])
    assert.ok(aborted.cpuMs > 15 && late.cpuMs > 15, `${aborted.cpuMs} and ${late.cpuMs}`)
  })

  it('reads the heap, however the program ends', async () => {
    const hold = 'globalThis.kept = [new Uint8Array(10 * 2 ** 20), new Array(2 ** 20).fill(0.5)];'
    assert.ok((await usageOf('1')).heapBytes < 5 * MB)
    const endings = [[''], ['throw 1'], ['1', { session: 'heap' }], ['return { fetch() {} }', { retainHandles: true }]]
    for (const [ending, more] of endings) assert.ok((await usageOf(hold + ending, more)).heapBytes > 18 * MB, ending)
    const hog = await usageOf('const all = []; for (;;) all.push(new Array(1e5).fill(0.5))', { memoryLimit: 16 })
    assert.deepEqual([hog.code, hog.heapBytes], ['MEMORY_LIMIT', 16 * MB])
  })

  it('counts calls and fetches once, over a run and its resume', async () => {
    const grant = { ...openBank().grant, outbound: () => new Response() }
    const first = await usageOf(
      `await bank.note(1); await fetch('http://a.test/'); await bank.pay(2); await bank.note(3)`,
      grant,
    )
    const second = await settled((observer) => sandbox.resume({ ...deciding(first.outcome), ...grant, ...observer }))
    assert.deepEqual([first.code, first.calls, first.fetches], ['SUSPENDED', 2, 1])
    assert.deepEqual([second.code, second.calls, second.fetches], [undefined, 1, 0])
    assert.ok(first.cpuMs > 0)
  })

  it("charges a session's program for its own work, and counts its wait in line", async () => {
    const [busy, next] = await Promise.all([usageOf(WORK, { session: 'line' }), usageOf('1', { session: 'line' })])
    assert.ok(next.cpuMs < busy.cpuMs / 3)
    assert.ok(next.queuedMs > busy.cpuMs && next.queuedMs <= next.durationMs)
  })

  it('is nothing for a request that is refused', async () => {
    const { code, usage } = await usageOf('1', { timeout: -1 })
    assert.deepEqual([code, ...new Set(Object.values(usage))], ['INVALID_REQUEST', 0])
  })
})

describe('The usage of more busy runs than there are cores', () => {
  const { run } = useSandbox({ isolation: 'inline' })

  it('adds up to no more than their process used, and to a good part of it', async () => {
    await run('1')
    const before = process.cpuUsage()
    const length = Math.min(3 * availableParallelism(), 24)
    const all = await Promise.all(Array.from({ length }, () => settled((observer) => run(WORK, observer))))
    const { user, system } = process.cpuUsage(before)
    const share = all.reduce((sum, { cpuMs }) => sum + cpuMs, 0) / ((user + system) / 1000)
    assert.ok(share > 0.3 && share < 1.1, String(share))
  })
})

describe('The usage of a recovered run', () => {
  const { succeed } = useCrashes()

  it('counts the recovery, and no call twice', async () => {
    const { recoveries, calls } = await settled((observer) =>
      succeed('await tools.see(1); await tools.crash(); await tools.see(2)', observer),
    )
    assert.deepEqual({ recoveries, calls }, { recoveries: 1, calls: 3 })
  })
})
