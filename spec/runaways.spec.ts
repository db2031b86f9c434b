import assert from 'node:assert/strict'
import { existsSync, readFileSync } from 'node:fs'
import { describe, it } from 'node:test'
import { createSandbox } from '../src/index.ts'
// Model-written programs that will not stop or fit.
import runaways from './cases/runaways.json' with { type: 'json' }
import { gate, isAlive, until, useSandbox, withTools } from './support.ts'

const NATIVE_SPIN = 'Array.prototype.indexOf.call({ length: 2 ** 53 - 1 }, 1)'
const onLinux = { skip: !existsSync('/proc/self/status') && 'reads /proc' }

/** Those that end by themselves, and how. Every other one must meet a bound. */
const ORDINARY = {
  THROWN: /string-doubling$|typed-array-(1gb|loop)|buffer|wasm|deep-recursion|atomics|eval-as/,
  success: /fill-3e7|flatten|sparse-array-join|deep-json/,
}

function peakMb(pid) {
  try {
    return Number(/VmHWM:\s+(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1]) / 1024
  } catch {
    return 0
  }
}

describe('A runaway program', () => {
  const bounds = { timeout: 250, grace: 500 }
  const { sandbox, run, result } = useSandbox({ runsPerWorker: 1 })

  for (const { name, code } of runaways) {
    it(`is answered in time, with its logs and a true code: ${name}`, async () => {
      let late = false
      let timer: NodeJS.Timeout
      const onLog = () => {
        timer = setTimeout(() => (late = true), bounds.timeout + bounds.grace + 250)
      }
      const { failure, logs } = await run(`console.log('in'); await (${code})()`, { ...bounds, onLog })
      clearTimeout(timer)
      const ordinary = Object.keys(ORDINARY).filter((outcome) => ORDINARY[outcome].test(name))
      const allowed = [...ordinary, 'TIMEOUT', ...(ordinary.includes('THROWN') ? [] : ['MEMORY_LIMIT'])]
      assert.ok(allowed.includes(failure?.code ?? 'success'), `ended as ${failure?.code}`)
      // This one is also told why.
      if (name === 'never-settles') logs.splice(1)
      assert.deepEqual([late, logs], [false, [{ level: 'log', text: 'in' }]])
      assert.equal(await result('1'), 1)
    })
  }

  for (const name of ['json-stringify-wide', 'rejection-flood-large', 'string-split']) {
    it(`is ended for memory, below 768 MB, given the time: ${name}`, onLinux, async () => {
      let peak = 0
      const watch = setInterval(() => {
        peak = Math.max(peak, ...sandbox.stats().workers.map(({ pid }) => peakMb(pid)))
      }, 2)
      const { failure } = await run(runaways.find((each) => each.name === name).code)
      clearInterval(watch)
      assert.equal(failure.code, 'MEMORY_LIMIT')
      assert.ok(peak > 0 && peak < 768, `peaked at ${peak} MB`)
    })
  }

  it("cannot spend its parked neighbours' memory", onLinux, async () => {
    await using shared = createSandbox({ workers: 1 })
    const { tool, open } = gate()
    let waits = 0
    const options = withTools({ wait: () => ++waits && tool() })
    const neighbours = Array.from({ length: 40 }, () => shared.execute({ code: 'await tools.wait()', ...options }))
    await until(() => waits === 40)
    let peak = 0
    const watch = setInterval(() => {
      for (const { pid } of shared.stats().workers) {
        peak = Math.max(peak, peakMb(pid))
        if (peakMb(pid) > 1500) process.kill(pid, 'SIGKILL')
      }
    }, 2)
    const { failure } = await shared.execute({ code: runaways.find(({ name }) => name === 'json-stringify-wide').code })
    clearInterval(watch)
    open('unharmed')
    const results = (await Promise.all(neighbours)).map(({ result }) => result)
    assert.deepEqual([failure?.code, results, waits], ['MEMORY_LIMIT', Array(40).fill('unharmed'), 40])
    assert.ok(peak > 0 && peak < 1000, `peaked at ${peak} MB`)
  })

  it('loses no line to a crash, however many were on their way', async () => {
    const code = `for (let i = 0; i < 9; i++) console.log('x'.repeat(100_000)); 'x'.repeat(2e8).split('')`
    let stalled = false
    const onLog = () => {
      if (!stalled) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 300)
      stalled = true
    }
    assert.equal((await run(code, { onLog })).logs.length, 9)
  })
})

