// The progress of one call of `execute`.
import type { ToolCall } from './index.ts'

/** After this many, a run reports progress once in as many calls. */
const EAGER_REPORTS = 100
/** Milliseconds of silence after which a run says that it goes on, since clients give up on a silent call. */
const HEARTBEAT = 2000

export function reportProgress(send: (report: { progress: number; message: string }) => void) {
  const started = performance.now()
  let calls = 0
  let beats = 0
  let stopped = false

  const heartbeat = setInterval(() => {
    beats++
    const message = `Still running after ${Math.round((performance.now() - started) / 1000)} s`
    // Each report must exceed the last, and the whole numbers count calls.
    send({ progress: calls + beats / (beats + 1), message })
  }, HEARTBEAT).unref()

  function called({ provider, tool }: ToolCall): void {
    // A hung tool may settle after the answer, which nothing may follow.
    if (stopped || (++calls > EAGER_REPORTS && calls % EAGER_REPORTS !== 0)) return
    heartbeat.refresh()
    send({ progress: calls, message: `${provider}.${tool}` })
  }

  function stop(): void {
    stopped = true
    clearInterval(heartbeat)
  }

  return { called, stop }
}
