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
}
