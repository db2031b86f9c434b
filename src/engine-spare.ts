// The isolate that is made ahead of the next request.
import type { Addon } from './engine-addon.ts'
import { createGuest, type Guest } from './engine-isolate.ts'

/** Making an isolate blocks this thread, so it waits for a short run to be answered, but no longer than this, in ms. */
const AFTER_TAKING = 50
/** A spare that is still unused after this many ms spends the lull loading libraries. */
const LULL = 1

interface Spare {
  take: (memoryLimit: number) => Guest
  /** Makes the next spare, if there is none. It is likely to need the libraries that the last run did. */
  replace: (libraries: string[]) => void
  close: () => Promise<void> | undefined
}

export function keepSpare(addon: Addon, firstLimit: number): Spare {
  let limit = firstLimit
  let spare: Guest | undefined = createGuest(addon, limit)
  let closed = false
  const overdue = setTimeout(replace, AFTER_TAKING, []).unref()

  /** One at a time, so that a run which takes the isolate meanwhile waits for one at most. */
  async function preload(guest: Guest, libraries: string[]): Promise<void> {
    for (const library of libraries) if (spare === guest) await guest.query('preload', { library }).catch(() => {})
  }

  function replace(libraries: string[]): void {
    if (closed) return
    try {
      spare ??= createGuest(addon, limit)
      if (libraries.length > 0) setTimeout(preload, LULL, spare, libraries).unref()
    } catch {
      // The next run makes its own, and hears of the failure.
    }
  }

  return {
    take(memoryLimit) {
      const taken = spare
      spare = undefined
      limit = memoryLimit
      overdue.refresh()
      if (taken?.memoryLimit === memoryLimit) return taken
      taken?.dispose()
      return createGuest(addon, memoryLimit)
    },
    replace,
    close() {
      closed = true
      return spare?.dispose()
    },
  }
}
