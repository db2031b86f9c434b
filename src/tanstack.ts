/**
 * An isolate driver for `@tanstack/ai-code-mode`.
 *
 * @module isolet/tanstack
 */
import type { ExecutionResult, IsolateConfig, IsolateContext, IsolateDriver } from '@tanstack/ai-code-mode'
import { withoutSuspension } from './agent-code-tool.ts'
import { asJson } from './agent-render.ts'
import type { Sandbox, ToolDefinition } from './index.ts'
import { orElse } from './shared-errors.ts'

/** The provider's name, as `approve` and the observers see it. */
const PROVIDER = '__bindings'
/** The sandbox has no `info` level. The prefix joins a first string, which may hold `%s` and its kin. */
const PRELUDE = `console.info = ((log) => (...args) =>
  typeof args[0] === 'string' ? log('INFO: ' + args[0], ...args.slice(1)) : log('INFO:', ...(args.length ? args : [''])))(console.log)
for (const name of Object.getOwnPropertyNames(${PROVIDER})) globalThis[name] = ${PROVIDER}[name]`
/** TanStack reads a line's level from these. */
const PREFIXES = { log: '', warn: 'WARN: ', error: 'ERROR: ' }
const DISPOSED = { name: 'DisposedError', message: 'Context has been disposed' }
const TOO_DEEP = { code: 'THROWN', name: 'TypeError', message: 'The answer is nested too deeply for JSON. Flatten it.' }

/** TanStack's own drivers pass JSON both ways, so its tools' schemas expect a date as a string. */
const throughJson = (value: unknown): unknown => JSON.parse(JSON.stringify({ value })).value

const toTool = (binding: IsolateConfig['bindings'][string]): ToolDefinition => ({
  // A binding's second parameter is the caller's context, which a program must not fill. It also validates for itself.
  inputSchema: {},
  execute: async (input: unknown) => throughJson(await binding.execute(throughJson(input ?? {}))),
})

function createContext(sandbox: Sandbox, { bindings, timeout, memoryLimit }: IsolateConfig): IsolateContext {
  const tools = Object.fromEntries(Object.entries(bindings).map(([name, binding]) => [name, toTool(binding)]))
  const providers = [{ name: PROVIDER, tools, prelude: PRELUDE }]
  const disposal = new AbortController()
  return {
    async execute<Value>(code: string) {
      const request = { code, providers, timeout, memoryLimit, signal: disposal.signal }
      const outcome = await sandbox.execute(request).then(withoutSuspension)
      const logs = outcome.logs.map(({ level, text }) => PREFIXES[level] + text)
      const succeed = () => ({ success: true, value: asJson(outcome.result) as Value, logs })
      if (!outcome.failure) return orElse<ExecutionResult<Value>>(succeed, { success: false, error: TOO_DEEP, logs })
      const { line: _line, column: _column, ...failure } = outcome.failure
      const disposed = failure.code === 'ABORTED' && disposal.signal.aborted
      return { success: false, error: { ...failure, message: outcome.error, ...(disposed && DISPOSED) }, logs }
    },
    dispose: async () => disposal.abort(),
  }
}

/**
 * A driver for TanStack's code mode, in which each binding is a global function. Every `execute` gets a fresh isolate,
 * and `dispose` ends those still running. The context's `timeout` and `memoryLimit` replace the sandbox's.
 *
 * @example
 * ```ts
 * import { createSandbox } from 'isolet'
 * import { createIsolateDriver } from 'isolet/tanstack'
 *
 * const sandbox = createSandbox()
 * const driver = createIsolateDriver(sandbox)
 * // const { tool, systemPrompt } = createCodeMode({ driver, tools })
 * await sandbox.close()
 * ```
 */
export function createIsolateDriver(sandbox: Sandbox): IsolateDriver {
  return { createContext: async (config) => createContext(sandbox, config) }
}
