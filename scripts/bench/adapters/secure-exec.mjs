// One NodeRuntime per execution; V8 lives in a shared sidecar process. In 0.2.1 NodeRuntime does not
// forward `bindings`, so they are given to the exported NodeExecutionDriver.
import {
  allowAllNetwork,
  createNodeDriver,
  createNodeRuntimeDriverFactory,
  NodeExecutionDriver,
  NodeRuntime,
} from 'secure-exec'
import { asBody, DEFAULTS, failure } from '../lib/adapter-kit.mjs'

export async function start(options) {
  const { timeoutMs, memoryMb, mockOrigin } = { ...DEFAULTS, ...options }
  const network = mockOrigin && {
    useDefaultNetwork: true,
    permissions: allowAllNetwork,
    loopbackExemptPorts: [Number(new URL(mockOrigin).port)],
  }
  // The sidecar stops with the last live runtime. Without this idle one, every run would restart it.
  const keepAlive = new NodeRuntime({
    systemDriver: createNodeDriver(),
    runtimeDriverFactory: createNodeRuntimeDriverFactory(),
  })
  return {
    async run(code, tools, { raw } = {}) {
      const logs = []
      const runtime = new NodeRuntime({
        systemDriver: createNodeDriver(network),
        runtimeDriverFactory: { createRuntimeDriver: (base) => new NodeExecutionDriver({ ...base, bindings: tools }) },
        memoryLimit: memoryMb,
        cpuTimeLimitMs: timeoutMs,
        onStdio: ({ message }) => logs.push(message),
      })
      try {
        const program =
          raw && /^import /.test(code) ? code : `export default await (async () => { ${asBody(code, raw)}\n})();`
        const outcome = await runtime.run(`const tools = SecureExec.bindings; ${program}`, '/entry.mjs')
        return outcome.code === 0
          ? { result: outcome.exports?.default, logs }
          : failure(outcome.errorMessage ?? `exit ${outcome.code}`, logs)
      } catch (error) {
        return failure(error, logs)
      } finally {
        runtime.dispose()
      }
    },
    close: () => keepAlive.terminate(),
  }
}
