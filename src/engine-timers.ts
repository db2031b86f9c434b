// The host's half of the guest's timers: a single wake-up, which each request replaces.

interface Wake {
  /** After `delay` ms, runs `tasks` ticks in the guest, telling each the time `due` that it waited for. */
  set: (delay: number, tasks: number, due: number) => void
  clear: () => void
}

export function createWake(tick: (due: number, last: boolean) => void): Wake {
  let timer: NodeJS.Timeout | undefined
  const clear = (): void => clearTimeout(timer)

  function set(delay: number, tasks: number, due: number): void {
    clear()
    const fire = (): void => {
      for (let left = tasks; left > 0; left--) tick(due, left === 1)
    }
    if (delay > 0) timer = setTimeout(fire, delay).unref()
    else fire()
  }

  return { set, clear }
}
