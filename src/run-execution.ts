// An execution on the caller's side: its place in the pool, which outlasts any one isolate. Whoever drives it decides
// which turn it is on.
import { pausingKinds } from './call-table.ts'
import type { Link } from './link-types.ts'
import type { Grant } from './options-read.ts'
import type { Death, Job, Standing } from './pool-job.ts'
import type { Pool } from './pool-placement.ts'
import type { Packet } from './shared-codec-format.ts'
import type { Fault } from './shared-errors.ts'
import type { FromExecution, ReplayPlan, Reply } from './shared-protocol.ts'

export interface Driver {
  onMessage: (message: FromExecution) => void
  /** The isolate went with its worker. */
  onLoss: (death: Death) => void
}

export interface Start {
  standing: Standing
  /** The time that the program has already spent, in ms. */
  spent: number
  replay: ReplayPlan | undefined
  onStarted: () => void
  onRefused: (fault: Fault) => void
}

export interface Execution {
  /** Asks for an isolate to run the program in. One that it still has is disposed of, and no longer heard. */
  start: (start: Start) => void
  driveWith: (driver: Driver) => void
  isPlaced: () => boolean
  reply: (call: number, reply: Reply) => void
  invoke: (request: Packet) => void
  isOnExtraWorker: () => boolean
  /** Lets others onto the worker that it had to itself. */
  share: () => void
  /** Disposes of the isolate, or stops waiting for one. */
  end: () => void
}

export function createExecution(pool: Pool, grant: Grant): Execution {
  const { request } = grant
  let driver: Driver | undefined
  let job: Job | undefined
  let send: Link['send'] | undefined
  let id = 0

  function end(): void {
    if (send) send({ type: 'end', id })
    else if (job) pool.withdraw(job)
    job = send = undefined
  }

  function start({ standing, spent, replay, onStarted, onRefused }: Start): void {
    end()
    id = pool.nextId()
    const own: Job = {
      id,
      standing,
      queueTimeout: request.timeout,
      largestPayload: Math.max(request.guest.payloadLimit, request.guest.consoleLimit),
      awakeSince: undefined,
      onPlaced(given) {
        send = given
        given({ type: 'start', id, spent, pausedBy: pausingKinds(grant), request, replay })
        onStarted()
      },
      onMessage(message) {
        if (job !== own) return
        if (message.type === 'done' && !message.retained) job = send = undefined
        driver?.onMessage(message)
      },
      onLoss(death) {
        if (job !== own) return
        job = send = undefined
        driver?.onLoss(death)
      },
      onRefused,
    }
    job = own
    pool.submit(own)
  }

  return {
    start,
    driveWith(next) {
      driver = next
    },
    isPlaced: () => send !== undefined,
    reply: (call, { form, text, bytes }) => send?.({ type: 'reply', id, call, form, text, bytes }),
    invoke: ({ text, bytes }) => send?.({ type: 'invoke', id, text, bytes }),
    isOnExtraWorker: () => job !== undefined && pool.isOnExtraWorker(job),
    share: () => job && pool.share(job),
    end,
  }
}
