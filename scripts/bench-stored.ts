// What stored runs cost: many that wait, and resuming a long one. Run by `npm run bench:stored`.
import assert from 'node:assert/strict'
import { mkdtempSync, rmSync, statSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { createSandbox, type ResumeRequest, type Sandbox, type SandboxOptions, type Store } from 'isolet'
import { sqliteStore } from 'isolet/sqlite'
import { median, residentMb, sum } from './resident.ts'

const WAITING = 10_000
const AT_ONCE = 8
const LENGTHS = [1000, 10_000]
const REPETITIONS = 15
const WARM_UPS = 3

const folder = mkdtempSync(join(tmpdir(), 'isolet-stored-'))
process.on('exit', () => rmSync(folder, { recursive: true, force: true }))
const row = (what: string, figure: string): void => console.log(`| ${what} | ${figure} |`)

let effects = 0
function effect(value: unknown): unknown {
  effects++
  return value
}
const grant: SandboxOptions = {
  workers: 1,
  providers: [{ name: 'bank', tools: { note: effect, pay: { needsApproval: true, execute: effect } } }],
  approve: ({ needsApproval }) => (needsApproval ? 'suspend' : true),
}

/** Makes that many calls in turn and suspends. Gives the request that approves the call which waits. */
async function suspendAfter(sandbox: Sandbox, calls: number): Promise<ResumeRequest> {
  const code = `let total = 0
    for (let id = 0; id < ${calls}; id++) total += (await bank.note({ id, count: 1 })).count
    return await bank.pay(total)`
  const { suspended, error } = await sandbox.execute({ code })
  assert.ok(suspended, error)
  const decisions = Object.fromEntries(suspended.pending.map(({ callId }) => [callId, true]))
  return { runId: suspended.runId, decisions }
}

/** In ms, from the call of `resume` to the run's stored outcome. */
async function timeResume(sandbox: Sandbox, request: ResumeRequest, calls: number): Promise<number> {
  const before = effects
  const began = performance.now()
  const outcome = await sandbox.resume(request)
  const took = performance.now() - began
  assert.deepEqual([outcome, effects - before], [{ result: calls, logs: [] }, 1])
  return took
}

/** Gives a function that puts the run back as it is now, which is far quicker than making another. */
async function snapshot(store: Store, runId: string): Promise<() => Promise<void>> {
  const entries = await store.read(runId)
  return async () => {
    await store.delete(runId)
    for (const [at, entry] of entries.entries()) await store.append(runId, at, entry, Date.now() + 600_000)
  }
}

async function measureResuming(isolation: 'process' | 'inline'): Promise<void> {
  const store = sqliteStore(join(folder, `${isolation}.db`))
  await using sandbox = createSandbox({ ...grant, isolation, store })
  const trials = []
  for (const calls of LENGTHS) {
    const request = await suspendAfter(sandbox, calls)
    trials.push({ calls, request, restore: await snapshot(store, request.runId), times: [] as number[] })
  }
  // They alternate, so that a busy spell slows them alike.
  for (let index = 0; index < WARM_UPS + REPETITIONS; index++) {
    for (const { calls, request, restore, times } of trials) {
      await restore()
      await sleep(20)
      times.push(await timeResume(sandbox, request, calls))
    }
  }
  const medians = trials.map(({ times }) => median(times.slice(WARM_UPS)).toFixed(0))
  row(`Resuming a run of 1,000 / 10,000 calls from SQLite (${isolation})`, `${medians.join(' / ')} ms`)
}

async function measureWaiting(): Promise<void> {
  const file = join(folder, 'waiting.db')
  await using sandbox = createSandbox({ ...grant, store: sqliteStore(file) })
  const requests: ResumeRequest[] = []
  let asked = 0

  /** Gives the workers' resident MB once that many runs wait. */
  async function fillTo(count: number): Promise<string> {
    const fill = async (): Promise<void> => {
      while (asked < count) {
        asked++
        requests.push(await suspendAfter(sandbox, 1))
      }
    }
    await Promise.all(Array.from({ length: AT_ONCE }, fill))
    await sandbox.ready()
    await sleep(1000)
    return sum(residentMb(sandbox.stats().workers.map(({ pid }) => pid))).toFixed(0)
  }

  const memory = [await fillTo(WAITING / 10), await fillTo(WAITING)]
  const { workers, running, queued, retained } = sandbox.stats()
  const held = sum(workers.map(({ runs }) => runs))
  assert.deepEqual([held, running, queued, retained], [0, 0, 0, 0])
  row('Isolates held by 10,000 suspended runs', String(held))
  row("The workers' memory with 1,000 / 10,000 suspended runs", `${memory.join(' / ')} MB`)
  row('The SQLite file, for each of them', `${(statSync(file).size / WAITING / 1024).toFixed(1)} KB`)
  const times: number[] = []
  for (const request of requests.filter((_, index) => index % 100 === 0))
    times.push(await timeResume(sandbox, request, 1))
  row('Resuming one of them', `${median(times).toFixed(1)} ms`)
}

console.log('| Measure | Figure |\n| --- | --- |')
await measureResuming('process')
await measureResuming('inline')
await measureWaiting()
