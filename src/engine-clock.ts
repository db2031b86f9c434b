// The run clock: wall time, except that while the caller serves a call only the isolate's own work counts.
import { MAX_DELAY } from './shared-protocol.ts'

/** A paused clock is looked at no more often than this, in ms, which is also the most it can fire late. */
const PAUSED_RECHECK = 10

export interface Clock {
  /** Waits nest; only the outermost pauses and resumes. */
  enterWait: () => void
  leaveWait: () => void
  spent: () => number
  stop: () => void
}

/** `working` reads how long the isolate has executed so far, in ms. */
export function startClock(bound: number, alreadySpent: number, working: () => number, onExpiry: () => void): Clock {
  let waits = 0
  let closed = alreadySpent
  let segmentStart = performance.now()
  let timer: NodeJS.Timeout

  const read = (): number => (waits > 0 ? working() : performance.now())
  const spent = (): number => closed + read() - segmentStart

  function turn(change: number): void {
    if (waits > 0 && waits + change > 0) waits += change
    else {
      closed = spent()
      waits += change
      segmentStart = read()
    }
  }

  // Counted time never outruns wall time, so each check is set for the earliest moment the bound could be reached.
  function arm(left: number): void {
    timer = setTimeout(check, Math.min(Math.max(left, waits > 0 ? PAUSED_RECHECK : 1), MAX_DELAY)).unref()
  }

  function check(): void {
    const left = bound - spent()
    if (left > 0) arm(left)
    else onExpiry()
  }

  arm(bound - alreadySpent)
  return { enterWait: () => turn(1), leaveWait: () => turn(-1), spent, stop: () => clearTimeout(timer) }
}
