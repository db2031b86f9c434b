// To hunt for faults: PROPERTY_SEED=7 PROPERTY_RUNS=40 node --test spec/recovery-property.spec.ts
import assert from 'node:assert/strict'
import { describe, it } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import * as fc from 'fast-check'
import { busyPids, killWorkers } from './kills.ts'
import { until, useSandbox, withTools } from './support.ts'

const seed = Number(process.env.PROPERTY_SEED ?? 1)
const numRuns = Number(process.env.PROPERTY_RUNS ?? 3)
/** Programs that run at once, and so share each kill. */
const BATCH = 20

const modules = {
  plain: "note('plain'); export default Math.random()",
  calling: "import drawn from 'plain'; note('calling'); export default [drawn, await call(1)]",
  sleeping: 'await sleep(2); export default Date.now()',
  common: { cjs: "note('common'); exports.drawn = Math.random()" },
  mixed: "import 'sleeping'; import { drawn } from 'common'; import 'plain'; export default drawn",
  nested: "export default (await import('calling')).default",
  throwing: "import 'plain'; throw new Error('thrown ' + Math.random())",
  unlinked: "import 'common'; import { absent } from 'plain'",
}

/**
 * Imported first by every program, which notes all that happens to it. Each call and line is numbered, and carries the
 * notes that are new since the last.
 */
const helpers = `
  const notes = [], answers = [], pending = new Set()
  let shown = 0, outputs = 0
  const news = () => JSON.stringify([outputs++, notes.slice(shown, (shown = notes.length))])
  Object.assign(globalThis, {
    note: (value) => (notes.push(value ?? null), value),
    step(value) {
      const noted = Promise.resolve(value).then(note).finally(() => pending.delete(noted))
      pending.add(noted)
      return noted
    },
    async call(ms, number = outputs) {
      const answer = await tools.call(news(), ms)
      answers.push([number, answer])
      return answer
    },
    log: () => console.log(news()),
    sleep: (ms) => new Promise((resolve) => setTimeout(resolve, ms, 'slept ' + ms)),
    interval: (times) => new Promise((resolve) => {
      const id = setInterval(() => note(--times) || resolve(clearInterval(id)), 2)
    }),
    spin() { let turns = 0; for (const end = Date.now() + 1; Date.now() < end; ) turns++; return turns },
    async finish() {
      // Racers that lost are still going.
      while (pending.size > 0) await Promise.all(pending)
      await call(0)
      await tools.killsOver()
      return JSON.stringify({ notes, answers, outputs })
    },
  })`

const delay = fc.nat(12)
const leaf = fc.oneof(
  { weight: 4, arbitrary: delay.map((ms) => `call(${ms})`) },
  { weight: 2, arbitrary: delay.map((ms) => `sleep(${ms})`) },
  {
    weight: 2,
    arbitrary: fc
      .constantFrom(...Object.keys(modules), 'absent')
      .map((name) => `import('${name}').then((exports) => exports.default, (error) => error.message)`),
  },
  {
    weight: 6,
    arbitrary: fc.constantFrom(
      'log()',
      'interval(3)',
      'spin()',
      'Date.now()',
      'new Date().getTime()',
      'performance.now()',
      'Math.random()',
      'crypto.randomUUID()',
      'Math.random() < 0.5 ? call(0) : sleep(1)',
      'Date.now() % 2 ? log() : call(1)',
      "crypto.subtle.digest('SHA-1', crypto.getRandomValues(new Uint8Array(9))).then((hash) => new Uint8Array(hash)[0])",
      "crypto.subtle.generateKey({ name: 'AES-GCM', length: 128 }, true, ['encrypt']).then((key) => crypto.subtle.exportKey('jwk', key)).then(({ k }) => k)",
      "new Promise((resolve) => AbortSignal.timeout(3).addEventListener('abort', ({ timeStamp }) => resolve(timeStamp)))",
    ),
  },
)

