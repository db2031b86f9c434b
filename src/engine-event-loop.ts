// The addon serves guests' calls until none is waiting, without returning to Node. Two busy guests could so keep the
// clocks, the watchdog and the pipe from ever running.

/** In ms. */
const LONGEST_STREAK = 5

/** In ms. `performance` would add a dozen of Node's modules to a worker's start. */
export const now = (): number => process.uptime() * 1000

let streakStart: number | undefined

/** Whether guests have been served for so long that they must wait for the event loop to run. */
export function loopIsStarved(): boolean {
  if (streakStart !== undefined) return now() - streakStart > LONGEST_STREAK
  streakStart = now()
  setImmediate(() => {
    streakStart = undefined
  })
  return false
}
