// Watches the worker's resident memory, which the isolates' own limits do not bound.
import type { Guest } from './engine-isolate.ts'

const MB = 1024 * 1024
/** About as fast as fresh pages can be touched. */
const GROWTH_MB_PER_MS = 3
/** At that speed, a check this frequent overshoots by some tens of MB. */
const INTERVAL_MS = 15
/** How many copies of one payload can exist at once, between the pipe and the isolate's heap. */
const COPIES = 4
/** An isolate's own structures, and what the allocator wastes around them. */
const OVERHEAD_MB = 3
/** Node itself, what the allocator keeps, and a few payloads of the usual size on their way through. */
const BASE_MB = 256
const USUAL_PAYLOAD_MB = 16
/** A worker that still holds this much beside its runs is better replaced. */
const HIGH_MEMORY_MB = 192
const ORDINARY_RUN_MB = 8

interface Footprint {
  /** In MB, as are the rest. */
  now: number
  /** The most that it can have held at any time, as far as its limit goes. */
  ever: number
}

/**
 * Returns the function that estimates how much memory an isolate holds. Its heap can be measured only between its tasks,
 * so the time and the inputs that it has had since then are counted as if all had gone into allocating.
 */
function trackFootprint(guest: Guest): () => Footprint {
  const { isolate, memoryLimit } = guest
  /** The most that it can have allocated so far, in MB. */
  let allocatable = 0
  let measured = { size: 0, allocatable: 0 }
  let measuring = false

  function readAllocatable(): number {
    // NaN once it has been disposed of. It holds what it did until it has stopped.
    allocatable = GROWTH_MB_PER_MS * guest.read('cpuTime') + (COPIES * guest.received()) / MB || allocatable
    return allocatable
  }

  async function measure(): Promise<void> {
    measuring = true
    const { total_heap_size, externally_allocated_size, malloced_memory } = await isolate.getHeapStatistics()
    const size = (total_heap_size + externally_allocated_size + malloced_memory) / MB
    measured = { size, allocatable: readAllocatable() }
    measuring = false
  }

  return () => {
    const growth = readAllocatable() - measured.allocatable
    if (growth > OVERHEAD_MB && !measuring) measure().catch(() => {})
    return {
      now: Math.min(memoryLimit, OVERHEAD_MB + measured.size + growth),
      ever: Math.min(memoryLimit, OVERHEAD_MB + Math.max(measured.size, allocatable)),
    }
  }
}

const resident = (): number => process.memoryUsage.rss() / MB

export function createWatchdog(guests: ReadonlySet<Guest>, onExcess: () => void) {
  const footprints = new WeakMap<Guest, () => Footprint>()
  let timer: NodeJS.Timeout | undefined
  let payloads = 0

  function footprintOf(guest: Guest): Footprint {
    const read = footprints.get(guest) ?? trackFootprint(guest)
    footprints.set(guest, read)
    return read()
  }

  /** V8 lets an isolate pass its limit about twice over before it notices. One may do so; the rest get what they hold. */
  function allowance(): number {
    const all = [...guests].map(footprintOf)
    return all.reduce((sum, { now }) => sum + now, 0) + Math.max(...all.map(({ now, ever }) => 3 * ever - now))
  }

  function check(): void {
    if (guests.size === 0) {
      clearInterval(timer)
      timer = undefined
      payloads = 0
      return
    }
    const excess = resident() - BASE_MB - payloads
    if (excess > 0 && excess > allowance()) onExcess()
  }

  return {
    /** Called with each new run's payload limit, in bytes. */
    watch(payloadLimit: number): void {
      payloads = Math.max(payloads, COPIES * (payloadLimit / MB - USUAL_PAYLOAD_MB))
      timer ??= setInterval(check, INTERVAL_MS)
    },
    hasHighMemory: (): boolean => resident() > HIGH_MEMORY_MB + ORDINARY_RUN_MB * guests.size,
  }
}