describe('A stuck worker', () => {
  it('is killed even when the program answered first, and no other worker is touched', async () => {
    await using sandbox = createSandbox()
    const wait = gate()
    const neighbour = sandbox.execute({ code: 'await tools.wait()', ...withTools({ wait: wait.tool }) })
    await wait.entered
    const [{ pid: spared }] = sandbox.stats().workers
    let doomed: number
    const onLog = () => {
      doomed = sandbox.stats().workers.find(({ pid }) => pid !== spared).pid
    }
    assert.equal(
      (await sandbox.execute({ code: `console.log(); __resultJson = '{"result":1}'; ${NATIVE_SPIN}`, onLog })).result,
      1,
    )
    await until(() => !isAlive(doomed))
    wait.open('unharmed')
    assert.equal((await neighbour).result, 'unharmed')
  })

  for (const leftover of [NATIVE_SPIN, "'x'.repeat(2e8).split('')"]) {
    it(`does not take the next run down with what a successful one left: ${leftover}`, async () => {
      await using sandbox = createSandbox({ workers: 1, runsPerWorker: 1 })
      await sandbox.ready()
      const [{ pid }] = sandbox.stats().workers
      assert.equal((await sandbox.execute({ code: `__resultJson = '{"result":1}'; ${leftover}` })).result, 1)
      const where = () => sandbox.stats().workers.find(({ runs }) => runs > 0).pid
      const { result, error } = await sandbox.execute({ code: 'await tools.where()', ...withTools({ where }) })
      assert.deepEqual([error, result === pid], [undefined, false])
    })
  }

  it('that recovers is put back to work when no other can start', async () => {
    await using sandbox = createSandbox({ workers: 1, wallTimeout: 20_000 })
    const slow = `const key = await crypto.subtle.importKey('raw', new Uint8Array(1), 'PBKDF2', false, ['deriveBits'])
      crypto.subtle.deriveBits({ name: 'PBKDF2', hash: 'SHA-256', salt: new Uint8Array(1), iterations: 3e6 }, key, 8)
      await new Promise((r) => setTimeout(r, 20)); for (;;) {}`
    for (let round = 0; round < 2; round++) {
      assert.ok((await sandbox.execute({ code: 'export default { fetch() {} }', retainHandles: true })).executionId)
      assert.equal((await sandbox.execute({ code: slow, timeout: 150 })).failure.code, 'TIMEOUT')
    }
    assert.equal((await sandbox.execute({ code: '1' })).result, 1)
  })

  async function withStuckNeighbour(sandbox) {
    const wait = gate()
    const sibling = sandbox.execute({ code: 'await tools.wait()', ...withTools({ wait: wait.tool }) })
    await wait.entered
    const [{ pid }] = sandbox.stats().workers
    assert.equal((await sandbox.execute({ code: NATIVE_SPIN, timeout: 100 })).failure.code, 'TIMEOUT')
    return { pid, sibling, open: wait.open }
  }

  it('takes no new runs, and is killed when its other runs finish', async () => {
    await using sandbox = createSandbox({ workers: 1 })
    const { pid, sibling, open } = await withStuckNeighbour(sandbox)
    const placement = () => sandbox.stats().workers.map((worker) => [worker.pid === pid, worker.runs])
    const { result } = await sandbox.execute({ code: 'await tools.placement()', ...withTools({ placement }) })
    assert.deepEqual(result, [
      [true, 1],
      [false, 1],
    ])
    open('finished')
    assert.equal((await sibling).result, 'finished')
    await until(() => !isAlive(pid))
  })

  it('is killed all the same if they do not, and they go on elsewhere', async () => {
    await using sandbox = createSandbox({ workers: 1 })
    const { pid, sibling, open } = await withStuckNeighbour(sandbox)
    await until(() => !isAlive(pid))
    open('moved')
    assert.equal((await sibling).result, 'moved')
  })
})

