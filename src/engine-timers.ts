// The engine's half of the guest's timers: a single wake-up, which each request replaces.
import type { Inbox } from './engine-inbox.ts'
import type { Asks, Serves } from './shared-bridge.ts'

export interface Timers {
  wake: Serves<Asks>['wake']
  /** Called when a replay is over. Until then the ticks came from the trace, so no wake-up was set. */
  rearm: () => void
  clear: () => void
}

export function createTimers(inbox: Inbox): Timers {
  let timer: NodeJS.Timeout | undefined
  let missed = false
  const clear = (): void => clearTimeout(timer)

  const wake: Timers['wake'] = ({ delay, tasks, due }) => {
    clear()
    missed = inbox.isReplaying()
    if (missed) return
    const fire = (): void => {
      for (let left = tasks; left > 0; left--) inbox.tell('tick', { due, last: left === 1 })
    }
    if (delay > 0) timer = setTimeout(fire, delay).unref()
    else fire()
  }

  // After a last tick, the guest asks for its next wake-up afresh.
  const rearm = (): void => void (missed && inbox.tell('tick', { due: 0, last: true }))

  return { wake, rearm, clear }
}
