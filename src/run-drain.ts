// The time between the first call of `close` and the end of the runs that are under way.
import { MAX_DELAY } from './shared-limits.ts'

export interface Drain {
  /** Brings the end forward to at most this many ms from now. */
  limit: (ms: number) => void
  closed: Promise<void>
}

/** `end` is called once: when the work has settled, or when the time is up. */
export function beginDrain(work: Promise<unknown>[], end: () => Promise<unknown>): Drain {
  const timers: NodeJS.Timeout[] = []
  let ended = false
  let resolve: (ending: Promise<void>) => void
  const closed = new Promise<void>((given) => {
    resolve = given
  })

  function finish(): void {
    if (ended) return
    ended = true
    timers.forEach(clearTimeout)
    resolve(end().then(() => {}))
  }

  Promise.allSettled(work).then(finish)
  return {
    limit(ms) {
      if (ms === 0) finish()
      else if (!ended && ms <= MAX_DELAY) timers.push(setTimeout(finish, ms))
    },
    closed,
  }
}
