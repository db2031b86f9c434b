// The engine's half of the guest's timers: a single wake-up, which each request replaces.
import type { Inbox } from './engine-inbox.ts'
import type { Asks, Serves } from './shared-bridge.ts'

interface Timers {
  wake: Serves<Asks>['wake']
  clear: () => void
}

export function createTimers(inbox: Inbox): Timers {
  let timer: NodeJS.Timeout | undefined
  const clear = (): void => clearTimeout(timer)

  const wake: Timers['wake'] = ({ delay, tasks, due }) => {
    clear()
    const fire = (): void => {
      for (let left = tasks; left > 0; left--) inbox.tell('tick', { due, last: left === 1 })
    }
    if (delay > 0) timer = setTimeout(fire, delay).unref()
    else fire()
  }

  return { wake, clear }
}
