// Measures what one program uses. It reports as it goes, since an abort or a crash leaves no time for a final report.
import { now } from './engine-clock.ts'
import type { Guest } from './engine-isolate.ts'
import type { Measures } from './shared-protocol.ts'

/** The system counts a running thread's time in steps, so up to this much surplus is carried to the next sample. */
const CARRIED_MS = 20
/** A sample reads every account, so reads that come this close together share one. */
const FRESH_MS = 5
/** How much computing may go unreported. */
const UNREPORTED_MS = 20

/** One for each program. `busy` reads how long it has been running or waiting for a core so far. All are in ms. */
const accounts = new Set<{ busy: () => number; seen: number; charged: number }>()
let sharedOut = 0
let sampledAt = 0

/**
 * Divides this process's CPU time among its busy programs. The prebuilt addon's `cpuTime` is wall time, so by itself it
 * would charge a program for waiting for a core.
 */
function shareOutCpu(): void {
  const stretches = [...accounts].map((account) => {
    const before = account.seen
    account.seen = account.busy()
    return { account, length: Math.max(0, account.seen - before) }
  })
  const wanted = stretches.reduce((sum, { length }) => sum + length, 0)
  const { user, system } = process.cpuUsage()
  const used = (user + system) / 1000
  const given = Math.min(wanted, used - sharedOut)
  for (const { account, length } of stretches) if (length > 0) account.charged += (length * given) / wanted
  sharedOut = Math.max(sharedOut + given, used - CARRIED_MS)
  sampledAt = now()
}

/** `worked` reads how long the execution has computed so far, in ms. */
export function createMeter(guest: Guest, worked: () => number, send: (measures: Measures) => void) {
  shareOutCpu()
  const account = { busy: worked, seen: worked(), charged: 0 }
  accounts.add(account)
  let reportedMs = 0
  let heapBytes = 0
  let sampling = 0

  /** Resolves once the guest is between tasks, which is when its heap can be read. Never rejects. */
  async function sample(): Promise<void> {
    sampling++
    const heap = await guest.isolate.getHeapStatistics().catch(() => undefined)
    if (heap) heapBytes = Math.max(heapBytes, heap.used_heap_size + heap.externally_allocated_size - guest.reserved)
    sampling--
  }

  /** It may leave out the last few ms, unless it is `exact`. */
  function report(exact = true): void {
    if (exact) shareOutCpu()
    reportedMs = account.charged
    send({ cpuMs: reportedMs, heapBytes })
  }

  void sample()
  return {
    sample,
    report,
    close(): void {
      report()
      accounts.delete(account)
    },
    poll(): void {
      if (now() - sampledAt > FRESH_MS) shareOutCpu()
      if (account.charged - reportedMs < UNREPORTED_MS) return
      report(false)
      if (sampling === 0) void sample()
    },
  }
}
