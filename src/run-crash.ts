// What becomes of a run whose worker died.
import type { Death, Standing } from './pool-job.ts'
import { type Fault, fault, outOfMemory } from './shared-errors.ts'

/** Suspicion at which a run is tried on a worker of its own, and at which it stays on one for good. */
const SUSPECT = 2
const CULPRIT = 4
/** Suspicion that a run may gather alone on its worker, with no new call in between, before it is given up. */
const CONVICTED = 8
/** In ms. So early, the cause may be what the run before it left behind. */
const TOO_EARLY_TO_BLAME = 250

/** What the deaths so far say about one run. */
export interface History {
  deaths: number
  suspicion: number
  suspicionAlone: number
}

export interface Witness {
  /** Its program was at work, and not parked. */
  awake: boolean
  /** The outside has seen a call or a log line of it. */
  seen: boolean
  /** Why it has no journal, if it has none. */
  noJournal: string | undefined
  spent: number
  memoryLimit: number
}

export const workerLost = (what: string): Fault =>
  fault('WORKER_LOST', `${what} Tools it called may have run; check before trying again.`)

/** 2 if it may well have been the cause, 1 if that cannot be ruled out, and else 0. */
function suspicionOf({ cause, allParked }: Death, awake: boolean): number {
  if (cause === 'dismissed') return 0
  if (!awake) return cause === 'memory' && allParked ? 1 : 0
  return cause === 'memory' || cause === 'crash' ? 2 : 1
}

/** Adds the death to the run's history, and says how the run goes on, or how it ends. */
export function judgeCrash(death: Death, history: History, witness: Witness): Standing | Fault {
  const { awake, seen, noJournal, spent, memoryLimit } = witness
  const suspicion = suspicionOf(death, awake)
  const doubtful = history.deaths++ === 0 && (seen ? !awake && !noJournal : spent < TOO_EARLY_TO_BLAME)
  history.suspicion += suspicion
  if (death.alone && death.cause !== 'stuck') history.suspicionAlone += suspicion * suspicion

  const died = `The worker died during the run (${death.reason}).`
  if (death.cause === 'memory' && death.alone && !doubtful) return outOfMemory(memoryLimit)
  if (noJournal && seen) return workerLost(`${died} The run could not be recovered, because ${noJournal}.`)
  if (history.suspicionAlone >= CONVICTED)
    return workerLost(`${died} It has brought down every worker that it was given.`)
  if (history.suspicion >= CULPRIT) return 'culprit'
  return history.suspicion >= SUSPECT && suspicion > 0 ? 'suspect' : 'survivor'
}
