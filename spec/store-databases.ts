// Cases for the stores that several processes can share.
import assert from 'node:assert/strict'
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { join } from 'node:path'
import { createInterface } from 'node:readline'
import { bytes, later, texts } from './store-suite.ts'

/** The stored keys of 'run-1' and of a lone surrogate, which no release may change. */
export const STORED_KEYS = {
  'run-1': '4e65d3fbe8ad6535681b021b30785b12b6c0e3f8878859a4148b3f58b8835db0',
  '\ud800': '1b18f23af3291fa7aaf6450a6e927d8414326b406d651a634411f3c228c80b2e',
}

/** Runs `body` in several processes at one instant. `opening` is source that declares `store`. */
async function startProcesses(t, count, opening, body) {
  const source = `${opening}
    const me = process.argv[1]
    console.log('ready')
    await process.stdin.toArray()
    ${body}`
  const children = Array.from({ length: count }, (_, index) => {
    const child = spawn(process.execPath, ['--input-type=module', '-e', source, String(index)], {
      cwd: join(import.meta.dirname, '..'),
      stdio: ['pipe', 'pipe', 'inherit'],
    })
    t.after(() => child.kill('SIGKILL'))
    return { child, exit: once(child, 'exit'), lines: createInterface(child.stdout)[Symbol.asyncIterator]() }
  })
  await Promise.all(children.map(({ lines }) => lines.next()))
  for (const { child } of children) child.stdin.end()
  return children
}

/** Four processes make their first call together, race for each place of one list, and end by themselves. */
export async function raceProcesses(t, store, opening) {
  const racers = await startProcesses(
    t,
    4,
    opening,
    `for (let at = 0; at < 100; at++) {
       if (await store.append('race', at, Buffer.from(me), Date.now() + 1e8)) console.log(at)
       if ((await store.read('race')).length <= at) throw new Error('An append was refused for no reason.')
     }`,
  )
  const winners = []
  for (const [index, { lines, exit }] of racers.entries()) {
    for await (const at of lines) {
      assert.equal(winners[at], undefined, `two processes won place ${at}`)
      winners[at] = String(index)
    }
    assert.deepEqual(await exit, [0, null])
  }
  assert.equal(winners.length, 100)
  assert.deepEqual(await texts(store, 'race'), winners)
}

/** A process is killed as it appends. All that it was told is kept is there, and the list can go on. */
export async function killWriter(t, store, opening) {
  const [{ child, lines }] = await startProcesses(
    t,
    1,
    opening,
    `for (let at = 0; await store.append('killed', at, Buffer.from(String(at)), Date.now() + 1e8); at++) console.log(at)`,
  )
  let confirmed = 0
  for await (const _ of lines) if (++confirmed === 50) child.kill('SIGKILL')
  const kept = await texts(store, 'killed')
  assert.ok(confirmed >= 50 && kept.length >= confirmed)
  assert.deepEqual(kept, Object.keys(kept))
  // A server may still be committing the last thing that it was sent.
  const goOn = (at) => store.append('killed', at, bytes('more'), later())
  assert.ok((await goOn(kept.length)) || (await goOn(kept.length + 1)))
}

export async function refusesBadCalls(store) {
  await assert.rejects(store.read(1), /id must be a string/)
  await assert.rejects(store.delete(), /id must be a string/)
  for (const at of [-1, 0.5, '0']) await assert.rejects(store.append('a', at, bytes(''), later()), /whole number/)
  await assert.rejects(store.append('a', 0, 'text', later()), /must be a Uint8Array/)
  for (const time of [Number.NaN, undefined]) await assert.rejects(store.append('a', 0, bytes(''), time), /epoch ms/)
  assert.deepEqual(await store.read('a'), [])
}
