// Finds workers of their own for the jobs that may have killed one. Most are innocent and done with in a moment, so
// they go through one worker in turn, and another is started only when that one is held up.
import type { Job } from './pool-job.ts'
import type { Worker, Workers } from './pool-workers.ts'

/** How long, in ms, the line may stand still before another worker is started for it. */
const STALL = 500
/** Stalls after which a mere suspect gives up on a worker of its own. */
const STALLS_ENDURED = 10

interface SuspectsOptions {
  workers: Workers<Job>
  /** The most workers that may be reserved at once. */
  size: number
  freeWorker: () => Worker<Job> | undefined
  place: (job: Job, worker: Worker<Job>) => void
  /** Takes over a suspect that will share a worker after all. */
  onGiveUp: (job: Job) => void
}

interface Suspects {
  waiting: Set<Job>
  pump: () => void
}

export function createSuspects({ workers, size, freeWorker, place, onGiveUp }: SuspectsOptions): Suspects {
  const waiting = new Set<Job>()
  let stall: NodeJS.Timeout | undefined
  let stalls = 0

  const mayReserve = (): boolean => workers.count('reserved') < size

  function onStall(): void {
    stall = undefined
    if (waiting.size === 0) return
    if (mayReserve()) workers.grow(1, 1)
    if (workers.count('starting') === 0 && ++stalls >= STALLS_ENDURED)
      for (const job of waiting) if (job.standing === 'suspect' && waiting.delete(job)) onGiveUp(job)
    pump()
  }

  function pump(): void {
    for (const job of waiting) {
      const worker = mayReserve() ? freeWorker() : undefined
      if (!worker) break
      worker.state = 'reserved'
      stalls = 0
      stall?.refresh()
      place(job, worker)
    }
    if (waiting.size === 0) return
    if (workers.count('reserved') === 0) workers.grow(1, 1)
    stall ??= setTimeout(onStall, STALL).unref()
  }

  return { waiting, pump }
}
