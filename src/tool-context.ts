import { AsyncLocalStorage } from 'node:async_hooks'
import type { ToolContext } from './types.ts'

const storage = new AsyncLocalStorage<ToolContext>()

export const runAsTool = (context: ToolContext, tool: () => unknown): unknown => storage.run(context, tool)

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
  const context = storage.getStore()
  if (!context) throw new Error('toolContext() works only inside a tool that a program has called.')
  return context
}
