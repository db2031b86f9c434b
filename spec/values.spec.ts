import assert from 'node:assert/strict'
import { it } from 'node:test'
import { runInNewContext } from 'node:vm'
import * as fc from 'fast-check'
import { parseForDispatch, stringifyForDispatch } from '../src/index.ts'
import { inBothModes, withTools } from './support.ts'

const key = fc.oneof(
  fc.string({ unit: 'binary', maxLength: 4 }),
  fc.constantFrom('__proto__', '$isolet', 'v', 'toJSON', 'constructor', '0'),
)
const { value } = fc.letrec((tie) => ({
  value: fc.oneof(
    { maxDepth: 4 },
    fc.oneof(
      fc.constantFrom(undefined, null, true, -0, NaN, Infinity, -Infinity, '\ud800', '$isolet', 'Date', /a\/b/giu),
      fc.double(),
      fc.string({ unit: 'binary' }),
      fc.bigInt(),
      fc.date({ noInvalidDate: true }),
      fc.uint8Array(),
      fc.int16Array(),
      fc.float64Array({ noNaN: true }),
      fc.bigUint64Array(),
      fc.uint8Array().map(({ buffer }) => buffer),
      fc.uint8Array().map(({ buffer }) => new DataView(buffer)),
      fc.string().map((message) => Object.assign(new RangeError(message), { code: 7 })),
    ),
    fc.array(tie('value'), { maxLength: 4 }),
    fc.array(fc.tuple(key, tie('value')), { maxLength: 4 }).map(Object.fromEntries),
    fc.array(fc.tuple(tie('value'), tie('value')), { maxLength: 3 }).map((entries) => new Map(entries)),
    fc.array(tie('value'), { maxLength: 3 }).map((items) => new Set(items)),
  ),
}))

const nested = (depth) => `let v = 1; for (let i = 0; i < ${depth}; i++) v = [v];`

inBothModes('A value', ({ result, failure }) => {
  const from = (given) => withTools({ get: () => given, echo: (x) => x })

  it('survives the trip in, out, in and out again', async () => {
    const trip = async (values) =>
      assert.deepEqual(await result('await tools.echo(await tools.get())', from(values)), values)
    await fc.assert(fc.asyncProperty(fc.array(value, { minLength: 10, maxLength: 10 }), trip), { seed: 1, numRuns: 60 })
  })

  it('has one text form on both sides of dispatch', async () => {
    const trip = async (values) => {
      const text = stringifyForDispatch(values)
      assert.deepEqual(parseForDispatch(text), values)
      assert.equal(await result('__stringifyForDispatch(__parseForDispatch(await tools.get()))', from(text)), text)
    }
    await fc.assert(fc.asyncProperty(fc.array(value, { maxLength: 10 }), trip), { seed: 2, numRuns: 40 })
    await trip([Uint8Array.from({ length: 50_000 }, (_, index) => index)])
  })

  it('follows JSON elsewhere', async () => {
    const code = `class Point { x = 1; get y() { return 2 } }
      return { f() {}, s: Symbol(), list: [() => {}], point: new Point(), boxed: new Number(3), own: { toJSON: (key) => key } }`
    assert.deepEqual(await result(code), { list: [null], point: { x: 1 }, boxed: 3, own: 'own' })
    assert.equal(await result('async () => () => 1'), undefined)
    assert.ok(Number.isNaN((await result('new Date(NaN)')).getTime()))
  })

  it('takes only its own bytes from a shared buffer', async () => {
    const slice = Buffer.from('secret:abc').subarray(7)
    assert.deepEqual(
      await result('const b = await tools.get(); [b.constructor.name, [...new Uint8Array(b.buffer)]]', from(slice)),
      ['Uint8Array', [97, 98, 99]],
    )
    assert.equal(slice.toString(), 'abc')
  })

  it('may come from another realm, and leaves an error its fields but not its stack', async () => {
    const foreign = runInNewContext('[new Date(1), new Map([[1, 2]]), { a: [1] }, new ArrayBuffer(1)]')
    assert.deepEqual(await result('await tools.get()', from(foreign)), [
      new Date(1),
      new Map([[1, 2]]),
      { a: [1] },
      new ArrayBuffer(1),
    ])
    assert.equal(await result('(await tools.get()).stack', from(new Error('m'))), 'Error: m')
  })

  it('is refused with its path for a cycle, a promise or deep nesting', async () => {
    assert.match(
      (await failure('const a = { b: [{}] }; a.b[0].c = a; a')).error,
      /circular reference at \$\.b\[0\]\.c\./,
    )
    assert.match((await failure('({ rows: [Promise.resolve()] })')).error, /not awaited at \$\.rows\[0\]/)
    assert.match((await failure(`${nested(1001)} v`)).error, /more than 1000 levels deep at \$\[0\]/)
    assert.equal(await result(`${nested(1000)} (await tools.echo(v)).length`, from()), 1)
    assert.equal((await result(`${nested(1000)} v`)).length, 1)
    const cyclic = {}
    cyclic.self = cyclic
    assert.match(
      (await failure('await tools.get()', from(cyclic))).error,
      /answer of tools.get has a circular reference at \$\.self\./,
    )
    assert.deepEqual(await result('const shared = [1]; [shared, shared]'), [[1], [1]])
  })

  it('is bounded in members and digits as well as bytes', async () => {
    const small = { payloadLimit: 800, ...from(10n ** 10_000n) }
    assert.equal((await result('Array(100).fill(0)', small)).length, 100)
    for (const [code, pattern] of [
      ['Array(101).fill(0)', /100 members/],
      ['new Array(2 ** 32 - 1)', /members/],
      ['let v = [1]; for (let i = 0; i < 60; i++) v = [v, v]; v', /members/],
      ['await __dispatch("tools", "echo", JSON.stringify([Array(101).fill(0)]))', /100 members/],
      ['10n ** 10000n', /10000 digits/],
      ['await tools.get()', /10000 digits/],
    ]) {
      const refused = await failure(code, small)
      assert.equal(refused.code, 'PAYLOAD_TOO_LARGE', code)
      assert.match(refused.error, pattern)
    }
    assert.equal(await result('-(10n ** 10000n - 1n)'), 1n - 10n ** 10_000n)
  })

  it('is checked again when a program writes the text itself', async () => {
    const send = (json) => failure(`await __dispatch('tools', 'echo', ${json})`, from())
    assert.match((await send('"[".repeat(1e5) + "]".repeat(1e5)')).error, /nested/)
    assert.match((await send(`'[{"$isolet":"bigint","v":"' + '9'.repeat(1e6) + '"}]'`)).error, /digits/)
    assert.match((await send(`'[{"$isolet":"Function","v":"x"}]'`)).error, /malformed/)
    assert.match((await send(`'[{"$isolet":"Uint8Array","v":1000}]'`)).error, /malformed/)
  })
})
