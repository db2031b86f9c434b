// Shares out the CPU time of this process among its busy programs. The prebuilt addon's `cpuTime` is wall time, so it
// would charge a program for waiting for a core.
import { now } from './engine-event-loop.ts'

/** In ms. The system counts a running thread's time in steps, so what one look finds too much is kept for the next. */
const CARRIED = 20
/** In ms. A look reads every account, so those that are asked for together share one. */
const FRESH = 5

export interface CpuAccount {
  /** In ms. It may leave out the last few, unless it is `exact`. */
  read: (exact: boolean) => number
  close: () => void
}

interface Entry {
  busy: () => number
  seen: number
  charged: number
}

const entries = new Set<Entry>()
let sharedOut = 0
let lookedAt = 0

function look(): void {
  const stretches = [...entries].map((entry) => {
    const before = entry.seen
    entry.seen = entry.busy()
    return { entry, length: Math.max(0, entry.seen - before) }
  })
  const wanted = stretches.reduce((sum, { length }) => sum + length, 0)
  const { user, system } = process.cpuUsage()
  const used = (user + system) / 1000
  const given = Math.min(wanted, used - sharedOut)
  for (const { entry, length } of stretches) if (length > 0) entry.charged += (length * given) / wanted
  sharedOut = Math.max(sharedOut + given, used - CARRIED)
  lookedAt = now()
}

/** `busy` reads how long a program has been running or waiting for a core so far, in ms. */
export function openCpuAccount(busy: () => number): CpuAccount {
  look()
  const entry = { busy, seen: busy(), charged: 0 }
  entries.add(entry)
  return {
    read(exact) {
      if (exact || now() - lookedAt > FRESH) look()
      return entry.charged
    },
    close: () => void entries.delete(entry),
  }
}
