// Places executions on workers, in order, and queues those that there is no room for.
import type { Link, LinkEvents, Loss } from './link-types.ts'
import { createSuspects } from './pool-crashes.ts'
import { createWorkers, type JobMessage, type Worker } from './pool-workers.ts'
import { closed, type Fault, fault, toError } from './shared-errors.ts'
import { MAX_DELAY } from './shared-limits.ts'
import type { FromExecution } from './shared-protocol.ts'

/** With more runs than this on each worker, another is worth its start even if it has no core of its own. */
const CROWDED_RUNS = 16
/** For how many heartbeats the memory of an ended job may stay resident. */
const LINGERING_BEATS = 2

/**
 * A `'new'` job waits its turn in the queue. The rest have lost a worker and go first: a `'survivor'` to any worker,
 * and a `'suspect'` or a `'culprit'` to one of its own. A suspect shares after all if none can be had.
 */
export type Standing = 'new' | 'survivor' | 'suspect' | 'culprit'

export interface Death extends Loss {
  /** Nothing else was on the worker. */
  alone: boolean
  /** Another job had ended so recently that its memory may have been the cause. */
  justShared?: boolean
  /** Every program there was parked, so there is no obvious cause. */
  allParked: boolean
  /** The worker handed the job back without starting it. */
  declined?: boolean
}

/** An execution, as the pool sees it. */
export interface Job {
  id: number
  standing: Standing
  /** How long a new one may wait on a full pool, in ms. */
  queueTimeout: number
  /** The most that one of its messages may hold, in bytes. */
  largestPayload: number
  /** When its program was started or last woken. Absent while that is parked. */
  awakeSince: number | undefined
  onPlaced: (send: Link['send']) => void
  onMessage: (message: FromExecution) => void
  /** The isolate went with its worker. */
  onLoss: (death: Death) => void
  onRefused: (fault: Fault) => void
}

/** `onEvict` ends the job, and is absent once it has been called. */
type IdleJob = { worker: Worker; onEvict: (() => void) | undefined }

export interface Engines {
  connect: (events: LinkEvents) => Link
  /** How many may take runs at once. */
  workers: number
  /** How many are started before runs share one. The rest start only when those are crowded or silent. */
  eagerWorkers: number
  runsPerWorker: number
}

/** It has missed its heartbeats, so a run that shared it might wait until it is replaced. */
const isSilent = ({ silentBeats }: Worker): boolean => silentBeats >= 2

export type Pool = ReturnType<typeof createPool>

