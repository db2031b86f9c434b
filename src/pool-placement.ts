// Places runs on workers, in order, and queues the ones there is no room for.

import type { Engines } from './link-choose.ts'
import type { Link, Loss } from './link-types.ts'
import { createWorkers, type JobMessage, type Worker } from './pool-workers.ts'
import { closed, type Fault, fault, toError } from './shared-errors.ts'
import { MAX_DELAY } from './shared-limits.ts'
import type { FromExecution } from './shared-protocol.ts'

/** How long, in ms, retries may go without progress before a worker is set aside for them. */
const STALL = 500

/** An execution, as the pool sees it. */
export interface Job {
  id: number
  /** How long it may wait on a full pool, in ms. */
  queueTimeout: number
  /** The most that one of its messages may hold, in bytes. */
  largestPayload: number
  /** Set for a retry, which has a worker to itself. */
  exclusive: boolean
  onPlaced: (send: Link['send']) => void
  onMessage: (message: FromExecution) => void
  /** `onlyJob` says that nothing else on the worker can have been the cause. */
  onLoss: (loss: Loss, onlyJob: boolean) => void
  onRefused: (fault: Fault) => void
}

export interface Pool {
  nextId: () => number
  submit: (job: Job) => void
  /** Takes back a job that is still waiting. One that was placed leaves when its worker says it is done. */
  withdraw: (job: Job) => void
  /** Lets other jobs onto the worker that this one had to itself. */
  share: (job: Job) => void
  ready: () => Promise<void>
  workers: () => { pid: number; runs: number }[]
  queued: () => number
  close: () => Promise<void>
}

export function createPool({ connect, workers: size, runsPerWorker }: Engines, queueLimit: number): Pool {
  const queue = new Map<Job, NodeJS.Timeout>()
  const retries = new Set<Job>()
  const awaitingReady = new Set<{ resolve: () => void; reject: (error: Error) => void }>()
  let lastId = 0
  let stall: NodeJS.Timeout | undefined
  const workers = createWorkers<Job>({
    connect,
    size,
    onMessage,
    onLoss,
    onUnavailable: refuseAll,
    onChange: pump,
  })

  const isExclusive = ({ jobs }: Worker<Job>): boolean =>
    jobs.size === 1 && Boolean(jobs.values().next().value?.exclusive)
  const freeWorker = (): Worker<Job> | undefined =>
    workers.all.find(({ state, jobs }) => state === 'ready' && jobs.size === 0)

  /** Places not taken, counting those on workers yet to start. */
  function room(): number {
    const ready = workers.all.filter(({ state }) => state === 'ready')
    const taken = ready.reduce((sum, worker) => sum + (isExclusive(worker) ? runsPerWorker : worker.jobs.size), 0)
    return Math.max(0, size * runsPerWorker - taken)
  }

  function sharedWorker(): Worker<Job> | undefined {
    const open = workers.all.filter(
      (worker) => worker.state === 'ready' && worker.jobs.size < runsPerWorker && !isExclusive(worker),
    )
    return open.sort((a, b) => a.jobs.size - b.jobs.size)[0]
  }

  function withdraw(job: Job): void {
    clearTimeout(queue.get(job))
    queue.delete(job)
    retries.delete(job)
  }

  function place(job: Job, worker: Worker<Job>): void {
    withdraw(job)
    worker.jobs.set(job.id, job)
    worker.largestPayload = Math.max(worker.largestPayload, job.largestPayload)
    if (job.exclusive) stall?.refresh()
    worker.served++
    worker.idleBeats = 0
    job.onPlaced(worker.link.send)
  }

  function pump(): void {
    if (awaitingReady.size > 0) settleReady()
    for (const job of retries) {
      const worker = freeWorker()
      if (!worker) break
      place(job, worker)
    }
    for (const job of queue.keys()) {
      let worker = freeWorker()
      if (!worker) workers.grow(retries.size + queue.size)
      // Each worker that is starting is as good as free, so as many runs wait for those.
      if (!worker && retries.size + queue.size > workers.count('starting') && !workers.canGrow())
        worker = sharedWorker()
      if (!worker) break
      place(job, worker)
    }
    if (retries.size > 0) workers.grow(retries.size)
    if (obstacle()) stall ??= setTimeout(clearObstacle, STALL).unref()
  }

  /** A retry needs an empty worker and then keeps others off it, and either can last as long as a run does. */
  function obstacle(): Worker<Job> | undefined {
    if (retries.size === 0 && (queue.size === 0 || runsPerWorker === 1)) return undefined
    const ready = workers.all.filter((worker) => worker.state === 'ready' && (retries.size > 0 || isExclusive(worker)))
    return workers.count('starting') > 0 ? undefined : ready.sort((a, b) => a.jobs.size - b.jobs.size)[0]
  }

  /** Retiring that worker lets another start in its place. */
  function clearObstacle(): void {
    stall = undefined
    const worker = obstacle()
    if (!worker) return
    workers.retire(worker)
    pump()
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
    const leaves = message.type === 'declined' || (message.type === 'done' && !message.retained)
    // The place is freed first, so that whatever the answer sets off can have it.
    if (leaves) {
      worker.jobs.delete(message.id)
      workers.review(worker)
      pump()
    }
    if (message.type !== 'declined') job.onMessage(message)
    else job.onLoss({ reason: 'it was stuck', outOfMemory: false, lasting: false }, false)
  }

  function onLoss({ jobs, stuckTimer }: Worker<Job>, loss: Loss): void {
    for (const job of jobs.values()) job.onLoss(loss, jobs.size === 1 && !stuckTimer)
  }

  function refuseAll(reason: Fault): void {
    for (const job of [...retries, ...queue.keys()]) {
      withdraw(job)
      job.onRefused(reason)
    }
    for (const { reject } of awaitingReady) reject(toError(reason))
    awaitingReady.clear()
    workers.hold(false)
  }

  function onQueueTimeout(job: Job): void {
    // Waiting for a worker to start is not waiting on a full pool.
    if ([...queue.keys()].indexOf(job) < room()) queue.get(job)?.refresh()
    else {
      withdraw(job)
      job.onRefused(
        fault(
          'BUSY',
          `The sandbox had no room for ${job.queueTimeout} ms. Try again later, or raise workers or runsPerWorker.`,
        ),
      )
    }
  }

  function submit(job: Job): void {
    const outage = workers.outage()
    const worker = queue.size + retries.size === 0 && freeWorker()
    if (outage) job.onRefused(outage)
    else if (worker) place(job, worker)
    else if (!job.exclusive && queue.size - room() >= queueLimit) {
      job.onRefused(
        fault('BUSY', `The sandbox is full and its queueLimit of ${queueLimit} is reached. Try again later.`),
      )
    } else {
      if (job.exclusive) retries.add(job)
      else queue.set(job, setTimeout(onQueueTimeout, Math.min(job.queueTimeout, MAX_DELAY), job))
      pump()
    }
  }

  workers.grow(1)

  return {
    nextId: () => ++lastId,
    submit,
    withdraw,
    share(job) {
      job.exclusive = false
      pump()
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
    queued: () => queue.size + retries.size,
    close() {
      const gone = workers.close()
      refuseAll(closed())
      return gone
    },
  }
}
