// The clock behind `performance` and an event's `timeStamp`. V8's own is coarse and can run backwards.
import { ask } from '../core.ts'

/** When the program started, on the clock of `Date.now()`. */
export const timeOrigin = ask<number>('started')

let latest = 0

export function elapsed(): number {
  latest = Math.max(latest, Date.now() - timeOrigin)
  return latest
}
