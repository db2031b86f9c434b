// An execution on the caller's side: one isolate's place in the pool. Whoever drives it decides which turn it is on.
import { pausingKinds } from './call-table.ts'
import type { Link, Loss } from './link-types.ts'
import type { Grant } from './options-read.ts'
import type { Job, Pool } from './pool-placement.ts'
import type { Packet } from './shared-codec-format.ts'
import type { Fault } from './shared-errors.ts'
import type { FromExecution, Reply } from './shared-protocol.ts'

export interface Driver {
  onMessage: (message: FromExecution) => void
  /** The isolate went with its worker. `onlyJob` says that nothing else there can have been the cause. */
  onLoss: (loss: Loss, onlyJob: boolean) => void
}

export interface FirstDriver extends Driver {
  /** A worker has room. Returns the time that the program has already spent, in ms. */
  onPlaced: () => number
  onRefused: (fault: Fault) => void
}

export interface Execution {
  /** Asks for an isolate to run the program in. An exclusive one has a worker to itself. */
  submit: (exclusive: boolean) => void
  isPlaced: () => boolean
  isExclusive: () => boolean
  reply: (call: number, reply: Reply) => void
  invoke: (request: Packet) => void
  /** Keeps the isolate for another driver. */
  handOver: (driver: Driver) => void
  /** Disposes of the isolate, or stops waiting for one. */
  end: () => void
}

export function createExecution(pool: Pool, grant: Grant, first: FirstDriver): Execution {
  const { request } = grant
  const id = pool.nextId()
  let driver: Driver = first
  let send: Link['send'] | undefined

  const job: Job = {
    id,
    queueTimeout: request.timeout,
    largestPayload: Math.max(request.guest.payloadLimit, request.guest.consoleLimit),
    exclusive: false,
    onPlaced(given) {
      send = given
      given({ type: 'start', id, spent: first.onPlaced(), pausedBy: pausingKinds(grant), request })
    },
    onMessage(message) {
      if (message.type === 'done' && !message.retained) send = undefined
      driver.onMessage(message)
    },
    onLoss(loss, onlyJob) {
      send = undefined
      driver.onLoss(loss, onlyJob)
    },
    onRefused: first.onRefused,
  }

  return {
    submit(exclusive) {
      job.exclusive = exclusive
      pool.submit(job)
    },
    isPlaced: () => send !== undefined,
    isExclusive: () => job.exclusive,
    reply: (call, { form, text, bytes }) => send?.({ type: 'reply', id, call, form, text, bytes }),
    invoke: ({ text, bytes }) => send?.({ type: 'invoke', id, text, bytes }),
    handOver(next) {
      driver = next
      pool.share(job)
    },
    end: () => (send ? send({ type: 'end', id }) : pool.withdraw(job)),
  }
}
