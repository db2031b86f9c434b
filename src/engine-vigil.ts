// Keeps the engine's thread awake for a moment between a call and its reply, and between that and the next call.
// Waking a thread that has gone to sleep can take longer than either.
import { availableParallelism } from 'node:os'
import { now } from './engine-event-loop.ts'

/** In ms. */
const WINDOW = 0.15
/** After each wait in vain twice as many are sat out, up to this many. So slow tools and busy cores cost next to nothing. */
const MOST_SKIPPED = 256
/** What is left of that number after a wait that paid. */
const FORGIVEN = 0.9

type Awaited = 'reply' | 'call'

interface Vigil {
  /** Called as the other of the two passes. */
  expect: (next: Awaited) => void
}

/** `isAlone` tells whether the engine has only one execution. More keep it busy anyway. */
export function keepVigil(isAlone: () => boolean): Vigil {
  const hasSpareCore = availableParallelism() > 1
  const habits = { reply: { penalty: 0, skips: 0 }, call: { penalty: 0, skips: 0 } }
  let last: Awaited | undefined
  let waiting: (typeof habits)[Awaited] | undefined
  let until = 0
  let isTurning = false

  // Timers and the pipe are served at every turn.
  function turn(): void {
    isTurning = waiting !== undefined && now() < until
    if (isTurning) return void setImmediate(turn)
    if (waiting) {
      waiting.skips = waiting.penalty
      waiting.penalty = Math.min(2 * waiting.penalty + 1, MOST_SKIPPED)
    }
    waiting = undefined
  }

  return {
    expect(next) {
      // Two of a kind are calls made at once, whose sides need the cores.
      const alternates = next !== last
      if (waiting && alternates && now() < until) waiting.penalty *= FORGIVEN
      last = next
      waiting = undefined
      if (!hasSpareCore || !alternates || !isAlone() || habits[next].skips-- > 0) return
      waiting = habits[next]
      until = now() + WINDOW
      if (!isTurning) setImmediate(turn)
      isTurning = true
    },
  }
}
