// The isolate that is made ahead of the next request.
import type { Addon } from './engine-addon.ts'
import { createGuest, type Guest, preload } from './engine-isolate.ts'

/** Making an isolate blocks this thread, so it waits for a short run to be answered, but no longer than this, in ms. */
const AFTER_TAKING = 50
/** A spare that is still unused after this many ms spends the lull loading libraries. */
const LULL = 1

interface Spare {
  /** A program can tell which libraries were loaded ahead of it, so a replay names the ones it `needs`. */
  take: (memoryLimit: number, needs?: string[]) => Guest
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
  async function preloadAll(guest: Guest, libraries: string[]): Promise<void> {
    for (const library of libraries)
      if (spare === guest && !guest.preloaded.includes(library)) await preload(guest, library)
  }

  function replace(libraries: string[]): void {
    if (closed) return
    try {
      spare ??= createGuest(addon, limit)
      if (libraries.length > 0) setTimeout(preloadAll, LULL, spare, libraries).unref()
    } catch {
      // The next run makes its own, and hears of the failure.
    }
  }

  return {
    take(memoryLimit, needs) {
      const taken = spare
      spare = undefined
      limit = memoryLimit
      overdue.refresh()
      const fits = taken?.memoryLimit === memoryLimit && !(needs && taken.preloaded.length > 0)
      if (!fits) taken?.dispose()
      const guest = fits ? taken : createGuest(addon, memoryLimit)
      for (const library of needs ?? []) void preload(guest, library)
      return guest
    },
    replace,
    close() {
      closed = true
      return spare?.dispose()
    },
  }
}
