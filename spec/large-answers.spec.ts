import assert from 'node:assert/strict'
import { it } from 'node:test'
import * as fc from 'fast-check'
import { gate, inBothModes, withTools } from './support.ts'

const rowsOf = (count, more = () => ({})) =>
  Array.from({ length: count }, (_, id) => ({ id, note: `row number ${id} of many`, ...more(id) }))
const rows = rowsOf(20_000)

inBothModes("A tool's large answer", ({ isolation, sandbox, run, result, failure }) => {
  const echo = (value, more) => result('return await tools.get()', withTools({ get: () => value }, more))

  it('arrives whole, wherever its arrays are and whatever they hold', async () => {
    const rich = rowsOf(9000, (id) =>
      id % 1000 ? {} : { at: new Date(id), bytes: Uint8Array.of(id % 251), no: undefined },
    )
    const shapes = [
      rows,
      { total: 1, items: rows, next: null },
      { before: Uint8Array.of(1), a: { b: rich }, between: Uint8Array.of(2), c: rich, after: Uint8Array.of(3) },
      { $isolet: 'slices', v: rows },
      [{ $isolet: 'slices', v: 1 }, ...rows],
      JSON.parse(`{"__proto__":${JSON.stringify(rows)},"2":"é😀\\ud800","1":[]}`),
      new Map([['rows', rows]]),
      Array.from({ length: 70 }, (_, at) => `${at}`.repeat(9000)),
      { text: 'x'.repeat(300_000) },
    ]
    for (const shape of shapes) assert.deepEqual(await echo(shape), shape)
  })

  it('is any JSON that it was given', async () => {
    const property = fc.asyncProperty(fc.jsonValue({ maxDepth: 2 }), fc.string(), async (item, key) => {
      const value = { [key]: Array(3000).fill([item, 'x'.repeat(100)]), item }
      const text = await result('return JSON.stringify(await tools.get())', withTools({ get: () => value }))
      assert.equal(text, JSON.stringify(value))
    })
    await fc.assert(property, { seed: 1, numRuns: 10 })
  })

  it('is an ordinary array, whatever the program has patched', async () => {
    const code = `Array.prototype[Symbol.isConcatSpreadable] = false
      Object.defineProperty(Array.prototype, 5, { set() { throw new Error('seen') } })
      Array.prototype.concat = Array.prototype.push = null
      const rows = await tools.get()
      return { length: rows.length, id: rows[5].id, plain: Object.getPrototypeOf(rows) === Array.prototype }`
    assert.deepEqual(await result(code, withTools({ get: () => rows })), { length: 20_000, id: 5, plain: true })
  })

  it('reaches hand-written provider source as text', async () => {
    const code = `return JSON.parse(await __dispatch('tools', 'get', '[]')).result.length`
    assert.equal(await result(code, withTools({ get: () => rows })), 20_000)
  })

  it('is held to payloadLimit to the byte, and a refusal leaves the next call whole', async () => {
    const wide = rowsOf(20_000, () => ({ name: 'é' }))
    const payloadLimit = Buffer.byteLength(JSON.stringify(wide))
    assert.deepEqual(await echo(wide, { payloadLimit }), wide)
    for (const over of [1, 200_000]) {
      const options = withTools({ get: (count) => wide.slice(0, count) }, { payloadLimit: payloadLimit - over })
      const refused = await failure('\nawait tools.get()', options)
      assert.deepEqual([refused.code, refused.line], ['PAYLOAD_TOO_LARGE', 2])
      assert.equal(
        await result('await tools.get().catch(() => {}); return (await tools.get(9000)).length', options),
        9000,
      )
    }
  })

  it('costs the program no memory if it is refused', async () => {
    const code = 'return await Promise.all([1, 2].map(() => tools.get().catch((error) => error.message)))'
    const numbers = rowsOf(130_000, (id) => ({ a: id / 7, b: id / 11, c: id / 13, d: id / 17, e: id / 19 }))
    const wide = rowsOf(50_000, (id) => ({ note: '漢字'.repeat(60) + id }))
    const notes = rowsOf(70_000, (id) => ({ id, name: `row ${id}`, note: 'x'.repeat(60) }))
    const inParts = [
      { a: notes, b: notes, c: notes },
      { notes, numbers },
      { notes, text: '漢'.repeat(4_000_000) },
    ]
    for (const answer of [{ numbers }, { wide }, ...inParts]) {
      const messages = await result(code, withTools({ get: () => answer }, { memoryLimit: 12 }))
      for (const message of messages) assert.match(message, /larger than the payloadLimit/)
    }
  })

  it('keeps its warning', async () => {
    const outcome = await run('return (await tools.get()).length', withTools({ get: () => [...rows, new Headers()] }))
    assert.equal(outcome.result, 20_001)
    assert.match(outcome.logs[0].text, /holds a Headers, which became \{\}, at \$\[20000\]/)
  })

  it('is kept apart from others that are asked for at once', async () => {
    const code = 'return (await Promise.all([9000, 20000, 12000].map((n) => tools.get(n)))).map((rows) => rows.length)'
    assert.deepEqual(await result(code, withTools({ get: (count) => rows.slice(0, count) })), [9000, 20_000, 12_000])
  })

  it('is replayed after a suspension', async () => {
    let made = 0
    const get = () => ({ items: rows, made: ++made })
    const options = withTools({ get, pay: (sum) => sum }, { approve: ({ tool }) => tool === 'get' || 'suspend' })
    const code = 'const { items, made } = await tools.get(); return [await tools.pay(items.at(-1).id), made]'
    const { runId, pending } = (await run(code, options)).suspended
    const resumed = await sandbox.resume({ runId, decisions: { [pending[0].callId]: true }, ...options })
    assert.deepEqual([resumed.result, made], [[19_999, 1], 1])
  })

  if (isolation === 'process') {
    it('is replayed after its worker dies, as is one that comes meanwhile', async () => {
      const { tool, entered, open } = gate()
      const code = 'const first = await tools.get(); return [first.length, (await tools.wait()).length]'
      const outcome = result(code, withTools({ get: () => rows, wait: tool }))
      await entered
      for (const { pid } of sandbox.stats().workers) process.kill(pid, 'SIGKILL')
      open(rows)
      assert.deepEqual(await outcome, [20_000, 20_000])
    })
  }
})
