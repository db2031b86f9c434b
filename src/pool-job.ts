// An execution, as the pool sees it.
import type { Link, Loss } from './link-types.ts'
import type { Fault } from './shared-errors.ts'
import type { FromExecution } from './shared-protocol.ts'

/**
 * A `'new'` job waits its turn in the queue. The rest have lost a worker and go first: a `'survivor'` to any worker,
 * and a `'suspect'` or a `'culprit'` to one of its own. A suspect shares after all if none can be had.
 */
export type Standing = 'new' | 'survivor' | 'suspect' | 'culprit'

export interface Death extends Loss {
  /** Nothing else was on the worker. */
  alone: boolean
  /** Every program there was parked, so there is no obvious cause. */
  allParked: boolean
  /** The worker handed the job back without starting it. */
  declined?: boolean
}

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
  onLoss: (death: Death) => void
  onRefused: (fault: Fault) => void
}
