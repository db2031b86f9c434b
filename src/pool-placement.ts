// Places runs on workers, in order, and queues the ones there is no room for.

import { createFleet, type Worker } from './pool-workers.ts'
import { closed, type Fault, fault, toError } from './shared-errors.ts'
import {
  type Link,
  type LinkEvents,
  type Loss,
  MAX_DELAY,
  type RunMessage,
  type TenantMessage,
} from './shared-protocol.ts'

/** How long, in ms, retries may go without progress before a worker is set aside for them. */
const STALL = 500

/** An execution, as the pool sees it. */
export interface Tenant {
  id: number
  /** How long it may wait on a full pool, in ms. */
  patience: number
  /** The most that one of its messages may hold, in bytes. */
  largestPayload: number
  /** Set for a retry, which has a worker to itself. */
  alone: boolean
  onPlaced: (send: Link['send']) => void
  onMessage: (message: RunMessage) => void
  /** `onlyRun` says that nothing else on the worker can have been the cause. */
  onLoss: (loss: Loss, onlyRun: boolean) => void
  onRefused: (fault: Fault) => void
}

interface PoolOptions {
  connect: (events: LinkEvents) => Link
  workers: number
  runsPerWorker: number
  queueLimit: number
  replaceable: boolean
}

export interface Pool {
  submit: (tenant: Tenant) => void
  /** Takes back a tenant that is still waiting. One that was placed leaves when its worker says it is done. */
  withdraw: (tenant: Tenant) => void
  ready: () => Promise<void>
  workers: () => { pid: number; runs: number }[]
  queued: () => number
  close: () => Promise<void>
}

