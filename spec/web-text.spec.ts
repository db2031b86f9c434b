import assert from 'node:assert/strict'
import { describe, it } from 'node:test'
import { useNodeAsReference } from './like-node.ts'

/** Every sequence of `length` items. */
const sequences = (items, length) =>
  length === 0 ? [[]] : sequences(items, length - 1).flatMap((start) => items.map((item) => [...start, item]))

describe('text and bytes in a program', () => {
  const { likeNode, result, run } = useNodeAsReference()

  it('are encoded as UTF-8 as in Node, whole or into a buffer that is too small', async () => {
    const edges = ['\x7f', '\x80', '\u07ff', '\u0800', '\ud800', '\udfff', '\uffff', '\u{10ffff}']
    const texts = ['', 'plain', 'é€😀', ...sequences(edges, 3).map((characters) => characters.join(''))]
    const encoded = await likeNode(
      (_, texts) =>
        texts.map((text) => {
          const target = new Uint8Array(7)
          return [new TextEncoder().encode(text), { ...new TextEncoder().encodeInto(text, target) }, target]
        }),
      texts,
    )
    assert.deepEqual(encoded[2][1], { read: 2, written: 5 })
  })

  it('are decoded from any bytes as in Node, whole, strictly or a byte at a time', async () => {
    const edges = [0x41, 0x80, 0x8f, 0x90, 0x9f, 0xa0, 0xbf, 0xc0, 0xc2, 0xe0, 0xe2, 0xed, 0xf0, 0xf4, 0xf5]
    const samples = sequences(edges, 2).flatMap((start) =>
      [[], [0x80], [0x41], [0x80, 0xbf]].map((end) => [...start, ...end]),
    )
    const decoded = await likeNode(
      (attempt, samples) =>
        samples.map((sample) => {
          const bytes = Uint8Array.from(sample)
          const decoder = new TextDecoder()
          const pieces = sample.map((byte) => decoder.decode(Uint8Array.of(byte), { stream: true }))
          return [
            pieces.join('') + decoder.decode(),
            decoder.decode(bytes),
            new TextDecoder('utf-8', { ignoreBOM: true }).decode(bytes.buffer),
            attempt(() => new TextDecoder('utf8', { fatal: true }).decode(new DataView(bytes.buffer))),
          ]
        }),
      [[0xef, 0xbb, 0xbf, 0xf0, 0x9f, 0x98, 0x80], ...samples],
    )
    assert.deepEqual(decoded[0], ['😀', '😀', '\ufeff😀', '😀'])
  })

  it('are the same when they are long enough for the host to convert', async () => {
    const [, text] = await likeNode((attempt) => {
      const bytes = new TextEncoder().encode(`-\ufeff${'é😀\ud800'.repeat(300)}`).subarray(1, -1)
      const strict = attempt(() => new TextDecoder('utf-8', { fatal: true }).decode(bytes))
      return [bytes.buffer.byteLength, new TextDecoder().decode(bytes), strict]
    })
    assert.equal(text, 'é😀\ufffd'.repeat(300))
  })

  it('survive a round trip at a size that takes many chunks', async () => {
    const code = `const text = 'aé€😀'.repeat(1_000_000)
      const bytes = new TextEncoder().encode(text)
      return [bytes.length, new TextDecoder().decode(bytes) === text, atob(btoa('é'.repeat(50_000))).length]`
    assert.deepEqual(await result(code), [10_000_000, true, 50_000])
  })

  it('are decoded from the legacy encodings, even when a provider has taken the name Buffer', async () => {
    const code = `const decode = (label, ...bytes) => new TextDecoder(label).decode(Uint8Array.from(bytes))
      return [decode('latin1', 0x80, 0xe9), decode('utf-16be', 0, 65), decode(' Shift_JIS', 0x82, 0xa0),
        decode('gbk', 0xd6, 0xd0), new TextDecoder('unicode-1-1-utf-8').encoding]`
    const providers = [{ name: 'Buffer', tools: {} }]
    assert.deepEqual(await result(code, { providers }), ['€é', 'A', 'あ', '中', 'utf-8'])
  })

  it('refuse an unknown encoding and what is not bytes', async () => {
    const outcomes = await likeNode((attempt) => [
      attempt(() => new TextDecoder('klingon')),
      attempt(() => new TextDecoder('iso-2022-kr')),
      attempt(() => new TextDecoder().decode('text')),
      attempt(() => new TextEncoder().encodeInto('text', [])),
    ])
    assert.deepEqual(outcomes, ['RangeError', 'RangeError', 'TypeError', 'TypeError'])
  })

  it('go through atob and btoa as in Node', async () => {
    const [decoded] = await likeNode((attempt) => [
      ['aGk=', ' a G\nk ', 'aGk==', 'a', 'a=Gk', '-_-_', '', '/+8'].map((text) => attempt(() => atob(text))),
      ['hi', 'ÿ\0', '€', null].map((text) => attempt(() => btoa(text))),
      attempt(() => atob()),
    ])
    assert.deepEqual(decoded.slice(0, 3), ['hi', 'hi', 'DOMException InvalidCharacterError'])
  })

  it("go through a Buffer like Node's, base64url included", async () => {
    const [encodings] = await likeNode(() => {
      const buffer = Buffer.from('é?>😀~~')
      const written = Buffer.alloc(4)
      written.write('-_8', 1, 'base64url')
      return [
        ['base64url', 'base64', 'hex', 'latin1', 'utf8', undefined].map((encoding) => buffer.toString(encoding)),
        [buffer.toString('utf8', 1, 4), buffer.toString('utf8', -2), buffer.toString('base64url', 2, 5)],
        [...Buffer.from('-_8', 'base64url'), ...written, Buffer.byteLength('-_8', 'base64url')],
        [Buffer.from('base64url').length, Buffer.isEncoding('base64url'), buffer instanceof Uint8Array],
        [Buffer.concat([buffer, written]).readUInt32BE(2), JSON.stringify(Buffer.from([1, 2]))],
      ]
    })
    assert.equal(encodings[0], 'w6k_PvCfmIB-fg')
  })

  it('cross from a Buffer as bytes, and log as a Buffer', async () => {
    assert.deepEqual(await run(`console.log(Buffer.from('hi')); return Buffer.from('hi')`), {
      result: Uint8Array.of(104, 105),
      logs: [{ level: 'log', text: '<Buffer 68 69>' }],
    })
  })
})
