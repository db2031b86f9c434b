// How much memory one isolate can be holding. Its heap can be measured only between its tasks, so the time and the
// inputs that it has had since then are counted as if all had gone into allocating.
import type { Guest } from './engine-isolate.ts'

const MB = 1024 * 1024
/** In MB for each ms of executing: about as fast as fresh pages can be touched. */
const GROWTH = 3
/** Copies of an input that can exist at once, between the pipe and the heap. */
const COPIES = 4
/** In MB: an isolate's own structures, and what the allocator wastes around them. */
const OVERHEAD = 3

export interface Footprint {
  /** In MB, as are the rest. */
  now: number
  /** The most that it can have held at any time, as far as its limit goes. */
  ever: number
}

/** Returns the function that estimates the footprint, and has the heap measured if that is out of date. */
export function trackFootprint(guest: Guest): () => Footprint {
  const { isolate, memoryLimit } = guest
  let effort = 0
  let measured = { size: 0, effort: 0 }
  let measuring = false

  function readEffort(): number {
    try {
      effort = (GROWTH * Number(isolate.cpuTime)) / 1e6 + (COPIES * guest.received()) / MB
    } catch {
      // It has been disposed of, and holds what it did until it has stopped.
    }
    return effort
  }

  async function measure(): Promise<void> {
    measuring = true
    const { total_heap_size, externally_allocated_size, malloced_memory } = await isolate.getHeapStatistics()
    measured = { size: (total_heap_size + externally_allocated_size + malloced_memory) / MB, effort: readEffort() }
    measuring = false
  }

  return () => {
    const growth = readEffort() - measured.effort
    if (growth > OVERHEAD && !measuring) measure().catch(() => {})
    return {
      now: Math.min(memoryLimit, OVERHEAD + measured.size + growth),
      ever: Math.min(memoryLimit, OVERHEAD + Math.max(measured.size, effort)),
    }
  }
}
