// What the guest tells the engine beside an answer.
import type { Fault } from './shared-errors.ts'

/** Rejections are matched across the wall by the start of their stack. */
export const REJECTION_KEY_LENGTH = 400

export interface UnobservedFailure {
  label: string
  key: string
  untouched: boolean
}

export interface Report {
  fault: Fault | undefined
  retained: boolean
  unfinished: string[]
  unfinishedCount: number
  failures: UnobservedFailure[]
  /** The start of the source of a few callbacks whose timers were pending. */
  timers: string[]
  /** The result is a function, or an object of nothing else. */
  gaveFunctions: boolean
  /** With a fault: the start of the function that was called as the program. */
  entry: string | undefined
}

/** What the guest knows only once its last task is over. */
export interface LooseEnds {
  /** The keys of the rejections that got a handler in a later task. Absent unless they are all known. */
  handled: string[] | undefined
  /** The program has not answered, and has no call or timer to wait for. */
  stuck: boolean
}

/** Stands for the callback of a timer that `timers/promises` set, which is given it as its argument. */
export const LIBRARY_SLEEP = '$__sleep'
