import { AsyncLocalStorage } from 'node:async_hooks'
import type { ToolContext } from './types.ts'

export const toolContextStorage: AsyncLocalStorage<ToolContext> = new AsyncLocalStorage()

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
  const context = toolContextStorage.getStore()
  if (!context) throw new Error('toolContext() works only inside a tool that a program has called.')
  return context
}
