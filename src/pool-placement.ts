// Places jobs on workers, in order, and queues the ones there is no room for.
import type { Engines } from './link-choose.ts'
import type { Loss } from './link-types.ts'
import { trackIdle } from './pool-idle.ts'
import type { Job } from './pool-job.ts'
import { createSuspects } from './pool-suspects.ts'
import { createWorkers, type JobMessage, type Worker } from './pool-workers.ts'
import { closed, type Fault, fault, toError } from './shared-errors.ts'
import { MAX_DELAY } from './shared-limits.ts'

export interface Pool {
  nextId: () => number
  submit: (job: Job) => void
  /** Takes back a job that is still waiting. One that was placed leaves when its worker says it is done. */
  withdraw: (job: Job) => void
  /** Whether the job has a worker to itself that the pool, being full, has no other use for. */
  isOnExtraWorker: (job: Job) => boolean
  /** The job no longer needs a worker to itself. */
  share: (job: Job) => void
  /** The job waits between programs, and is evicted when its place is needed. */
  rest: (job: Job, evict: () => void) => void
  wake: (job: Job) => void
  ready: () => Promise<void>
  workers: () => { pid: number; runs: number }[]
  queued: () => number
  close: () => Promise<void>
}

export function createPool({ connect, workers: size, runsPerWorker }: Engines, queueLimit: number): Pool {
  const queue = new Map<Job, NodeJS.Timeout>()
  const survivors = new Set<Job>()
  const awaitingReady = new Set<{ resolve: () => void; reject: (error: Error) => void }>()
  const idle = trackIdle()
  let lastId = 0
  const workers = createWorkers<Job>({ connect, size, onMessage, onLoss, onUnavailable: refuseAll, onChange: pump })
  const suspects = createSuspects({ workers, size, freeWorker, place, onGiveUp: addSurvivor })

  const readyWorkers = (): Worker<Job>[] => workers.all.filter(({ state }) => state === 'ready')
  const queued = (): number => queue.size + survivors.size + suspects.waiting.size
  const workerOf = ({ id }: Job): Worker<Job> | undefined => workers.all.find(({ jobs }) => jobs.has(id))
  /** Places that are taken or promised, on the workers that take new jobs. */
  const taken = (): number => readyWorkers().reduce((sum, { jobs }) => sum + jobs.size, survivors.size)

  function reservedFor(job: Job): Worker<Job> | undefined {
    const worker = workerOf(job)
    return worker?.state === 'reserved' ? worker : undefined
  }

  function freeWorker(): Worker<Job> | undefined {
    return workers.all.find(({ state, jobs }) => state === 'ready' && jobs.size === 0)
  }

  function sharedWorker(): Worker<Job> | undefined {
    const open = readyWorkers().filter(({ jobs }) => jobs.size < runsPerWorker)
    return open.sort((a, b) => a.jobs.size - b.jobs.size)[0]
  }

  /** Places left for new jobs, counting those on workers yet to start and those that idle jobs will give up. */
  function room(): number {
    return Math.max(0, size * runsPerWorker - taken() + idle.places())
  }

  function makeRoom(): void {
    if (workers.all.length >= 2 * size) idle.leaveRetiring()
    idle.free(taken() + queue.size - (workers.canGrow() ? size : workers.active()) * runsPerWorker)
  }

  function setToWork(job: Job, worker: Worker<Job>): void {
    worker.largestPayload = Math.max(worker.largestPayload, job.largestPayload)
    job.awakeSince = performance.now()
  }

  function withdraw(job: Job): void {
    clearTimeout(queue.get(job))
    queue.delete(job)
    survivors.delete(job)
    suspects.waiting.delete(job)
  }

  function place(job: Job, worker: Worker<Job>): void {
    withdraw(job)
    worker.jobs.set(job.id, job)
    worker.served++
    worker.idleBeats = 0
    setToWork(job, worker)
    job.onPlaced(worker.link.send)
  }

  /** Returns whether all of them found a place. */
  function placeAll(jobs: Iterable<Job>): boolean {
    for (const job of jobs) {
      const waiting = survivors.size + queue.size
      let worker = freeWorker()
      if (!worker) workers.grow(waiting)
      // Each worker that is starting is as good as free, so as many jobs wait for those.
      const starting = workers.count('starting') - Math.min(suspects.waiting.size, 1)
      if (!worker && waiting > starting && !workers.canGrow()) worker = sharedWorker()
      if (!worker) return false
      place(job, worker)
    }
    return true
  }

  function pump(): void {
    if (awaitingReady.size > 0) settleReady()
    suspects.pump()
    // A worker that was started for suspects outlasts them only if the pool has room for it.
    const extra = suspects.waiting.size === 0 && workers.all.length > size && workers.active() > size && freeWorker()
    if (extra) workers.dismiss(extra)
    if (placeAll(survivors)) placeAll(queue.keys())
    if (queued() > 0) makeRoom()
  }

  function settleReady(): void {
    if (workers.count('ready') === 0) workers.grow(1)
    else {
      for (const { resolve } of awaitingReady) resolve()
      awaitingReady.clear()
    }
    workers.hold(awaitingReady.size > 0)
  }

  function onMessage(worker: Worker<Job>, message: JobMessage): void {
    const job = worker.jobs.get(message.id)
    if (!job) return
    if (message.type === 'parked') job.awakeSince = undefined
    else if (message.type === 'awake') job.awakeSince = performance.now()
    // The place is freed first, so that whatever the answer sets off can have it.
    else if (message.type === 'declined' || (message.type === 'done' && !message.retained)) {
      worker.jobs.delete(message.id)
      idle.delete(job)
      workers.review(worker)
      pump()
    }
    if (message.type !== 'declined') job.onMessage(message)
    else job.onLoss({ reason: 'it was stuck', cause: 'dismissed', alone: false, allParked: false, declined: true })
  }

  function onLoss({ jobs, stuckTimer }: Worker<Job>, { reason, cause }: Loss): void {
    // The one that has been at work longest is the likeliest culprit, and so the last that suspects should wait behind.
    const lost = [...jobs.values()].sort((a, b) => (b.awakeSince ?? 0) - (a.awakeSince ?? 0))
    const allParked = lost.every(({ awakeSince }) => awakeSince === undefined)
    for (const job of lost) idle.delete(job)
    for (const job of lost)
      job.onLoss({ reason, cause: stuckTimer ? 'stuck' : cause, alone: lost.length === 1, allParked })
  }

  /** A run that is under way has more to lose than a new one, so it waits for as long as there is hope. */
  function refuseAll(reason: Fault, final: boolean): void {
    for (const job of [...(final ? [...suspects.waiting, ...survivors] : []), ...queue.keys()]) {
      withdraw(job)
      job.onRefused(reason)
    }
    for (const { reject } of awaitingReady) reject(toError(reason))
    awaitingReady.clear()
    workers.hold(false)
  }

  function onQueueTimeout(job: Job): void {
    const shortage = workers.shortage(job.queueTimeout)
    // Waiting for a worker to start is not waiting on a full pool, unless none will.
    if (!shortage && [...queue.keys()].indexOf(job) < room()) queue.get(job)?.refresh()
    else {
      withdraw(job)
      const advice = shortage ?? 'Try again later, or raise workers or runsPerWorker.'
      job.onRefused(fault('BUSY', `The sandbox had no room for ${job.queueTimeout} ms. ${advice}`))
    }
  }

  function addSurvivor(job: Job): void {
    survivors.add(job)
    pump()
  }

  function addNew(job: Job): void {
    const outage = workers.outage()
    const worker = queued() === 0 && freeWorker()
    if (outage) job.onRefused(outage)
    else if (worker) place(job, worker)
    else if (queue.size - room() >= queueLimit)
      job.onRefused(
        fault('BUSY', `The sandbox is full and its queueLimit of ${queueLimit} is reached. Try again later.`),
      )
    else {
      queue.set(job, setTimeout(onQueueTimeout, Math.min(job.queueTimeout, MAX_DELAY), job))
      pump()
    }
  }

  workers.grow(1)

  return {
    nextId: () => ++lastId,
    submit(job) {
      if (job.standing === 'new') addNew(job)
      else if (job.standing === 'survivor' || runsPerWorker === 1) addSurvivor(job)
      else {
        suspects.waiting.add(job)
        pump()
      }
    },
    withdraw,
    isOnExtraWorker: (job) => Boolean(reservedFor(job)) && workers.active() >= size,
    share(job) {
      const worker = reservedFor(job)
      if (!worker) return
      worker.state = workers.active() < size ? 'ready' : 'retiring'
      pump()
    },
    rest(job, evict) {
      const worker = workerOf(job)
      job.awakeSince = undefined
      if (worker) idle.add(job, worker, evict)
      if (queued() > 0) makeRoom()
    },
    wake(job) {
      const worker = workerOf(job)
      idle.delete(job)
      if (worker) setToWork(job, worker)
    },
    ready: () =>
      new Promise((resolve, reject) => {
        const outage = workers.outage()
        if (outage) throw toError(outage)
        awaitingReady.add({ resolve, reject })
        settleReady()
      }),
    workers: () =>
      workers.all.flatMap(({ link: { pid }, jobs, state }) =>
        pid === undefined || state === 'killed' ? [] : [{ pid, runs: jobs.size }],
      ),
    queued,
    close() {
      const gone = workers.close()
      refuseAll(closed(), true)
      return gone
    },
  }
}
