// Tells a program that waits from one that is at work. Only the second can be what killed its worker.
import type { Inbox } from './engine-inbox.ts'

/** A parked isolate that has executed for this many ms was woken by V8 itself, as for a finalizer. */
const STIRRING = 5

interface Activity {
  /** Called before an input reaches the guest. */
  stir: () => void
  isParked: () => boolean
  /** Called now and then. Only a program that has had no input since the last time is checked, unless it is `urgent`. */
  poll: (inbox: Inbox, urgent: boolean) => void
}

interface ActivityEvents {
  /** How long the isolate has executed so far, in ms. */
  working: () => number
  onParked: () => void
  onAwake: () => void
}

export function watchActivity({ working, onParked, onAwake }: ActivityEvents): Activity {
  let stirred = true
  /** What `working` read when it was parked. */
  let parkedAt: number | undefined

  function stir(): void {
    stirred = true
    if (parkedAt === undefined) return
    parkedAt = undefined
    onAwake()
  }

  function park(): void {
    parkedAt = working()
    onParked()
  }

  return {
    stir,
    isParked: () => parkedAt !== undefined,
    poll(inbox, urgent) {
      if (parkedAt === undefined && (urgent || !stirred)) inbox.checkIdle(park)
      stirred = false
      if (parkedAt !== undefined && working() - parkedAt > STIRRING) stir()
    },
  }
}
