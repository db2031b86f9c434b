// Who is blamed when a worker dies, and where the runs that it had are retried.
import type { Death, Job, Standing } from './pool-placement.ts'
import type { Worker, Workers } from './pool-workers.ts'
import { type Fault, fault, outOfMemory } from './shared-errors.ts'

/** Each death adds to a run's suspicion score. At this score, it is retried on a worker of its own. */
const SUSPECT = 2
/** At this score, it stays on a worker of its own for good. */
const CULPRIT = 4
/** The score that a run may gather alone on its worker, with no new call in between, before it fails. */
const GIVE_UP = 8
/** When a run has lasted less than this, the cause may be what the run before it left behind. */
const TOO_EARLY_TO_BLAME_MS = 250
/** How long the suspects' queue may stand still before another worker is started for it. */
const STALL_MS = 500
/** After this many stalls, a suspect shares a worker after all. A culprit never does. */
const MAX_STALLS = 10

/** What the deaths of its workers say about one run so far. */
export const openHistory = () => ({ deaths: 0, suspicion: 0, suspicionAlone: 0 })
type History = ReturnType<typeof openHistory>

/** What a run was doing when its worker died. */
interface RunAtDeath {
  /** Its program was computing, and not parked. */
  awake: boolean
  /** The caller has had a call or a log line from it. */
  seen: boolean
  /** Why it has no journal, if it has none. */
  noJournal: string | undefined
  spent: number
  memoryLimit: number
}

export const workerLost = (what: string): Fault =>
  fault('WORKER_LOST', `${what} Tools it called may have run; check before trying again.`)

/** 2 if the run may well have been the cause, 1 if that cannot be ruled out, and else 0. */
function suspicionOf({ cause, allParked }: Death, awake: boolean): number {
  if (cause === 'dismissed') return 0
  if (!awake) return cause === 'memory' && allParked ? 1 : 0
  return cause === 'memory' || cause === 'crash' ? 2 : 1
}

/** Adds the death to the run's history, and says how the run goes on, or how it ends. */
export function judgeCrash(death: Death, history: History, run: RunAtDeath): Standing | Fault {
  const { awake, seen, noJournal, spent, memoryLimit } = run
  const suspicion = suspicionOf(death, awake)
  const canRetry = !noJournal || !seen
  const doubtful = (history.deaths++ === 0 && (seen ? !awake : spent < TOO_EARLY_TO_BLAME_MS)) || death.justShared
  history.suspicion += suspicion
  if (death.alone && death.cause !== 'stuck') history.suspicionAlone += suspicion * suspicion

  const died = `The worker died during the run (${death.reason}).`
  if (death.cause === 'memory' && death.alone && !(doubtful && canRetry)) return outOfMemory(memoryLimit)
  if (!canRetry) return workerLost(`${died} The run could not be recovered, because ${noJournal}.`)
  if (history.suspicionAlone >= GIVE_UP)
    return workerLost(`${died} It has brought down every worker that it was given.`)
  if (history.suspicion >= CULPRIT) return 'culprit'
  return history.suspicion >= SUSPECT && suspicion > 0 ? 'suspect' : 'survivor'
}

type Place = (job: Job, worker: Worker) => void

/**
 * Finds workers of their own for the jobs that may have killed one. Most are innocent and soon done, so they go through
 * one worker in turn, and another is started only when that one is held up. `onGiveUp` takes over a suspect that
 * will share a worker after all.
 */
export function createSuspects(workers: Workers, size: number, place: Place, onGiveUp: (job: Job) => void) {
  const waiting = new Set<Job>()
  let stall: NodeJS.Timeout | undefined
  let stalls = 0

  const mayReserve = (): boolean => workers.count('reserved') < size

  function onStall(): void {
    stall = undefined
    if (waiting.size === 0) return
    if (mayReserve()) workers.grow(1, 1)
    if (workers.count('starting') === 0 && ++stalls >= MAX_STALLS)
      for (const job of waiting) if (job.standing === 'suspect' && waiting.delete(job)) onGiveUp(job)
    pump()
  }

  function pump(): void {
    for (const job of waiting) {
      const worker = mayReserve() ? workers.findFree() : undefined
      if (!worker) break
      workers.reserve(worker)
      stalls = 0
      stall?.refresh()
      place(job, worker)
    }
    if (waiting.size === 0) return
    if (workers.count('reserved') === 0) workers.grow(1, 1)
    stall ??= setTimeout(onStall, STALL_MS).unref()
  }

  return { waiting, pump }
}
