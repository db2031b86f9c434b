// `run` prints guest console output on the host's own streams, so `logs` is always empty here.
import { createRunner } from 'run'
import { asBody, DEFAULTS, failure } from '../lib/adapter-kit.mjs'

const MB = 1024 * 1024

export async function start(options) {
  const { timeoutMs, memoryMb, modules } = { ...DEFAULTS, ...options }
  const runner = createRunner({
    limits: {
      timeoutMs,
      memoryLimitBytes: memoryMb * MB,
      // The defaults (256 calls, 4 MiB out, 1 MiB in) refuse the calls, rows and bytes workloads.
      maxBridgeRequests: 2000,
      maxHostFunctionOutputBytes: 32 * MB,
      maxHostFunctionArgumentsBytes: 32 * MB,
    },
  })
  const moduleLoader = modules && { identity: 'bench', normalize: (name) => name, load: (name) => modules[name] }
  return {
    async run(code, tools, { raw, signal } = {}) {
      try {
        const { value } = await runner.run({
          source: asBody(code, raw),
          sourceType: raw && /^import /.test(code) ? 'module' : 'function-body',
          hostFunctions: { tools },
          moduleLoader,
          abortSignal: signal,
        })
        return { result: value, logs: [] }
      } catch (error) {
        return failure(error)
      }
    },
    async close() {},
  }
}