const { step } = fc.letrec((tie) => {
  const some = fc.array(tie('step'), { minLength: 2, maxLength: 4 })
  const combined = fc.oneof(
    some.map((steps) => `Promise.race([${steps}])`),
    some.map((steps) => `Promise.all([${steps}])`),
    some.map((steps) => `(async () => { ${steps.map((each) => `await ${each}`).join('; ')} })()`),
  )
  return { step: fc.oneof({ maxDepth: 2 }, leaf, combined).map((source) => `step(${source})`) }
})

const program = fc
  .tuple(fc.subarray(['calling', 'mixed', 'common']), fc.array(step, { minLength: 3, maxLength: 8 }))
  .map(([imports, steps]) =>
    [
      ...['helpers', ...imports].map((name) => `import '${name}'`),
      ...steps.map((each) => `await ${each}`),
      'return await finish()',
    ].join('\n'),
  )

/** Once this many more calls and lines have been heard; or this many ms after the runs have a new worker, mid-replay. */
const kill = fc.record({ outputs: fc.integer({ min: 1, max: 50 }), again: fc.option(fc.nat(60), { freq: 3 }) })

const byNumber = ([a], [b]) => a - b

describe('Generated programs whose worker is killed at generated points', () => {
  const { sandbox } = useSandbox({ workers: 1, wallTimeout: 60_000, modules: { ...modules, helpers } })

  async function runAndCheck(code, onOutput, killsOver) {
    const heard = { calls: [], answers: [], approved: [], observed: [], lines: [], settled: 0 }
    function call(news, ms) {
      const answer = Math.random()
      heard.calls.push(news)
      heard.answers.push([JSON.parse(news)[0], answer])
      onOutput()
      return sleep(ms, answer)
    }
    const { result, error, logs } = await sandbox.execute({
      code,
      ...withTools({ call, killsOver }),
      approve: ({ tool, args }) => tool !== 'call' || heard.approved.push(args[0]) > 0,
      onToolCall: ({ tool, args }) => tool === 'call' && heard.observed.push(args[0]),
      onLog: ({ text }) => heard.lines.push(text) && onOutput(),
      onExecutionSettled: () => heard.settled++,
    })
    assert.equal(error, undefined, `${error}\n${code}`)
    const { notes, answers, outputs } = JSON.parse(result)
    const shown = [...heard.calls, ...heard.lines].map((text) => JSON.parse(text)).sort(byNumber)
    assert.deepEqual(
      {
        numbers: shown.map(([number]) => number),
        notes: shown.flatMap(([, news]) => news),
        answers: heard.answers.sort(byNumber),
        approved: heard.approved,
        observed: heard.observed.sort(),
        lines: heard.lines,
        settled: heard.settled,
      },
      {
        numbers: Array.from({ length: outputs }, (_, number) => number),
        notes,
        answers: answers.sort(byNumber),
        approved: heard.calls,
        observed: heard.calls.toSorted(),
        lines: logs.map(({ text }) => text),
        settled: 1,
      },
    )
  }

  it('return what their tools saw, with each call, line and observer once', async () => {
    const cases = [
      fc.array(program, { minLength: BATCH, maxLength: BATCH }),
      fc.array(kill, { minLength: 1, maxLength: 2 }),
    ]
    const property = fc.asyncProperty(...cases, async (programs, kills) => {
      let outputs = 0
      let finished = 0
      async function killAll() {
        for (const { outputs: more, again } of kills) {
          const goal = outputs + more
          await until(() => outputs >= goal || finished > BATCH / 2)
          await killWorkers(sandbox)
          if (again === null) continue
          await until(() => busyPids(sandbox).length > 0)
          await sleep(again)
          await killWorkers(sandbox)
        }
      }
      const killing = killAll()
      function killsOver() {
        finished++
        return killing
      }
      await Promise.all([killing, ...programs.map((code) => runAndCheck(code, () => outputs++, killsOver))])
    })
    // Timing decides what a case does, so shrinking it would prove nothing.
    await fc.assert(property, { seed, numRuns, endOnFailure: true })
  })
})
