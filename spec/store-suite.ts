import assert from 'node:assert/strict'
import { randomBytes, randomUUID } from 'node:crypto'
import { describe, it } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { until } from './support.ts'

export const bytes = (text) => new TextEncoder().encode(text)
export const texts = async (store, id) => (await store.read(id)).map((entry) => new TextDecoder().decode(entry))
// A day either way, so that a server whose clock is a little off agrees.
export const later = () => Date.now() + 86_400_000
export const earlier = () => Date.now() - 86_400_000

/** Declares what every store must do. `open` gives a store, or a promise of one, which need not be empty. */
export function storeSuite(title, open) {
  /** A case with a store, an id that it has never seen, and shorthands for that id. */
  const check = (name, body) =>
    it(name, async () => {
      const store = await open()
      const id = randomUUID()
      const append = (at, text, expiresAt = later()) => store.append(id, at, bytes(text), expiresAt)
      await body({ store, id, append, read: () => texts(store, id) })
    })

  describe(title, () => {
    check('reads an unknown id as empty, and deletes it without complaint', async ({ store, id, read }) => {
      assert.deepEqual(await read(), [])
      assert.equal(await store.delete(id), undefined)
    })

    check('appends only at the end, and changes nothing otherwise', async ({ append, read }) => {
      assert.equal(await append(1, 'gap'), false)
      assert.equal(await append(0, 'a'), true)
      assert.equal(await append(1, 'b'), true)
      for (const at of [0, 1, 3, 2 ** 40]) assert.equal(await append(at, 'wrong', earlier()), false)
      assert.deepEqual(await read(), ['a', 'b'])
    })

    check('keeps every byte, an empty entry, and only the part that a view shows', async ({ store, id }) => {
      const all = Uint8Array.from({ length: 256 }, (_, byte) => byte)
      const entries = [new Uint8Array(), all, all.subarray(7, 9), all.subarray(3, 3), Buffer.from("\\x00'")]
      for (const [at, entry] of entries.entries()) assert.equal(await store.append(id, at, entry, later()), true)
      assert.deepEqual(
        (await store.read(id)).map((entry) => entry instanceof Uint8Array && [...entry]),
        entries.map((entry) => [...entry]),
      )
    })

    check('keeps an entry of 64 MB', async ({ store, id, append }) => {
      const entry = randomBytes(64 * 2 ** 20)
      assert.equal(await store.append(id, 0, entry, later()), true)
      assert.equal(await append(1, 'after'), true)
      const [first, ...rest] = await store.read(id)
      assert.ok(entry.equals(first))
      assert.equal(rest.length, 1)
      await store.delete(id)
    })

    check('keeps a thousand entries in order', async ({ append, read }) => {
      const expected = Array.from({ length: 1000 }, (_, at) => String(at))
      for (const [at, text] of expected.entries()) assert.equal(await append(at, text), true)
      assert.deepEqual(await read(), expected)
    })

    check('gives a list that later calls leave alone', async ({ store, id, append }) => {
      await append(0, 'a')
      const kept = await store.read(id)
      await append(1, 'b')
      await store.delete(id)
      await append(0, 'c')
      await store.read(id)
      assert.deepEqual(
        kept.map((entry) => [...entry]),
        [[97]],
      )
    })

    check('shares no memory with its caller', async ({ store, id, read }) => {
      const entry = bytes('a')
      await store.append(id, 0, entry, later())
      entry.fill(0)
      const entries = await store.read(id)
      entries.pop().fill(0)
      assert.deepEqual(await read(), ['a'])
    })

    check('deletes one id, which can then start afresh', async ({ store, id, append, read }) => {
      await store.append(`${id}2`, 0, bytes('other'), later())
      await append(0, 'a')
      await append(1, 'b')
      await store.delete(id)
      assert.deepEqual(await read(), [])
      assert.equal(await append(2, 'c'), false)
      assert.equal(await append(0, 'new'), true)
      assert.deepEqual(await read(), ['new'])
      assert.deepEqual(await texts(store, `${id}2`), ['other'])
    })

    check('treats an expired id as unknown, and starts it afresh', async ({ append, read }) => {
      await append(0, 'a')
      await append(1, 'b')
      assert.equal(await append(2, 'c', earlier()), true)
      assert.deepEqual(await read(), [])
      for (const at of [1, 2, 3]) assert.equal(await append(at, 'late'), false)
      assert.equal(await append(0, 'new'), true)
      assert.equal(await append(3, 'late'), false)
      assert.equal(await append(1, 'newer'), true)
      assert.deepEqual(await read(), ['new', 'newer'])
    })

    check('lets an id expire as time passes', async ({ append, read }) => {
      await append(0, 'a', Date.now() + 50)
      await until(async () => (await read()).length === 0)
    })

    check('extends the life of earlier entries with each append', async ({ append, read }) => {
      let expiresAt = 0
      // A slow machine may let the first entry expire before the second is made.
      for (let life = 100, isExtended = false; !isExtended; life *= 2) {
        assert.ok(life < 20_000, 'the second append is always refused')
        expiresAt = Date.now() + life
        await append(0, 'a', expiresAt)
        isExtended = await append(1, 'b')
      }
      await sleep(Math.max(0, expiresAt - Date.now()) + 20)
      assert.deepEqual(await read(), ['a', 'b'])
    })

    check('takes an expiry that is fractional or very far off', async ({ append, read }) => {
      for (const [at, expiresAt] of [later() + 0.5, 1e300, Infinity].entries()) {
        assert.equal(await append(at, 'a', expiresAt), true)
        assert.equal((await read()).length, at + 1)
      }
    })

    check('keeps any two ids apart, and each as data', async ({ store, id }) => {
      const long = randomBytes(50_000).toString('hex')
      const endings = [
        ...['', ' ', 'a', 'A', '%', '_', '1', '01', '1.0', '\u00e9', 'e\u0301', '😀', '$1', '?', '\\', '"'],
        ...["'; DROP TABLE isolet_journals; --", '\0', '\0a', '\0b', '\\u0000'],
        ...['\ud800', '\ud801', '\udc00', '\ufffd', '\\ud800', `${long}a`, `${long}b`],
      ]
      const ids = ['', '__proto__', ...endings.map((ending) => id + ending)]
      for (const [index, each] of ids.entries()) {
        assert.equal(await store.append(each, 0, bytes(String(index)), later()), true, `id ${index}`)
      }
      for (const [index, each] of ids.entries()) {
        assert.deepEqual(await texts(store, each), [String(index)])
        await store.delete(each)
      }
    })

    check('lets one of many appends win, on a new, a live and an expired id', async ({ append, read }) => {
      const race = async (at) => {
        const won = await Promise.all(Array.from({ length: 12 }, (_, racer) => append(at, String(racer))))
        assert.equal(won.filter(Boolean).length, 1)
        return String(won.indexOf(true))
      }
      const winners = [await race(0), await race(1)]
      assert.deepEqual(await read(), winners)
      await append(2, 'last', earlier())
      const winner = await race(0)
      assert.deepEqual(await read(), [winner])
    })

    check('reads whole lists while they grow, expire and are deleted', async ({ store, id, append, read }) => {
      let isWriting = true
      const write = async () => {
        for (let round = 0; round < 20; round++) {
          for (let at = 0; at < 5; at++) assert.equal(await append(at, `${round}:${at}`), true)
          await (round % 2 ? store.delete(id) : append(5, 'expired', earlier()))
        }
      }
      const watch = async () => {
        while (isWriting) {
          const seen = await read()
          assert.deepEqual(
            seen,
            seen.map((_, at) => `${Number.parseInt(seen[0], 10)}:${at}`),
          )
        }
      }
      const stop = () => {
        isWriting = false
      }
      await Promise.all([write().finally(stop), watch(), watch()])
    })
  })
}
