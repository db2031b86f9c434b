// To hunt for faults: PROPERTY_SEED=7 PROPERTY_RUNS=40 node --test spec/session-property.spec.ts
import assert from 'node:assert/strict'
import { describe, it } from 'node:test'
import * as fc from 'fast-check'
import { sessionOn } from './in-session.ts'
import { killWorkers } from './kills.ts'
import { useSandbox, withTools } from './support.ts'

const seed = Number(process.env.PROPERTY_SEED ?? 1)
const numRuns = Number(process.env.PROPERTY_RUNS ?? 2)
/** Sessions that run at once, and so share each kill. */
const BATCH = 20

const modules = {
  counter: 'export let count = 0; export const up = (by) => (count += by)',
  common: { cjs: 'let total = 0; module.exports = (by) => (total += by)' },
}

/** Each declares the name `v`, given two earlier values, and says how to read a number from it. */
const STATEMENTS = [
  (v, a, b) => [`const ${v} = ${a} + ${b}`, v],
  (v, a, b) => [`let ${v} = ${a}, ${v}b\n${v}b = ${v} -= ${b}`, `${v}b`],
  (v, a) => [`for (var ${v} = 0; ${v} < ${a} % 5; ) ${v}++`, v],
  (v, a, b) => [`const { x: ${v}, y: ${v}b = ${b}, ...${v}c } = { x: ${a}, z: 1 }`, `(${v} + ${v}b + ${v}c.z)`],
  (v, a) => [`let [, [${v}]]: any = [0, [await tools.count(${a})]]`, v],
  (v, a) => [`function ${v}(by = 1) { return (shared += by) + ${a} }`, `${v}()`],
  (v, a) => [`const ${v} = ((own) => () => own++)(${a})`, `(${v}() + ${v}.name.length)`],
  (v, a) => [`class ${v} { static #n = ${a}; static next() { return ++${v}.#n } }`, `${v}.next()`],
  (v, a) => [`const ${v} = new Map([['k', { shared, a: ${a} }]])`, `(${v}.get('k').shared + ${v}.get('k').a++)`],
  (v, a) => [`const ${v} = (function* () { for (let n = ${a}; ; ) yield n++ })()`, `${v}.next().value`],
  (v, a) => [`enum ${v} { A = 2, B }\nshared += ${a} % 3`, `${v}.B`],
  (v, a) => [`import { count as ${v}, up as ${v}b } from 'counter'\n${v}b(${a})`, v],
  (v, a) => [`const ${v} = require('common')`, `${v}(${a})`],
  (v, a, b) => [`const ${v} = await Promise.all([tools.count(${a}), sleep(${b})])`, `(${v}[0] + ${v}[1])`],
  (v, a) => [`let ${v} = 0; try { const shared = ${a}; ${v} = shared; null.x } catch { ${v}++ }`, v],
  (v, a) => [`const ${v} = Math.random()\nawait tools.show(${v})`, `(${v} < 1 ? ${a} : 0)`],
]

const program = fc.array(
  fc.record({ kind: fc.constantFrom(...STATEMENTS), uses: fc.tuple(fc.nat(), fc.nat()), cut: fc.boolean() }),
  { minLength: 4, maxLength: 10 },
)

/** The program as a list of pieces, the last of which gives every variable's value. */
function piecesOf(statements) {
  const reads = ['shared', '7']
  const pieces = ['let shared = 1; const sleep = (value) => new Promise((resolve) => setTimeout(resolve, 1, value));']
  for (const [index, { kind, uses, cut }] of statements.entries()) {
    const [source, read] = kind(`v${index}`, ...uses.map((use) => reads[use % reads.length]))
    reads.push(read)
    pieces.push(cut ? `${source};` : `${pieces.pop()}\n${source};`)
  }
  return [...pieces, `[${reads}]`]
}

function openTools() {
  const calls = []
  return { calls, grant: withTools({ count: (n) => calls.push(n), show: () => void calls.push('shown') }) }
}

describe('Generated programs that are split over a session, with kills in between', () => {
  const { sandbox, result } = useSandbox({ workers: 1, modules })

  it('give the result of the whole, and make its calls', async () => {
    const batch = fc.array(program, { minLength: BATCH, maxLength: BATCH })
    const kills = fc.uniqueArray(fc.nat(5), { minLength: 2, maxLength: 2 })
    const property = fc.asyncProperty(batch, kills, async (programs, killsAfter) => {
      const all = programs.map((statements) => {
        const { calls, grant } = openTools()
        return { pieces: piecesOf(statements), calls, last: undefined, ...sessionOn(sandbox, grant) }
      })
      const rounds = Math.max(...all.map(({ pieces }) => pieces.length))
      for (let round = 0; round < rounds; round++) {
        const going = all.filter(({ pieces }) => round < pieces.length)
        await Promise.all(going.map(async (each) => (each.last = await each.result(each.pieces[round]))))
        if (killsAfter.includes(round)) await killWorkers(sandbox)
      }
      for (const { pieces, calls, last, session } of all) {
        const whole = openTools()
        const expected = await result(pieces.join('\n'), whole.grant)
        assert.deepEqual([last, calls], [expected, whole.calls], pieces.join('\n// Cut\n'))
        await sandbox.closeSession(session)
      }
    })
    await fc.assert(property, { seed, numRuns, endOnFailure: true })
  })
})
