// Watches the worker's resident memory, which the engine's own limit does not bound.

const MB = 1024 * 1024
/** In ms. At the speed pages can be touched, a poll this frequent overshoots by some tens of MB. */
const INTERVAL = 15
/** In MB: Node itself, what the allocator keeps, and a few default-sized payloads on their way through. */
const BASE = 256
/** Copies of one payload that can exist at once, between the pipe and the isolate. */
const PAYLOAD_COPIES = 4
const USUAL_PAYLOAD = 16
/** A worker that still holds this many MB beside its runs is better replaced. */
const HIGH_MEMORY = 192
const ORDINARY_RUN = 8

interface Watchdog {
  /** Called with each new run's payload limit, in bytes. */
  watch: (payloadLimit: number) => void
  hasHighMemory: () => boolean
}

const resident = (): number => process.memoryUsage.rss() / MB

/** Each run may fill its limit, and V8 lets one at a time pass it about twice over before it notices. */
export function createWatchdog(limits: () => number[], onExcess: () => void): Watchdog {
  let timer: NodeJS.Timeout | undefined
  let payloads = 0

  function check(): void {
    const live = limits()
    if (live.length === 0) {
      clearInterval(timer)
      timer = undefined
      payloads = 0
    } else if (resident() > BASE + payloads + 2 * Math.max(...live) + live.reduce((sum, limit) => sum + limit))
      onExcess()
  }

  return {
    watch(payloadLimit) {
      payloads = Math.max(payloads, PAYLOAD_COPIES * (payloadLimit / MB - USUAL_PAYLOAD))
      timer ??= setInterval(check, INTERVAL)
    },
    hasHighMemory: () => resident() > HIGH_MEMORY + ORDINARY_RUN * limits().length,
  }
}
