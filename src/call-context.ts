import { AsyncLocalStorage } from 'node:async_hooks'
import type { PageNote } from './shared-codec-format.ts'
import { DECIDED, NOTE_PAGE, PAYLOAD_LIMIT } from './shared-private.ts'
import type { ToolCall, ToolContext } from './types-core.ts'

/** The signal is made only if a tool asks, which most never do. */
interface Call {
  call: ToolCall
  signal: () => AbortSignal
  decided: boolean
  limit: number
  notePage: (page: PageNote) => void
}

const storage = new AsyncLocalStorage<Call>()

export const runAsTool = (call: Call, tool: () => unknown): unknown => storage.run(call, tool)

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
  const current = storage.getStore()
  if (!current) throw new Error('toolContext() works only inside a tool that a program has called.')
  const { call, signal, decided, limit, notePage } = current
  return Object.defineProperties(
    { runId: call.runId, callId: call.callId, provider: call.provider, tool: call.tool, signal: signal() },
    { [DECIDED]: { value: decided }, [PAYLOAD_LIMIT]: { value: limit }, [NOTE_PAGE]: { value: notePage } },
  )
}
