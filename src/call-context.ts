import { AsyncLocalStorage } from 'node:async_hooks'
import type { PageNote } from './shared-codec-format.ts'
import type { ToolCall, ToolContext } from './types-core.ts'

/** The signal is made only if a tool asks, which most never do. */
export interface RunningCall {
  call: ToolCall
  signal: () => AbortSignal
  /** Whether a decision given to `resume` approved the call. */
  decided: boolean
  /** The run's `payloadLimit`, for a tool that reads its answer from a stream. */
  limit: number
  /** Set by a tool whose answer may be one page of a list. */
  page?: PageNote
  /** Set by a tool: a sentence to add to the error if its answer is too large. */
  ifTooLarge?: string
}

const storage = new AsyncLocalStorage<RunningCall>()

export const runAsTool = (call: RunningCall, tool: () => unknown): unknown => storage.run(call, tool)

/** What the library's own tools know of the call that they serve. */
export function currentCall(): RunningCall {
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
