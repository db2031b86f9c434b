// What sessions cost: a warm program, a long history, and many that are idle. Run by `npm run bench:sessions`.
import assert from 'node:assert/strict'
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { createSandbox, type ExecuteRequest, type Sandbox, type SandboxOptions } from 'isolet'
import { sqliteStore } from 'isolet/sqlite'
import { median, residentMb, sum } from './resident.ts'

const SAMPLES = 101
const WARM_UPS = 300
/** How many programs the long session has when its first is timed. */
const HISTORY = 1000
const IDLE = 10_000
const AT_ONCE = 8

const folder = mkdtempSync(join(tmpdir(), 'isolet-sessions-'))
process.on('exit', () => rmSync(folder, { recursive: true, force: true }))
const row = (what: string, figure: string): void => console.log(`| ${what} | ${figure} |`)
const medians = (lists: number[][]): string => `${lists.map((times) => median(times).toFixed(2)).join(' / ')} ms`

let serial = 0

/** In ms. Each program has a source of its own, and its result is checked. */
async function time(sandbox: Sandbox, request: Omit<ExecuteRequest, 'code'>): Promise<number> {
  const n = ++serial
  const began = performance.now()
  const { result, error } = await sandbox.execute({ ...request, code: `const n = ${n}; n + 1` })
  const took = performance.now() - began
  assert.equal(result, n + 1, error)
  return took
}

async function measureWarm(where: string, options: SandboxOptions): Promise<void> {
  await using sandbox = createSandbox({ ...options, workers: 1 })
  for (let index = 0; index < WARM_UPS; index++) await time(sandbox, {})
  for (let index = 1; index < HISTORY; index++) await time(sandbox, { session: 'long' })
  const times: number[][] = [[], [], []]
  for (let index = 0; index < SAMPLES; index++) {
    for (let step = 1; step < 10; step++) await time(sandbox, { session: 'short' })
    // They alternate, so that a busy spell slows them alike. The pause lets a fresh run have a spare isolate.
    for (const [column, session] of [undefined, 'short', 'long'].entries()) {
      await sleep(20)
      times[column]?.push(await time(sandbox, { session }))
    }
    await sandbox.closeSession('short')
  }
  row(`A fresh run / a session's tenth program / its thousandth (${where})`, medians(times))
  const means: number[][] = [[], []]
  for (let round = 0; round < 10; round++) {
    const column = round % 2
    const began = performance.now()
    for (let index = 0; index < SAMPLES; index++) await time(sandbox, { session: column ? 'long' : undefined })
    means[column]?.push((performance.now() - began) / SAMPLES)
  }
  row(`With no pause, a fresh run / a program in a session (${where})`, medians(means))
}

async function measureIdle(): Promise<void> {
  await using sandbox = createSandbox({ store: sqliteStore(join(folder, 'idle.db')) })
  let [made, most] = [0, 0]
  async function fill(): Promise<void> {
    while (made < IDLE) {
      await time(sandbox, { session: String(made++) })
      most = Math.max(most, sandbox.stats().sessions)
    }
  }
  await Promise.all(Array.from({ length: AT_ONCE }, fill))
  const memory = sum(residentMb(sandbox.stats().workers.map(({ pid }) => pid)))
  row('The most isolates that 10,000 sessions on SQLite held', String(most))
  row("The workers' memory with all of them made", `${memory.toFixed(0)} MB`)
  const times: number[][] = [[], []]
  for (let index = 0; index < SAMPLES; index++) {
    for (const [column, session] of [undefined, String(index)].entries()) {
      await sleep(20)
      times[column]?.push(await time(sandbox, { session }))
    }
  }
  row('Beside them, a fresh run / a program whose session is rebuilt first', medians(times))
}

console.log('| Measure | Figure |\n| --- | --- |')
await measureWarm('memory', {})
await measureWarm('memory, inline', { isolation: 'inline' })
await measureWarm('SQLite', { store: sqliteStore(join(folder, 'warm.db')) })
await measureIdle()
