// Knows when a replayed program is back where it was, which is when its run clock starts again.
import type { ReplayPlan } from './shared-protocol.ts'

export interface CatchUp {
  /** Counts a call or a log line that the program has made. */
  count: (output: 'calls' | 'logs') => void
  /** Says so in any case, since the whole trace has been replayed. */
  finish: () => void
}

export function trackCatchUp({ until }: ReplayPlan, onCaughtUp: () => void): CatchUp {
  const left = until && { ...until }
  let finished = false

  function finish(): void {
    if (!finished) onCaughtUp()
    finished = true
  }

  function check(): void {
    if (left && left.calls <= 0 && left.logs <= 0) finish()
  }

  check()
  return {
    count(output) {
      if (left) left[output]--
      check()
    },
    finish,
  }
}
