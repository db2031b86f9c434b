import { AsyncLocalStorage } from 'node:async_hooks'
import type { PageNote } from './shared-codec-format.ts'
import type { ToolCall, ToolContext } from './types-core.ts'

/** The signal is made only if a tool asks, which most never do. */
interface Call {
  call: ToolCall
  signal: () => AbortSignal
  /** Whether a decision given to `resume` approved the call. */
  decided: boolean
  /** The run's `payloadLimit`, for a tool that reads its answer from a stream. */
  limit: number
  /** Takes a note about the answer that the tool is about to give. */
  notePage: (page: PageNote) => void
}

const storage = new AsyncLocalStorage<Call>()

export const runAsTool = (call: Call, tool: () => unknown): unknown => storage.run(call, tool)

/** What the library's own tools know of the call that they serve. */
export function currentCall(): Call {
  const current = storage.getStore()
  if (!current) throw new Error('toolContext() works only inside a tool that a program has called.')
  return current
}

/**
 * The call that the current tool is serving. Throws outside a tool.
 *
 * @example
 * ```ts
 * import { setTimeout as sleep } from 'node:timers/promises'
 * import { toolContext } from 'isolet'
 *
 * const tools = { wait: (ms: number) => sleep(ms, 'done', { signal: toolContext().signal }) }
 * ```
 */
export function toolContext(): ToolContext {
  const { call, signal } = currentCall()
  return { runId: call.runId, callId: call.callId, provider: call.provider, tool: call.tool, signal: signal() }
}