describe('A flood', () => {
  const { result, failure } = useSandbox({ workers: 1 })

  for (const approve of [undefined, () => true]) {
    it(`of calls lets the caller's event loop turn, ${approve ? 'with' : 'without'} approval`, async () => {
      let turned = true
      let longest = 0
      let streak = 0
      const busy = () => {
        streak = turned ? 1 : streak + 1
        longest = Math.max(longest, streak)
        if (turned) setImmediate(() => (turned = true))
        turned = false
        Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 4)
      }
      await result(
        'await Promise.all(Array.from({ length: 128 }, () => tools.busy()))',
        withTools({ busy }, { approve }),
      )
      assert.ok(longest <= 8, `${longest} calls were served in one turn`)
    })
  }

  it("of inline calls lets the caller's event loop turn, though the tool works after an await", async () => {
    await using inline = createSandbox({ isolation: 'inline' })
    let longest = 0
    let streak = 0
    const busy = async () => {
      await undefined
      if (streak === 0) setImmediate(() => (streak = 0))
      longest = Math.max(longest, ++streak)
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 4)
    }
    const request = withTools({ busy }, { code: 'for (let i = 0; i < 40; i++) await tools.busy(); return 1' })
    const outcomes = await Promise.all([1, 2, 3].map(() => inline.execute(request)))
    assert.deepEqual(outcomes, Array(3).fill({ result: 1, logs: [] }))
    // A slice holds three, and each run may add one on either side of it.
    assert.ok(longest <= 9, `${longest} calls were served in one turn`)
  })

  it('of large answers is encoded only as fast as the program takes them', async () => {
    let encoded = 0
    const big = () => ({ toJSON: () => `${'x'.repeat(4e6)}${encoded++ % 10}` })
    const spinning = await failure(
      'for (let i = 0; i < 64; i++) tools.big(); for (;;) {}',
      withTools({ big }, { timeout: 300 }),
    )
    assert.deepEqual([spinning.code, encoded], ['TIMEOUT', 3])
    const code = '(await Promise.all(Array.from({ length: 64 }, async () => (await tools.big()).length))).length'
    assert.equal(await result(code, withTools({ big }, { memoryLimit: 32 })), 64)
  })

  it("of host services from several runs leaves the worker's own clocks running", async () => {
    const host = "Array.from({ length: 4000 }, (_, i) => String.fromCharCode(0x4e00 + i * 5)).join('')"
    const code = `const host = ${host}; for (;;) URL.canParse('http://' + host)`
    // With so much grace, only the worker can end them.
    const floods = [1, 2, 3].map(() => failure(code, { timeout: 600, grace: 60_000 }))
    assert.equal(await result('await new Promise((r) => setTimeout(r, 200, 1))'), 1)
    assert.deepEqual(
      (await Promise.all(floods)).map(({ code }) => code),
      Array(3).fill('TIMEOUT'),
    )
  })

  for (const [what, code] of Object.entries({
    logs: 'for (;;) console.log("x")',
    timers: 'for (;;) setInterval(() => {})',
    'timers that fire':
      'const spawn = () => { setTimeout(spawn); setTimeout(spawn) }; spawn(); await new Promise(() => {})',
    'timers set and cleared': 'for (let delay = 2e9; ; ) clearTimeout(setTimeout(() => {}, delay--))',
    imports: 'for (;;) await import("missing").catch(() => {})',
  })) {
    it(`of ${what} ends, and the run beside it is served`, async () => {
      const flood = failure(code, { timeout: 400 })
      assert.equal(await result('await new Promise((r) => setTimeout(r, 50, 1))'), 1)
      assert.match((await flood).code, /TIMEOUT|MEMORY_LIMIT/)
    })
  }
})
