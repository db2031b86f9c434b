// The isolate that is made ahead of the next request.
import type { Addon } from './engine-addon.ts'
import { isAmong, type ModuleText } from './engine-ahead.ts'
import { createGuest, type Guest, preload } from './engine-isolate.ts'
import type { RunRequest } from './shared-request.ts'

/** Making an isolate blocks this thread, so it waits for a short run to be answered, but no longer than this, in ms. */
const AFTER_TAKING = 50
/** A spare that is still unused after this many ms spends the lull loading libraries. */
const LULL = 1

interface Spare {
  /** A program can tell which libraries were loaded ahead of it, so a replay names the ones it `needs`. */
  take: (request: RunRequest, needs?: string[]) => Guest
  /** Makes the next spare, if there is none. It is likely to need what the last run did. */
  replace: (libraries: string[], modules: ModuleText[]) => void
  close: () => Promise<void> | undefined
}

export function keepSpare(addon: Addon, firstLimit: number): Spare {
  let limit = firstLimit
  let spare: Guest | undefined = createGuest(addon, limit)
  let closed = false
  let lastModules: ModuleText[] = []
  const overdue = setTimeout(replace, AFTER_TAKING, [], undefined).unref()

  /** One at a time, so that a run which takes the isolate meanwhile waits for one at most. */
  async function preloadAll(guest: Guest, libraries: string[], modules: ModuleText[]): Promise<void> {
    if (spare === guest) guest.ahead.prepare(modules)
    for (const library of libraries)
      if (spare === guest && !guest.preloaded.includes(library)) await preload(guest, library)
  }

  function replace(libraries: string[], modules: ModuleText[] | undefined): void {
    if (closed) return
    // A wrong guess costs the next run its spare, so it takes two runs in a row.
    const usual = modules?.filter((each) => isAmong(lastModules, each)) ?? []
    lastModules = modules ?? lastModules
    try {
      spare ??= createGuest(addon, limit)
      if (libraries.length + usual.length > 0) setTimeout(preloadAll, LULL, spare, libraries, usual).unref()
    } catch {
      // The next run makes its own, and hears of the failure.
    }
  }

  return {
    take({ memoryLimit, modules }, needs) {
      const taken = spare
      spare = undefined
      limit = memoryLimit
      overdue.refresh()
      const fits =
        taken?.memoryLimit === memoryLimit &&
        !(needs && taken.preloaded.length > 0) &&
        taken.ahead.isWithin(modules) &&
        !taken.isolate.isDisposed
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
