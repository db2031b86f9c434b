// The last deadline, kept where no program can delay it. The engine's clock normally fires first.
import { schedule } from './run-scheduler.ts'
import { type Fault, fault, timedOut } from './shared-errors.ts'
import { MAX_DELAY } from './shared-limits.ts'

export type Deadline = ReturnType<typeof createDeadline>

export interface Bounds {
  timeout: number
  grace: number
  wallTimeout: number
  /** When the wall bound began to run, if that was earlier. */
  askedAt?: number | undefined
}

function pastWallTimeout(bound: number, started: boolean): Fault {
  const advice = started
    ? 'Make fewer or quicker calls per run.'
    : 'It was waiting for a worker, or behind another program. Try again later.'
  return fault('TIMEOUT', `Execution timed out at its ${bound} ms wallTimeout, which counts waiting too. ${advice}`)
}

/** The wall bound runs from now; the counted one waits to be started. Its timer keeps the process alive. */
export function createDeadline(bounds: Bounds, onExpiry: (fault: Fault) => void) {
  const { timeout, grace, wallTimeout, askedAt = performance.now() } = bounds
  const wallEnd = askedAt + wallTimeout
  let counted = 0
  let countingSince: number | undefined
  let timer: NodeJS.Timeout | undefined
  let armedFor = Infinity
  let cleared = false
  let started = false
  let paused = false

  const spent = (): number => counted + (countingSince === undefined ? 0 : performance.now() - countingSince)
  const countedEnd = (from: number): number => from + timeout + grace - counted

  function arm(at: number): void {
    clearTimeout(timer)
    armedFor = at
    // After a stall of the caller's own, the answer may be waiting in the pipe, so that is read first.
    timer = setTimeout(() => setImmediate(schedule, check), Math.min(Math.max(at - performance.now(), 1), MAX_DELAY))
  }

  function check(): void {
    if (cleared) return
    const now = performance.now()
    if (now >= wallEnd) onExpiry(pastWallTimeout(wallTimeout, started))
    else if (countingSince === undefined) arm(wallEnd)
    else if (now >= countedEnd(countingSince)) onExpiry(timedOut(timeout))
    else arm(Math.min(wallEnd, countedEnd(countingSince)))
  }

  // Put off, so that a program with a free worker is on its way before any timer is set.
  queueMicrotask(() => cleared || timer || arm(wallEnd))

  function countFrom(from: number): void {
    counted = from
    countingSince = started && !paused ? performance.now() : undefined
    if (!cleared && countingSince !== undefined && countedEnd(countingSince) < armedFor - 1)
      arm(Math.min(wallEnd, countedEnd(countingSince)))
  }

  return {
    /** The program is running in an isolate, having spent this many ms. */
    start(from: number): void {
      started = true
      countFrom(from)
    },
    /** It has lost its isolate. */
    stop(): void {
      started = false
      countFrom(spent())
    },
    /** A call pauses the clock, which the engine read as `at`. */
    pause(at: number): void {
      paused = true
      countFrom(at)
    },
    resume() {
      paused = false
      countFrom(spent())
    },
    spent,
    clear() {
      cleared = true
      clearTimeout(timer)
    },
  }
}
