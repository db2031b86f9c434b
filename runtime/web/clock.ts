// The clock behind `performance` and an event's `timeStamp`. It counts whole milliseconds: a finer one would help a
// program to time its neighbours.
import { ask, now } from '../core.ts'

let origin: number | undefined
let latest = 0

/** The millisecond before the run started, so that every reading is positive. */
export function timeOrigin(): number {
  origin ??= ask('started', {}) - 1
  return origin
}

/** Never runs backwards, even if the system's time does. */
export function elapsed(): number {
  latest = Math.max(latest, now() - timeOrigin())
  return latest
}
