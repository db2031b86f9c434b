// What a server puts a sandbox through, on default options. Linux only.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import { createSandbox, type Sandbox } from 'isolet'
import { signal } from './resident.ts'

/** A worker is killed above this, so that a broken ceiling cannot take the machine. */
const MEMORY_CAP_MB = 3000

const RUNAWAYS = [
  "'x'.repeat(2e8).split('').length",
  'const a = []; for (let i = 0; ; i++) a.push({ i })',
  'new Array(1e9).fill(0).length',
  "await api.slow(crypto.randomUUID(), 50); 'x'.repeat(2e8).split('').length",
  '[...Array(1e8).keys()].length',
]

/** A load's figures, and whether they were within its thresholds. */
export interface Verdict {
  held: boolean
  [figure: string]: unknown
}

interface Server {
  sandbox: Sandbox
  seen: { sound: number; failed: number; repeated: number; processes: number; workerMb: number }
  /** One run that should succeed, of that many calls that each take `ms`. */
  sound: (calls: number, ms: number) => Promise<void>
  /** Resolves to whether no sound run failed and no call repeated. */
  close: () => Promise<boolean>
}

/** Quicker than asking `ps`, which would miss a peak. */
function rssMb(pid: number): number {
  try {
    return Math.round(Number(readFileSync(`/proc/${pid}/statm`, 'utf8').split(' ')[1]) / 256)
  } catch {
    return 0
  }
}

function openServer(): Server {
  const called = new Set<string>()
  const pids = new Set<number>()
  const seen = { sound: 0, failed: 0, repeated: 0, processes: 0, workerMb: 0 }

  function slow(key: string, ms: number): Promise<string> {
    if (called.has(key)) seen.repeated++
    called.add(key)
    return sleep(ms, key)
  }

  const sandbox = createSandbox({ wallTimeout: 30_000, providers: [{ name: 'api', tools: { slow } }] })
  const watch = setInterval(() => {
    for (const { pid } of sandbox.stats().workers) {
      const mb = rssMb(pid)
      seen.processes = pids.add(pid).size
      seen.workerMb = Math.max(seen.workerMb, mb)
      if (mb > MEMORY_CAP_MB) signal(pid, 'SIGKILL')
    }
  }, 25)

  return {
    sandbox,
    seen,
    async sound(calls, ms) {
      const id = ++seen.sound
      const code = `for (let i = 0; i < ${calls}; i++) await api.slow('${id}.' + i, ${ms}); ${id}`
      const { result, error } = await sandbox.execute({ code })
      if (result === id) return
      seen.failed++
      console.error(`Sound run ${id} failed: ${error}`)
    },
    async close() {
      clearInterval(watch)
      await sandbox.close()
      return seen.failed + seen.repeated === 0
    },
  }
}

const times = (count: number, task: (index: number) => Promise<void>): Promise<unknown> =>
  Promise.all(Array.from({ length: count }, (_, index) => task(index)))

/** 200 clients for 24 s, and every hundredth program is a runaway. */
async function buggy(): Promise<Verdict> {
  const { sandbox, seen, sound, close } = openServer()
  const end = Date.now() + 24_000
  let runs = 0
  await times(200, async (client) => {
    await sleep(client * 15)
    while (Date.now() < end) {
      if (++runs % 100) await sound(3, 1000)
      else await sandbox.execute({ code: RUNAWAYS[(runs / 100) % RUNAWAYS.length] as string })
    }
  })
  const faultless = await close()
  return { ...seen, held: faultless && seen.sound > 1200 && seen.workerMb < 1100 }
}

/** 200 runs of one 3 s call, and a worker is killed as they are placed. */
async function killed(): Promise<Verdict> {
  const { sandbox, seen, sound, close } = openServer()
  await times(8, () => sound(1, 2000))
  const began = Date.now()
  const runs = times(200, () => sound(1, 3000))
  const { pid } = sandbox.stats().workers.at(-1) as { pid: number }
  process.kill(pid, 'SIGKILL')
  await runs
  const ms = Date.now() - began
  const faultless = await close()
  return { ...seen, ms, held: faultless && ms < 7000 && seen.processes <= 8 }
}

/** A burst in a process group that runs a quarter of the time, as under a container's CPU quota. */
async function starved(): Promise<Verdict> {
  const child = spawn(process.execPath, [import.meta.filename], { detached: true, stdio: 'inherit' })
  const exited = once(child, 'exit')
  const signalGroup = (name: NodeJS.Signals): boolean =>
    child.exitCode === null && child.signalCode === null && signal(-(child.pid as number), name)
  // A group that was left stopped would never end.
  function interrupt(): void {
    signalGroup('SIGKILL')
    process.exit(130)
  }
  process.once('SIGINT', interrupt).once('SIGTERM', interrupt)
  for (const end = Date.now() + 45_000; Date.now() < end; ) {
    await sleep(25)
    if (!signalGroup('SIGSTOP')) break
    await sleep(75)
    signalGroup('SIGCONT')
  }
  signalGroup('SIGKILL')
  const [status] = await exited
  process.off('SIGINT', interrupt).off('SIGTERM', interrupt)
  return { held: status === 0 }
}

/** 256 sound runs at once, for which no worker may be replaced. */
async function burst(): Promise<Verdict> {
  const { seen, sound, close } = openServer()
  await times(256, () => sound(1, 500))
  const faultless = await close()
  return { ...seen, held: faultless && seen.processes <= 4 }
}

export const serverLoads = { buggy, killed, starved }

// As the child of `starved`.
if (process.argv[1] === import.meta.filename) {
  const verdict = await burst()
  console.log('burst', verdict)
  process.exitCode = verdict.held ? 0 : 1
}
