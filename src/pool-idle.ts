// Jobs that keep their isolate only while nothing else needs its place.
import type { Job } from './pool-job.ts'
import type { Worker } from './pool-workers.ts'

interface Idle {
  /** `evict` must end the job. */
  add: (job: Job, worker: Worker<Job>, evict: () => void) => void
  /** The job is at work again, or gone. */
  delete: (job: Job) => void
  /** How many places on ready workers they take up, those that are on their way out included. */
  places: () => number
  /** Sees to it that this many of those places are being freed, the longest idle first. */
  free: (wanted: number) => void
  /** Lets the retiring workers end. */
  leaveRetiring: () => void
}

export function trackIdle(): Idle {
  const idle = new Map<Job, { worker: Worker<Job>; evict: (() => void) | undefined }>()
  const on = (state: Worker<Job>['state']) => [...idle.values()].filter(({ worker }) => worker.state === state)

  function evictAll(members: ReturnType<typeof on>): void {
    for (const member of members) {
      const { evict } = member
      member.evict = undefined
      evict?.()
    }
  }

  return {
    add: (job, worker, evict) => void idle.set(job, { worker, evict }),
    delete: (job) => void idle.delete(job),
    places: () => on('ready').length,
    free: (wanted) => evictAll(on('ready').slice(0, Math.max(0, wanted))),
    leaveRetiring: () => evictAll(on('retiring')),
  }
}
