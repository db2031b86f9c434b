// Measures what one program uses. It reports as it goes, since an abort or a crash leaves no time for a last word.
import { openCpuAccount } from './engine-cpu.ts'
import type { Guest } from './engine-isolate.ts'
import type { Measures } from './shared-protocol.ts'

/** In ms: how much computing may go unreported. */
const UNREPORTED = 20

export interface Meter {
  /** Resolves once the guest is between tasks, which is when its heap can be read. Never rejects. */
  sample: () => Promise<void>
  report: () => void
  /** Reports for the last time. */
  close: () => void
  /** Called now and then. */
  poll: () => void
}

/** `worked` reads how long the execution has computed so far, in ms. */
export function createMeter({ isolate }: Guest, worked: () => number, send: (measures: Measures) => void): Meter {
  const cpu = openCpuAccount(worked)
  let latest: Measures = { cpuMs: 0, heapBytes: 0 }
  let reported = latest
  let sampling = 0

  async function sample(): Promise<void> {
    sampling++
    const heap = await isolate.getHeapStatistics().catch(() => undefined)
    const size = heap ? heap.used_heap_size + heap.externally_allocated_size : 0
    latest = { ...latest, heapBytes: Math.max(latest.heapBytes, size) }
    sampling--
  }

  function report(exact = true): void {
    latest = { ...latest, cpuMs: cpu.read(exact) }
    reported = latest
    send(reported)
  }

  void sample()
  return {
    sample,
    report,
    close() {
      report()
      cpu.close()
    },
    poll() {
      if (cpu.read(false) - reported.cpuMs < UNREPORTED) return
      report(false)
      if (sampling === 0) void sample()
    },
  }
}
