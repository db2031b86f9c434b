import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import { until, useSandbox, withTools } from './support.ts'

/** In ms: long enough for a worker to report that a waiting program is parked. */
const PARKING = 60

export const busyPids = (sandbox) => sandbox.stats().workers.flatMap(({ pid, runs }) => (runs > 0 ? pid : []))

/** Signals every worker that has a run, and waits until the sandbox has lost them all. */
export async function killWorkers(sandbox, signal = 'SIGKILL') {
  await until(() => busyPids(sandbox).length > 0)
  const pids = busyPids(sandbox)
  for (const pid of pids) process.kill(pid, signal)
  await until(() => sandbox.stats().workers.every(({ pid }) => !pids.includes(pid)))
}

/**
 * A sandbox whose programs have `tools.crash()`, which answers once their worker has been killed, and `tools.see(x)`.
 * A kill costs a process start, so it waits until every run has asked for it.
 */
export function useCrashes(options = {}, signal = 'SIGKILL') {
  const { sandbox } = useSandbox({ workers: 1, ...options })
  const waiting = []
  let running = 0

  async function killOnceAllWait() {
    await sleep(PARKING)
    if (waiting.length === 0 || waiting.length < running) return
    const released = waiting.splice(0)
    await killWorkers(sandbox, signal)
    for (const release of released) release()
  }

  const crash = () =>
    new Promise((resolve) => {
      waiting.push(resolve)
      killOnceAllWait()
    })

  /** The outcome, with what `tools.see` was given. */
  async function run(code, { tools = {}, providers = [], ...more } = {}) {
    const seen = []
    const see = (value) => void seen.push(value)
    const granted = withTools({ crash, see, ...tools }).providers
    running++
    const outcome = await sandbox.execute({ code, providers: [...granted, ...providers], ...more })
    running--
    killOnceAllWait()
    return { ...outcome, seen }
  }

  async function succeed(code, more = {}) {
    const outcome = await run(code, more)
    assert.equal(outcome.error, undefined, outcome.failure?.stack)
    return outcome
  }

  /** Shows a tool what `body` returns, and checks that the program still holds the same after two kills. */
  async function kept(body, more = {}) {
    const { result, seen } = await succeed(
      `const value = await (async () => { ${body} })()
      await tools.see(value); await tools.crash(); await tools.see(value); await tools.crash()
      return value`,
      more,
    )
    assert.deepEqual(seen, [result, result])
    return result
  }

  return { sandbox, crash, run, succeed, kept }
}
