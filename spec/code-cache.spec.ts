import assert from 'node:assert/strict'
import { describe, it } from 'node:test'
import ivm from 'isolated-vm'
import { compileCached } from '../src/engine-code-cache.ts'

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
