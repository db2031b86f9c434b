// Stops the isolates of ended executions, and notices those that will not stop.

/** JavaScript stops within a millisecond of disposal. Work that is still going after this many is native. */
const STUCK_AFTER = 100

export interface DisposalEvents {
  /** Hears when the work of some ended execution is found to be going on, and when the last such work has stopped. */
  onStuck: (stuck: boolean) => void
  onDisposed: () => void
}

interface Disposal {
  /** Starts now, if it has not yet. */
  begin: () => void
  /** Resolves when the isolate has stopped or, before that, when it is taken to be stuck. */
  settled: Promise<void>
}

interface Disposals {
  add: (stop: () => Promise<unknown>) => Disposal
  /** Begins every disposal that is waiting, and resolves when all have settled. */
  settle: () => Promise<unknown>
  isStuck: () => boolean
  isClear: () => boolean
}

export function trackDisposals({ onStuck, onDisposed }: DisposalEvents): Disposals {
  const unsettled = new Set<Disposal>()
  const stuck = new Set<Disposal>()

  function add(stop: () => Promise<unknown>): Disposal {
    const { promise, resolve } = Promise.withResolvers<void>()
    let timer: NodeJS.Timeout | undefined

    function settle(): void {
      unsettled.delete(disposal)
      resolve()
    }

    function giveUp(): void {
      if (stuck.add(disposal).size === 1) onStuck(true)
      settle()
    }

    async function begin(): Promise<void> {
      if (timer) return
      timer = setTimeout(giveUp, STUCK_AFTER)
      await stop()
      clearTimeout(timer)
      if (stuck.delete(disposal) && stuck.size === 0) onStuck(false)
      onDisposed()
      settle()
    }

    const disposal: Disposal = { begin, settled: promise }
    unsettled.add(disposal)
    return disposal
  }

  function settle(): Promise<unknown> {
    const all = [...unsettled]
    for (const { begin } of all) begin()
    return Promise.all(all.map(({ settled }) => settled))
  }

  return { add, settle, isStuck: () => stuck.size > 0, isClear: () => unsettled.size + stuck.size === 0 }
}
