import assert from 'node:assert/strict'
import { describe, it } from 'node:test'
import * as fc from 'fast-check'
import { readCommonForm } from '../src/engine-parse.ts'
import { createSandbox } from '../src/index.ts'
import { prepareProgram } from '../src/program-prepare.ts'
import mistakes from './cases/mistakes.json' with { type: 'json' }
import programs from './cases/programs.json' with { type: 'json' }
import { FORMS } from './forms.ts'
import { gate, useSandbox, withTools } from './support.ts'

const stripTypes = () => assert.fail('It is not JavaScript.')

/** Returns whether the shortcut took the program. */
function assertSameAsParser(code) {
  const quick = readCommonForm(code)
  if (!quick) return false
  const { program, fault } = prepareProgram(code, { stripTypes })
  assert.equal(fault, undefined, code)
  // The parser may also rewrite what follows the last return, which never runs.
  const reached = ({ source, returns }) => source.slice(0, returns ? quick.source.lastIndexOf('return') : undefined)
  assert.deepEqual(
    { ...quick, source: reached(quick), maps: [] },
    { ...program, source: reached(program), maps: [] },
    code,
  )
  if (quick.source === program.source) assert.deepEqual(quick.maps, program.maps)
  return true
}

describe('A program of a common form', () => {
  it('skips the parser, and is read as the parser reads it', () => {
    const common = [
      'return 1',
      'const rows = await tools.list()\nfor (const row of rows) if (!row) throw new Error("none")\nreturn rows.map((row) => {\n  const id = row.id\n  id\n})',
      'async () => {\n  const a = await tools.echo(1)\n  return a\n}',
      '\uFEFF async () => { return 1 };\r\n',
    ]
    assert.deepEqual(common.filter(assertSameAsParser), common)
    const samples = [...Object.values(FORMS), ...[...programs, ...mistakes].map(({ code }) => code)]
    assert.ok(samples.filter(assertSameAsParser).length > 20)
  })

  it('is not mistaken for a text that only looks like one', async () => {
    const pieces = [
      ...'return|return 1|if (a)|else|a|f()|;|{|}|(|)|=|++|.|`|${|//|/*|*/|"|/|x:|await|await a|await in a|() =>'.split(
        '|',
      ),
      ...'async () => {|const a = 1|throw a|new.target|f<T>(a)|<!--|do|while (a)|function f() {}|yield'.split('|'),
    ]
    pieces.push('throw new Error(a)', 'throw new Error(a).', 'for (f() of a)', 'for (f() in a)', 'f()<<=1')
    const piece = fc.tuple(fc.constantFrom(...pieces), fc.constantFrom('', ' ', '\n')).map((both) => both.join(''))
    const middle = fc.array(piece, { maxLength: 5 }).map((all) => all.join(''))
    let taken = 0
    const check = async (text) => {
      for (const code of [`${text}return a`, `async () => {${text}}`, `f(() => {${text}})\nreturn a`])
        taken += Number(assertSameAsParser(code))
    }
    await fc.assert(fc.asyncProperty(middle, check), { seed: 1, numRuns: 5000 })
    assert.ok(taken > 1000)
  })
})

describe('TypeScript that is slow to parse', () => {
  const { run, result } = useSandbox({ workers: 1 })
  const nested = (depth) => `const f = ${'<T>(a = '.repeat(depth)}1${') => a'.repeat(depth)}; return 1`

  it('is still read', async () => {
    assert.equal(await result(nested(10)), 1)
  })

  it("sends the worker's next TypeScript to the isolate too, where a flood of it stalls no other run", async () => {
    await using sandbox = createSandbox({ workers: 1 })
    const heaps = []
    const onExecutionSettled = ({ usage }) => heaps.push(usage.heapBytes)
    for (const code of [nested(1), nested(12), nested(1), 'for (const n of [1]) n\n1'])
      assert.equal((await sandbox.execute({ code, onExecutionSettled })).result, 1)
    // An isolate that parses holds the parser.
    const [quick] = heaps
    assert.deepEqual(
      heaps.map((bytes) => bytes > 1.5 * quick),
      [false, true, true, false],
    )
  })

  it('times out by itself, while its worker serves another run', async () => {
    const { tool, entered, open } = gate()
    const other = run('return await tools.wait()', withTools({ wait: tool }))
    await entered
    const slow = await run(nested(60), { timeout: 500 })
    open('served')
    assert.deepEqual([slow.failure.code, (await other).result], ['TIMEOUT', 'served'])
  })
})

describe("A short program that is too deep for the worker's own stack", () => {
  const { result } = useSandbox({ workers: 1 })

  it('is still read, in JavaScript and in TypeScript', async () => {
    assert.equal(await result(`${'('.repeat(2000)}1${')'.repeat(2000)}`), 1)
    assert.equal(await result(`const sum: number = ${'1+'.repeat(7000)}1; return sum`), 7001)
  })
})
