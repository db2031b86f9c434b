// What becomes of a run whose worker died.
import type { Loss } from './link-types.ts'
import { type Fault, fault, outOfMemory } from './shared-errors.ts'

/** In ms. So early, the cause may be what the run before it left behind, and a retry settles that. */
const TOO_EARLY_TO_BLAME = 250

interface Witness {
  /** Nothing else on the worker can have been the cause. */
  onlyJob: boolean
  /** The outside has seen something of the run, so it can never be run again. */
  seen: boolean
  retried: boolean
  spent: number
  memoryLimit: number
}

export function judgeCrash(loss: Loss, { onlyJob, seen, retried, spent, memoryLimit }: Witness): Fault | 'retry' {
  const mayRetry = !seen && !retried
  if (loss.outOfMemory && onlyJob && !(mayRetry && spent < TOO_EARLY_TO_BLAME)) return outOfMemory(memoryLimit)
  if (mayRetry) return 'retry'
  return fault(
    'WORKER_LOST',
    `The worker died during the run (${loss.reason}). Tools it called may have run; check before trying again.`,
  )
}
