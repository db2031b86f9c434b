import assert from 'node:assert/strict'
import { describe, it } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { createSandbox } from '../src/index.ts'
import { useCrashes } from './kills.ts'
import { fakeNode, gate, until, withTools } from './support.ts'

/** Computes for that many ms. The clock is read seldom, so that doing it again takes about as long. */
const work = (ms) =>
  `for (let sum = 0, end = Date.now() + ${ms}; Date.now() < end; ) for (let i = 0; i < 1e5; i++) sum += Math.sqrt(i);`

function assertLost({ failure, error }, cause) {
  assert.equal(failure?.code, 'WORKER_LOST')
  assert.match(error, cause)
}

describe('Where recovery stops', { concurrency: 2 }, () => {
  describe('A replay that goes another way', { concurrency: true }, () => {
    // No journal holds the locale, so every worker but the first is given another.
    const script = `[ -e "$0.used" ] && export LC_ALL=de_DE; : > "$0.used"; exec ${process.execPath} "$@"`
    const { run } = useCrashes({ nodePath: fakeNode('emigrant', script) })
    const program = (again) => `const again = (0.5).toLocaleString() === '0,5'
      await tools.see('first')
      if (again) { ${again} }
      await tools.see(new Uint8Array([1])); await tools.crash(); await tools.see('late'); console.log('late')`

    for (const [what, again, cause] of [
      ['calls with other arguments', "await tools.see('other')", /made a different call/],
      ['calls with other bytes', 'await tools.see(new Uint8Array([2]))', /made a different call/],
      ['calls another tool', "console.log('other'); await tools.other(new Uint8Array([1]))", /made a different call/],
      ['fetches in place of a call', "await fetch('https://example.test')", /made a different call/],
      ['returns early', 'return 1', /returned before it had repeated its calls/],
      ['throws early', "throw new Error('odd')", /failed \(odd\) before it had repeated its calls/],
      ['waits for nothing', 'await new Promise(() => {})', /did not repeat all of its calls/],
      ['never catches up', 'for (;;) {}', /did not catch up within 7003 ms/],
    ]) {
      it(`fails before any new effect if it ${what}`, async () => {
        let effects = 0
        const other = () => new Response(String(++effects))
        const outcome = await run(program(again), { tools: { other }, outbound: other, timeout: 1000 })
        assertLost(outcome, cause)
        assert.deepEqual([outcome.seen, outcome.logs, effects], [['first', new Uint8Array([1])], [], 0])
      })
    }
  })

  describe('A run with no journal', { concurrency: true }, () => {
    const { run, succeed } = useCrashes()
    const tools = { text: (length) => 'x'.repeat(length) }
    const small = { tools, journalLimit: 10_000 }

    for (const [what, code, options, cause] of [
      ['an answer passed its limit', 'await tools.text(10_000)', small, /passed its journalLimit of 10000 bytes/],
      ['its calls did', 'for (let i = 0; i < 99; i++) await tools.text(0)', small, /journalLimit of 10000/],
      ['its lines did', "console.log('x'.repeat(10_000))", small, /journalLimit of 10000/],
      ['its limit is 0', '', { journalLimit: 0 }, /its journalLimit is 0/],
      [
        'it generated a key too large to trace',
        "await crypto.subtle.generateKey({ name: 'HMAC', hash: 'SHA-1', length: 2 ** 21 }, false, ['sign'])",
        {},
        /no journal can hold/,
      ],
    ]) {
      it(`goes on, and is lost with its worker, when ${what}`, async () => {
        assert.equal((await succeed(`${code}; await tools.see(1); return 2`, options)).result, 2)
        const outcome = await run(`${code}; await tools.see(1); await tools.crash(); await tools.see(2)`, options)
        assertLost(outcome, cause)
        assert.deepEqual(outcome.seen, [1])
      })
    }

    it('is not one that stayed just within its limit', async () => {
      const code = 'const text = await tools.text(9000); await tools.crash(); return text.length'
      assert.equal((await succeed(code, small)).result, 9000)
    })
  })

  describe("A sandbox's journals", () => {
    const { run } = useCrashes({ journalLimit: 100_000 })
    const tools = { text: (length) => 'x'.repeat(length) }
    const hold = (length) =>
      run(`const text = await tools.text(${length}); await tools.crash(); return text.length`, { tools })

    it('hold four times its journalLimit, lose the largest first, and free the room as their runs end', async () => {
      const outcomes = await Promise.all([85_000, 85_000, 95_000, 85_000, 85_000].map(hold))
      assert.deepEqual(
        outcomes.map(({ result }) => result),
        [85_000, 85_000, undefined, 85_000, 85_000],
      )
      assertLost(outcomes[2], /journals together passed 4 times its journalLimit of 100000 bytes/)
      for (const { result } of await Promise.all(Array(4).fill(95_000).map(hold))) assert.equal(result, 95_000)
    })
  })

  describe('The run clock of a recovered run', { concurrency: true }, () => {
    const { run, succeed } = useCrashes({ timeout: 1500 })

    it('is not charged for catching up', async () => {
      const code = `${work(800)} await tools.crash(); await tools.crash(); return 1`
      assert.equal((await succeed(code)).result, 1)
    })

    it('keeps the time that was spent', async () => {
      const nap = 'await new Promise((resolve) => setTimeout(resolve, 800));'
      const { failure, seen } = await run(`${nap} await tools.crash(); await tools.see(1); ${nap} await tools.see(2)`)
      assert.deepEqual([failure?.code, seen], ['TIMEOUT', [1]])
    })
  })

  describe('A run that crashes workers, and rests in between', () => {
    it('takes its neighbours with it at most twice', async () => {
      await using sandbox = createSandbox({ workers: 1 })
      const loads = () => sandbox.stats().workers.map(({ runs }) => runs)
      const { tool, open } = gate()
      let waits = 0
      const wait = () => ++waits && tool()
      const neighbours = [1, 2, 3].map(() => sandbox.execute({ code: 'await tools.wait()', ...withTools({ wait }) }))
      await until(() => waits === 3)

      const neighboursKilled = []
      async function rest() {
        await until(() => loads().reduce((sum, runs) => sum + runs, 0) === 4)
        // Long enough for every run to park, and for a mere suspect to be let back among the others.
        await sleep(200)
      }
      function crash() {
        const { pid, runs } = sandbox.stats().workers.find(({ runs }) => runs === 1 || runs === 4)
        neighboursKilled.push(runs - 1)
        process.kill(pid, 'SIGABRT')
      }
      const { error } = await sandbox.execute({
        code: `for (let round = 0; round < 3; round++) { await tools.rest(); tools.crash(); ${work(300)} }`,
        ...withTools({ rest, crash }),
      })
      open('unharmed')
      assert.equal(error, undefined)
      assert.deepEqual([neighboursKilled[0], neighboursKilled[2]], [3, 0])
      for (const { result } of await Promise.all(neighbours)) assert.equal(result, 'unharmed')
      assert.equal(waits, 3)
    })
  })
})
