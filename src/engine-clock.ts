// The run clock of one turn: wall time, except that while the caller serves a call only the isolate's own work counts.
import { now } from './engine-event-loop.ts'
import { MAX_DELAY } from './shared-limits.ts'

/** A paused clock is looked at no more often than this, in ms, which is also the most it can fire late. */
const PAUSED_RECHECK = 10

export interface Clock {
  /** The clock is paused while it waits for any call. */
  enterWait: (call: number) => void
  leaveWait: (call: number) => void
  leaveAll: () => void
  spent: () => number
  /** Counts on from that many ms. A clock that has not been started cannot run out. */
  start: (spent: number) => void
  /** Starts on another turn, which waits for no call yet. */
  restart: () => void
  stop: () => void
}

/** `working` reads how long the isolate has executed so far, in ms. */
export function createClock(bound: number, working: () => number, onExpiry: () => void): Clock {
  const waits = new Set<number>()
  let closed = 0
  let segmentStart = now()
  let timer: NodeJS.Timeout | undefined

  const read = (): number => (waits.size > 0 ? working() : now())
  const spent = (): number => closed + read() - segmentStart

  function enterWait(call: number): void {
    if (waits.size === 0) {
      closed = spent()
      segmentStart = working()
    }
    waits.add(call)
  }

  function leaveWait(call: number): void {
    if (waits.size === 1 && waits.has(call)) {
      closed = spent()
      segmentStart = now()
    }
    waits.delete(call)
  }

  // Counted time never outruns wall time, so each check is set for the earliest moment the bound could be reached.
  function arm(left: number): void {
    timer = setTimeout(check, Math.min(Math.max(left, waits.size > 0 ? PAUSED_RECHECK : 1), MAX_DELAY)).unref()
  }

  function check(): void {
    const left = bound - spent()
    if (left > 0) arm(left)
    else onExpiry()
  }

  function start(from: number): void {
    closed = from
    segmentStart = read()
    arm(bound - from)
  }

  function leaveAll(): void {
    for (const call of waits) leaveWait(call)
  }

  const stop = (): void => clearTimeout(timer)

  function restart(): void {
    stop()
    waits.clear()
    start(0)
  }

  return { enterWait, leaveWait, leaveAll, spent, start, restart, stop }
}