export function createPool({ connect, workers: size, runsPerWorker, queueLimit, replaceable }: PoolOptions): Pool {
  const queue = new Map<Tenant, NodeJS.Timeout>()
  const retries = new Set<Tenant>()
  const awaitingReady = new Set<{ resolve: () => void; reject: (error: Error) => void }>()
  let stall: NodeJS.Timeout | undefined
  const fleet = createFleet<Tenant>({
    connect,
    size,
    replaceable,
    onMessage,
    onLoss,
    onUnavailable: refuseAll,
    onChange: pump,
  })

  const isExclusive = ({ tenants }: Worker<Tenant>): boolean =>
    tenants.size === 1 && Boolean(tenants.values().next().value?.alone)
  const freeWorker = (): Worker<Tenant> | undefined =>
    fleet.workers.find(({ state, tenants }) => state === 'ready' && tenants.size === 0)

  /** Places not taken, counting those on workers yet to start. */
  function room(): number {
    const ready = fleet.workers.filter(({ state }) => state === 'ready')
    const taken = ready.reduce((sum, worker) => sum + (isExclusive(worker) ? runsPerWorker : worker.tenants.size), 0)
    return Math.max(0, size * runsPerWorker - taken)
  }

  function sharedWorker(): Worker<Tenant> | undefined {
    const open = fleet.workers.filter(
      (worker) => worker.state === 'ready' && worker.tenants.size < runsPerWorker && !isExclusive(worker),
    )
    return open.sort((a, b) => a.tenants.size - b.tenants.size)[0]
  }

  function withdraw(tenant: Tenant): void {
    clearTimeout(queue.get(tenant))
    queue.delete(tenant)
    retries.delete(tenant)
  }

  function place(tenant: Tenant, worker: Worker<Tenant>): void {
    withdraw(tenant)
    worker.tenants.set(tenant.id, tenant)
    worker.largestPayload = Math.max(worker.largestPayload, tenant.largestPayload)
    if (tenant.alone) stall?.refresh()
    worker.served++
    worker.idleBeats = 0
    tenant.onPlaced(worker.link.send)
  }

  function pump(): void {
    if (awaitingReady.size > 0) settleReady()
    for (const tenant of retries) {
      const worker = freeWorker()
      if (!worker) break
      place(tenant, worker)
    }
    for (const tenant of queue.keys()) {
      let worker = freeWorker()
      if (!worker) fleet.grow(retries.size + queue.size)
      // Each worker that is starting is as good as free, so as many runs wait for those.
      if (!worker && retries.size + queue.size > fleet.count('starting') && !fleet.canGrow()) worker = sharedWorker()
      if (!worker) break
      place(tenant, worker)
    }
    if (retries.size > 0) fleet.grow(retries.size)
    if (obstacle()) stall ??= setTimeout(clearObstacle, STALL).unref()
  }

  /** A retry needs an empty worker and then keeps others off it, and either can last as long as a run does. */
  function obstacle(): Worker<Tenant> | undefined {
    if (retries.size === 0 && (queue.size === 0 || runsPerWorker === 1)) return undefined
    const ready = fleet.workers.filter(
      (worker) => worker.state === 'ready' && (retries.size > 0 || isExclusive(worker)),
    )
    return fleet.count('starting') > 0 ? undefined : ready.sort((a, b) => a.tenants.size - b.tenants.size)[0]
  }

  /** Lets that worker drain, so that another can start in its place. */
  function clearObstacle(): void {
    stall = undefined
    const worker = obstacle()
    if (!worker) return
    worker.worn = true
    fleet.review(worker)
    pump()
  }

  function settleReady(): void {
    if (fleet.count('ready') === 0) fleet.grow(1)
    else {
      for (const { resolve } of awaitingReady) resolve()
      awaitingReady.clear()
    }
    fleet.hold(awaitingReady.size > 0)
  }

  function onMessage(worker: Worker<Tenant>, message: TenantMessage): void {
    const tenant = worker.tenants.get(message.id)
    if (!tenant) return
    const leaves = message.type === 'declined' || (message.type === 'done' && !message.retained)
    // The place is freed first, so that whatever the answer sets off can have it.
    if (leaves) {
      worker.tenants.delete(message.id)
      fleet.review(worker)
      pump()
    }
    if (message.type !== 'declined') tenant.onMessage(message)
    else tenant.onLoss({ reason: 'it was stuck', outOfMemory: false, lasting: false }, false)
  }

  function onLoss({ tenants, stuckTimer }: Worker<Tenant>, loss: Loss): void {
    for (const tenant of tenants.values()) tenant.onLoss(loss, tenants.size === 1 && !stuckTimer)
  }

  function refuseAll(reason: Fault): void {
    for (const tenant of [...retries, ...queue.keys()]) {
      withdraw(tenant)
      tenant.onRefused(reason)
    }
    for (const { reject } of awaitingReady) reject(toError(reason))
    awaitingReady.clear()
    fleet.hold(false)
  }

  function losePatience(tenant: Tenant): void {
    // Waiting for a worker to start is not waiting on a full pool.
    if ([...queue.keys()].indexOf(tenant) < room()) queue.get(tenant)?.refresh()
    else {
      withdraw(tenant)
      tenant.onRefused(
        fault(
          'BUSY',
          `The sandbox had no room for ${tenant.patience} ms. Try again later, or raise workers or runsPerWorker.`,
        ),
      )
    }
  }

  function submit(tenant: Tenant): void {
    const outage = fleet.outage()
    const worker = queue.size + retries.size === 0 && freeWorker()
    if (outage) tenant.onRefused(outage)
    else if (worker) place(tenant, worker)
    else if (!tenant.alone && queue.size - room() >= queueLimit) {
      tenant.onRefused(
        fault('BUSY', `The sandbox is full and its queueLimit of ${queueLimit} is reached. Try again later.`),
      )
    } else {
      if (tenant.alone) retries.add(tenant)
      else queue.set(tenant, setTimeout(losePatience, Math.min(tenant.patience, MAX_DELAY), tenant))
      pump()
    }
  }

  fleet.grow(1)

  return {
    submit,
    withdraw,
    ready: () =>
      new Promise((resolve, reject) => {
        const outage = fleet.outage()
        if (outage) throw toError(outage)
        awaitingReady.add({ resolve, reject })
        settleReady()
      }),
    workers: () =>
      fleet.workers.flatMap(({ link: { pid }, tenants, state }) =>
        pid === undefined || state === 'killed' ? [] : [{ pid, runs: tenants.size }],
      ),
    queued: () => queue.size + retries.size,
    close() {
      const gone = fleet.close()
      refuseAll(closed())
      return gone
    },
  }
}
