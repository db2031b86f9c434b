// The floor: new isolate, context, one eval, dispose. No console, no web APIs; values cross by V8 copy.
import ivm from 'isolated-vm'
import { asBody, DEFAULTS, failure } from '../lib/adapter-kit.mjs'

export async function start(options) {
  const { timeoutMs, memoryMb } = { ...DEFAULTS, ...options }
  return {
    async run(code, tools, { raw } = {}) {
      const isolate = new ivm.Isolate({ memoryLimit: memoryMb })
      try {
        const context = await isolate.createContext()
        const stubs = Object.keys(tools).map(
          (name) =>
            `${name}: (arg) => $0.apply(undefined, ['${name}', arg], { arguments: { copy: true }, result: { copy: true, promise: true } })`,
        )
        const result = await context.evalClosure(
          `const tools = { ${stubs} }; return (async () => { ${asBody(code, raw)}\n})();`,
          [new ivm.Reference((name, arg) => tools[name](arg))],
          { timeout: timeoutMs, result: { copy: true, promise: true } },
        )
        return { result, logs: [] }
      } catch (error) {
        return failure(error)
      } finally {
        if (!isolate.isDisposed) isolate.dispose()
      }
    },
    async close() {},
  }
}
