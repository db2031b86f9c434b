// Drives any TanStack IsolateDriver as createCodeModeTool does: strip types, new context, execute, dispose.
import { stripTypeScript } from '@tanstack/ai-code-mode'
import { asBody, DEFAULTS, failure } from './adapter-kit.mjs'

export function fromDriver(driver, options) {
  const { timeoutMs, memoryMb } = { ...DEFAULTS, ...options }
  return {
    async run(code, tools, { raw } = {}) {
      const bindings = {}
      for (const [tool, execute] of Object.entries(tools)) {
        const name = `external_${tool}`
        bindings[name] = { name, description: tool, inputSchema: {}, execute }
      }
      const namespace = `const tools = { ${Object.keys(tools).map((tool) => `${tool}: external_${tool}`)} }; `
      let context
      try {
        const body = await stripTypeScript(asBody(code, raw))
        context = await driver.createContext({ bindings, timeout: timeoutMs, memoryLimit: memoryMb })
        const { success, value, error, logs } = await context.execute(namespace + body)
        return success ? { result: value, logs } : failure(error, logs)
      } catch (error) {
        return failure(error)
      } finally {
        await context?.dispose() // A throw here reaches the caller, as it does in createCodeModeTool.
      }
    },
    async close() {},
  }
}
