import assert from 'node:assert/strict'
import { describe, it } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { loadAddon } from '../src/engine-addon.ts'
import { compileAhead, compileCached } from '../src/engine-compile.ts'
import { useSandbox } from './support.ts'

const { ivm } = await loadAddon()

describe('The code cache', () => {
  /** The script's value, and whether a blob was offered for it. `swap` stands in for that blob. */
  async function evaluate(source, swap = undefined) {
    const real = new ivm.Isolate()
    let offered = false
    const compileScript = (code, options) => {
      offered = Boolean(options.cachedData)
      return real.compileScript(code, swap ? { ...options, cachedData: swap } : options)
    }
    const script = await compileCached({ compileScript }, source, {})
    const value = await script.run(await real.createContext())
    real.dispose()
    return [value, offered]
  }

  const sourceOf = (tag, size) => `'${tag}${'x'.repeat(size)}'[0]`

  it('offers a blob for the same source, ignores a bad one, and replaces it', async () => {
    const source = sourceOf('a', 5000)
    assert.deepEqual(
      [await evaluate(source), await evaluate(source)],
      [
        ['a', false],
        ['a', true],
      ],
    )
    assert.deepEqual(await evaluate(source, new ivm.ExternalCopy(new ArrayBuffer(6000))), ['a', true])
    assert.deepEqual(
      [await evaluate(source), await evaluate(source)],
      [
        ['a', false],
        ['a', true],
      ],
    )
  })

  it('drops the least recently used once it is full', async () => {
    const [kept, dropped] = ['k', 'd'].map((tag) => sourceOf(tag, 5000))
    await evaluate(dropped)
    for (let tag = 0; tag < 9; tag++) {
      await evaluate(kept)
      await evaluate(sourceOf(tag, 4 * 2 ** 20))
    }
    assert.deepEqual(
      [await evaluate(kept), await evaluate(dropped)],
      [
        ['k', true],
        ['d', false],
      ],
    )
  })
})

describe('A large ES module that runs share', () => {
  const { result } = useSandbox()
  const moduleOf = (tag) => `let count = 0; export const next = () => '${tag}' + ++count; // ${'x'.repeat(40_000)}`

  it("starts afresh in each run, and is never another run's", async () => {
    const seen = []
    for (const tag of 'aaaabbba') {
      seen.push(
        await result(`import { next } from 'big'; [next(), next()].join()`, { modules: { big: moduleOf(tag) } }),
      )
      await sleep(20)
    }
    assert.deepEqual(
      seen,
      [...'aaaabbba'].map((tag) => `${tag}1,${tag}2`),
    )
  })
})

describe('A module that was compiled ahead', () => {
  it('is handed out once, and only suits a run that was granted it', async () => {
    const isolate = new ivm.Isolate()
    const ahead = compileAhead(isolate, 128)
    const module = { name: 'a', source: 'export default 1', text: 'export default 1' }
    ahead.prepare([module])
    const maps = [[['a', 'js', module.source]], [['a', 'js', 'export default 2']], [['a', 'text', module.source]], []]
    assert.deepEqual(maps.map(ahead.isWithin), [true, false, false, false])
    assert.notEqual(await ahead.compile(module), await ahead.compile(module))
    isolate.dispose()
  })
})
