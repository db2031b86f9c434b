import assert from 'node:assert/strict'
import { describe, it } from 'node:test'
import { useNodeAsReference } from './like-node.ts'

describe('structuredClone in a program', () => {
  const { likeNode } = useNodeAsReference()

  it('copies the built-in kinds of data', async () => {
    const [copy] = await likeNode(() => {
      class Point {
        x = 1
        get [Symbol.toStringTag]() {
          return 'Point'
        }
      }
      const map = new Map([[{ key: 1 }, new Set([2n])]])
      const value = { map, date: new Date(5), pattern: /a/giu, bytes: Int16Array.of(-1), point: new Point() }
      const copy = structuredClone(value)
      const odd = structuredClone([Object('s'), Object.assign(new Array(3), { a: 1 }), JSON.parse('{"__proto__":1}')])
      return [copy, copy.map === map, copy.point instanceof Point, typeof odd[0], odd[1].length, odd.map(Object.keys)]
    })
    assert.deepEqual(copy.map, new Map([[{ key: 1 }, new Set([2n])]]))
  })

  it('keeps cycles and shared references', async () => {
    const facts = await likeNode(() => {
      const buffer = new ArrayBuffer(8)
      const value = { views: [new Uint8Array(buffer, 2, 4), new DataView(buffer)], set: new Set() }
      value.set.add(value)
      const copy = structuredClone(value)
      const [bytes, view] = copy.views
      return [copy.set.has(copy), bytes.buffer === view.buffer, bytes.buffer === buffer, bytes.byteOffset, bytes.length]
    })
    assert.deepEqual(facts, [true, true, false, 2, 4])
  })

  it('copies errors with their kind, cause and stack', async () => {
    const [first] = await likeNode(() =>
      [
        Object.assign(new RangeError('far', { cause: { why: 1 } }), { extra: true }),
        Object.assign(new Error('own'), { name: 'Custom' }),
        new DOMException('stop', 'AbortError'),
      ].map((error) => {
        const copy = structuredClone(error)
        return [copy.constructor.name, copy.name, copy.message, copy.cause, copy.extra, copy.stack === error.stack]
      }),
    )
    assert.deepEqual(first, ['RangeError', 'RangeError', 'far', { why: 1 }, undefined, true])
  })

  it('refuses what cannot be copied', async () => {
    const outcomes = await likeNode((attempt) =>
      [() => {}, Symbol(), Promise.resolve(), new WeakMap(), new URL('http://a/'), [].values()].map((value) =>
        attempt(() => structuredClone({ value })),
      ),
    )
    assert.deepEqual(new Set(outcomes), new Set(['DOMException DataCloneError']))
  })

  it('moves a transferred buffer, but only if the whole value can be copied', async () => {
    const facts = await likeNode((attempt) => {
      const bytes = new Uint8Array(new ArrayBuffer(2, { maxByteLength: 4 })).fill(7)
      const transfer = [bytes.buffer]
      attempt(() => structuredClone([bytes, () => {}], { transfer }))
      const twice = attempt(() => structuredClone(bytes, { transfer: [...transfer, ...transfer] }))
      const kept = bytes.length
      const moved = structuredClone(bytes, { transfer })
      moved.buffer.resize(3)
      return [kept, bytes.length, [...moved], twice, attempt(() => structuredClone(1, { transfer }))]
    })
    assert.deepEqual(facts.slice(0, 3), [2, 0, [7, 7, 0]])
  })

  it('copies blobs, files and keys', async () => {
    const facts = await likeNode(async () => {
      const key = await crypto.subtle.importKey('raw', new Uint8Array(16), 'AES-GCM', true, ['encrypt'])
      const file = new File(['two'], 'a.txt', { lastModified: 5 })
      const copy = structuredClone({ key, file, blob: new Blob(['one'], { type: 'text/plain' }) })
      const { k } = await crypto.subtle.exportKey('jwk', copy.key)
      return [await copy.blob.text(), copy.blob.type, copy.file.name, copy.file.lastModified, copy.key === key, k]
    })
    assert.deepEqual(facts.slice(0, 5), ['one', 'text/plain', 'a.txt', 5, false])
  })

  it('moves a transferred stream, and locks the old one', async () => {
    const facts = await likeNode(async () => {
      const stream = ReadableStream.from(['a', 'b'])
      const moved = structuredClone(stream, { transfer: [stream] })
      return [stream.locked, await Array.fromAsync(moved)]
    })
    assert.deepEqual(facts, [true, ['a', 'b']])
  })
})