export function createPool({ connect, workers: size, eagerWorkers, runsPerWorker }: Engines, queueLimit: number) {
  const queue = new Map<Job, NodeJS.Timeout>()
  const survivors = new Set<Job>()
  const awaitingReady = new Set<{ resolve: () => void; reject: (error: Error) => void }>()
  /** Jobs that keep their isolate only while nothing else needs its place, the longest idle first. */
  const idle = new Map<Job, IdleJob>()
  let lastId = 0
  const workers = createWorkers({ connect, size, onMessage, onLoss, onUnavailable: refuseAll, onChange: pump })
  const suspects = createSuspects(workers, size, place, addSurvivor)

  const readyWorkers = (): Worker[] => workers.all.filter(({ state }) => state === 'ready')
  const queued = (): number => queue.size + survivors.size + suspects.waiting.size
  const workerOf = ({ id }: Job): Worker | undefined => workers.all.find(({ jobs }) => jobs.has(id))
  const idleOn = (state: Worker['state']): IdleJob[] =>
    [...idle.values()].filter(({ worker }) => worker.state === state)
  /** Places that are taken or promised, on the workers that take new jobs. */
  const taken = (): number => readyWorkers().reduce((sum, { jobs }) => sum + jobs.size, survivors.size)
  /** Places left for new jobs, counting those on workers yet to start and those that idle jobs will give up. */
  const room = (): number => Math.max(0, size * runsPerWorker - taken() + idleOn('ready').length)

  function reservedFor(job: Job): Worker | undefined {
    const worker = workerOf(job)
    return worker?.state === 'reserved' ? worker : undefined
  }

  function sharedWorker(): Worker | undefined {
    const open = readyWorkers().filter(({ jobs }) => jobs.size < runsPerWorker)
    return open.sort((a, b) => Number(isSilent(a)) - Number(isSilent(b)) || a.jobs.size - b.jobs.size)[0]
  }

  /** Evicts as many idle jobs as the queue needs places, and any that keep a retiring worker from making way. */
  function makeRoom(): void {
    const lacking = taken() + queue.size - (workers.canGrow() ? size : workers.active()) * runsPerWorker
    const blocking = workers.all.length >= 2 * size ? idleOn('retiring') : []
    for (const job of [...blocking, ...idleOn('ready').slice(0, Math.max(0, lacking))]) {
      const { onEvict } = job
      job.onEvict = undefined
      onEvict?.()
    }
  }

  function markAwake(job: Job, worker: Worker): void {
    worker.largestPayload = Math.max(worker.largestPayload, job.largestPayload)
    job.awakeSince = performance.now()
  }

  /** Takes back a job that is still waiting. One that was placed leaves when its worker says it is done. */
  function withdraw(job: Job): void {
    clearTimeout(queue.get(job))
    queue.delete(job)
    survivors.delete(job)
    suspects.waiting.delete(job)
  }

  function place(job: Job, worker: Worker): void {
    withdraw(job)
    worker.jobs.set(job.id, job)
    worker.served++
    worker.idleBeats = 0
    markAwake(job, worker)
    job.onPlaced(worker.link.send)
  }

  /** Returns whether all of them found a place. */
  function placeAll(jobs: Iterable<Job>): boolean {
    for (const job of jobs) {
      const waiting = survivors.size + queue.size
      let worker = workers.findFree()
      const isCrowded = taken() + queue.size > eagerWorkers * Math.min(runsPerWorker, CROWDED_RUNS)
      const extra = isCrowded || (taken() > 0 && readyWorkers().every(isSilent)) ? 0 : eagerWorkers - size
      if (!worker) workers.grow(waiting, extra)
      // Each worker that is starting is as good as free, so as many jobs wait for those.
      const starting = workers.count('starting') - Math.min(suspects.waiting.size, 1)
      if (!worker && waiting > starting && !workers.canGrow(extra)) worker = sharedWorker()
      if (!worker) return false
      place(job, worker)
    }
    return true
  }

  function pump(): void {
    if (awaitingReady.size > 0) settleReady()
    suspects.pump()
    // A worker that was started for suspects outlasts them only if the pool has room for it.
    const extra =
      suspects.waiting.size === 0 && workers.all.length > size && workers.active() > size && workers.findFree()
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

  function onMessage(worker: Worker, message: JobMessage): void {
    const job = worker.jobs.get(message.id)
    if (!job) return
    if (message.type === 'parked') job.awakeSince = undefined
    else if (message.type === 'awake') job.awakeSince = performance.now()
    // The place is freed first, so that whatever the answer sets off can have it.
    else if (message.type === 'declined' || (message.type === 'done' && !message.retained)) {
      worker.jobs.delete(message.id)
      worker.beatsSinceShared = worker.jobs.size > 0 ? 0 : Infinity
      idle.delete(job)
      workers.review(worker)
      pump()
    }
    if (message.type !== 'declined') job.onMessage(message)
    else job.onLoss({ reason: 'it was stuck', cause: 'dismissed', alone: false, allParked: false, declined: true })
  }

  function onLoss({ jobs, stuckTimer, beatsSinceShared }: Worker, { reason, cause }: Loss): void {
    // The job that has computed longest is the likeliest culprit. It is retried last, so that it holds up no other.
    const lost = [...jobs.values()].sort((a, b) => (b.awakeSince ?? 0) - (a.awakeSince ?? 0))
    const allParked = lost.every(({ awakeSince }) => awakeSince === undefined)
    const [alone, justShared] = [lost.length === 1, beatsSinceShared <= LINGERING_BEATS]
    for (const job of lost) idle.delete(job)
    for (const job of lost) job.onLoss({ reason, cause: stuckTimer ? 'stuck' : cause, alone, justShared, allParked })
  }

  /** A run that is under way has more to lose than a new one, so it is refused only when no later attempt can succeed. */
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
    const worker = queued() === 0 && workers.findFree()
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
    nextId: (): number => ++lastId,
    submit(job: Job): void {
      if (job.standing === 'new') addNew(job)
      else if (job.standing === 'survivor' || runsPerWorker === 1) addSurvivor(job)
      else {
        suspects.waiting.add(job)
        pump()
      }
    },
    withdraw,
    /** Whether the job has a worker to itself that the pool, being full, has no other use for. */
    isOnExtraWorker: (job: Job): boolean => Boolean(reservedFor(job)) && workers.active() >= size,
    /** The job no longer needs a worker to itself. */
    share(job: Job): void {
      const worker = reservedFor(job)
      if (!worker) return
      workers.release(worker)
      pump()
    },
    /** The job waits between programs, and is evicted when its place is needed. */
    rest(job: Job, onEvict: () => void): void {
      const worker = workerOf(job)
      job.awakeSince = undefined
      if (worker) idle.set(job, { worker, onEvict })
      if (queued() > 0) makeRoom()
    },
    wake(job: Job): void {
      const worker = workerOf(job)
      idle.delete(job)
      if (worker) markAwake(job, worker)
    },
    ready: (): Promise<void> =>
      new Promise((resolve, reject) => {
        const outage = workers.outage()
        if (outage) throw toError(outage)
        awaitingReady.add({ resolve, reject })
        settleReady()
      }),
    workers: (): { pid: number; runs: number }[] =>
      workers.all.flatMap(({ link: { pid }, jobs, state }) =>
        pid === undefined || state === 'killed' ? [] : [{ pid, runs: jobs.size }],
      ),
    queued,
    close(): Promise<void> {
      const gone = workers.close()
      refuseAll(closed(), true)
      return gone
    },
  }
}
