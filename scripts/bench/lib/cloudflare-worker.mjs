// The parent Worker. It owns the Worker Loader binding and runs one DynamicWorkerExecutor execution per request.
import { DynamicWorkerExecutor } from '@cloudflare/codemode'
import { fromBody, toBody } from './cloudflare-wire.mjs'
import { tools as localTools } from './tools.mjs'

export default {
  async fetch(request, env) {
    const { id, code, names, toolsIn, timeoutMs, modules, outbound } = await request.json()
    const inNode = (name) => async (arg) =>
      fromBody(await env.NODE.fetch(`http://localhost/${id}/${name}`, { method: 'POST', ...toBody(arg) }))
    const fns = Object.fromEntries(names.map((name) => [name, toolsIn === 'node' ? inNode(name) : localTools[name]]))
    const executor = new DynamicWorkerExecutor({
      loader: env.LOADER,
      timeout: timeoutMs,
      modules,
      globalOutbound: outbound ? env.MOCK : null,
    })
    const began = performance.now()
    const outcome = await executor
      .execute(code, [{ name: 'tools', fns }])
      .catch((error) => ({ error: `execute() rejected: ${error.message}` }))
    const innerMs = performance.now() - began
    // JSON would hide types the executor did deliver, so name them before the trip to Node.
    const resultType = Object.prototype.toString.call(outcome.result).slice(8, -1)
    return new Response(
      JSON.stringify({ logs: [], ...outcome, innerMs, resultType }, (_, v) => (typeof v === 'bigint' ? String(v) : v)),
    )
  },
}
