import assert from 'node:assert/strict'
import { describe, it } from 'node:test'
import * as fc from 'fast-check'
import { createCodeTool } from '../src/ai.ts'
import { useSandbox } from './support.ts'

describe('what a model is shown', () => {
  const { sandbox } = useSandbox()

  async function shown(code, outputLimit, tools = {}) {
    const { execute } = createCodeTool({ sandbox, providers: [{ name: 'tools', tools }], outputLimit })
    const output = await execute({ code }, { toolCallId: 'call', messages: [] })
    assert.ok(JSON.stringify(output).length <= (outputLimit ?? 30_000))
    return output
  }

  it('is the result and the logs', async () => {
    assert.deepEqual(await shown('console.log({ a: 1 }); console.warn("low"); return [1, "two"]'), {
      result: [1, 'two'],
      logs: ['{ a: 1 }', '[warn] low'],
    })
    assert.deepEqual(await shown('let nothing'), { result: 'undefined' })
  })

  it('is an error with its line', async () => {
    assert.deepEqual(await shown('console.log("before")\r\n  throw new RangeError("too far")'), {
      error: {
        code: 'THROWN',
        name: 'RangeError',
        message: 'too far',
        line: 2,
        column: 9,
        source: 'throw new RangeError("too far")',
      },
      logs: ['before'],
    })
    const { error } = await shown(`${'1;'.repeat(5000)}null.size`)
    assert.match(error.source, /^…[1;]+null\.size$/)
  })

  it('has a readable form for every kind of value', async () => {
    const { result } = await shown(`return [
      undefined, NaN, -Infinity, -0, 2n ** 64n, new Date(0), new Date(NaN), /a+/gi,
      new Map([[{ id: 1 }, new Set([1n])]]), Object.assign(new TypeError('bad'), { code: 7 }),
      new Uint8Array([1, 2]).buffer, new DataView(new ArrayBuffer(1)), new Float64Array([0.5]), new BigInt64Array([3n]),
      JSON.parse('{ "__proto__": 1 }'),
    ]`)
    assert.deepEqual(result, [
      ...['undefined', 'NaN', '-Infinity', '-0', '18446744073709551616n'],
      ...['1970-01-01T00:00:00.000Z', 'Invalid Date', '/a+/gi'],
      { 'Map(1)': [[{ id: 1 }, { 'Set(1)': ['1n'] }]] },
      { name: 'TypeError', message: 'bad', code: 7 },
      ...['ArrayBuffer(2) [1, 2]', 'DataView(1) [0]', 'Float64Array(1) [0.5]', 'BigInt64Array(1) [3]'],
      JSON.parse('{ "__proto__": 1 }'),
    ])
  })

  it('cuts the middle of a long list, counts what it cut, and keeps what stands beside it', async () => {
    const { result, truncated } = await shown(
      'return { rows: Array.from({ length: 20000 }, (_, id) => ({ id, name: "row " + id })), total: 20000 }',
    )
    const gap = result.rows.find((row) => typeof row === 'string')
    assert.equal(gap, `[${20_000 - (result.rows.length - 1)} items left out]`)
    assert.ok(result.rows.length > 900)
    assert.deepEqual([result.rows[0], result.rows.at(-1).id, result.total], [{ id: 0, name: 'row 0' }, 19_999, 20_000])
    assert.match(truncated, /30000 characters/)
  })

  it('cuts long text between characters, wide objects by key, and deep ones by level', async () => {
    const text = (await shown('return "a" + "😀".repeat(5000)', 2000)).result
    const [, kept, count] = /^(a(?:😀)+)\[(\d+) characters left out\]$/.exec(text)
    assert.equal(kept.length + Number(count), 10_001)
    const wide = (await shown('return { ...Array(5000).fill(0) }', 2000)).result
    assert.equal(Object.keys(wide).at(-1), `[${5001 - Object.keys(wide).length} keys left out]`)
    const deep = await shown('let v = 0; for (let i = 0; i < 990; i++) v = { v }; return v', 2000)
    assert.match(JSON.stringify(deep.result), /{"v":{"\[1 keys left out\]":null}}/)
  })

  it('is any value that is nested as deeply as a result may be, cut where its JSON would be deeper', async () => {
    const nested = (level) => shown(`let v = 0; for (let i = 0; i < 999; i++) v = ${level}; return v`)
    for (const level of ['[v]', '{ v }']) assert.deepEqual(Object.keys(await nested(level)), ['result'])
    for (const level of ['new Map([[1, v]])', 'new Map([[v, 1]])', 'new Set([v])'])
      assert.deepEqual(Object.keys(await nested(level)), ['result', 'truncated'])
  })

  it('keeps the error and the last words when a program floods its logs', async () => {
    const flood = 'for (let i = 0; i < 5000; i++) console.log("line", i);\nthrow new Error("\\0".repeat(9000))'
    const { error, logs } = await shown(flood, 2000)
    assert.deepEqual([error.code, error.line, logs[0], logs.at(-1)], ['THROWN', 2, 'line 0', 'line 4999'])
  })

  it('spends nothing on the base64 of an image', async () => {
    const { result } = await shown('return { type: "image", mimeType: "image/png", data: "AAAA".repeat(9000) }')
    assert.equal(result, '[image left out: image/png, 27000 bytes]')
  })

  it('is any JSON unchanged if it fits, and within the limit if not', async () => {
    const values = fc.array(fc.jsonValue({ stringUnit: 'binary' }), { size: 'medium' })
    const property = fc.asyncProperty(values, async (given) => {
      const value = JSON.parse(JSON.stringify(given))
      const { result, truncated } = await shown('tools.get()', 2000, { get: () => value })
      if (truncated) assert.ok(JSON.stringify(value).length > 1800)
      else assert.deepEqual(result, value)
    })
    await fc.assert(property, { numRuns: 40 })
  })

  it('refuses a limit that nothing would fit in', () => {
    const refusal = { name: 'RangeError', code: 'INVALID_REQUEST', message: /^The option outputLimit .* at least 2000/ }
    assert.throws(() => createCodeTool({ sandbox, providers: [], outputLimit: 10 }), refusal)
  })
})
