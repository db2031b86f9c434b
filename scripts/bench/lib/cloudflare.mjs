// Real workerd through miniflare. Its Worker is bundled beforehand, so that bundling is not counted as start-up.
import { readFileSync } from 'node:fs'
import { convertV4MiniflareOptions, fetch, Miniflare, Response } from 'miniflare'
import { DEFAULTS, failure } from './adapter-kit.mjs'
import { fromBody, toBody } from './cloudflare-wire.mjs'

export async function startWorkerd(toolsIn, options) {
  const { timeoutMs, mockOrigin, modules } = { ...DEFAULTS, ...options }
  const running = new Map()
  const refuse = () => new Response('no outbound network in this bench', { status: 403 })
  const miniflare = new Miniflare({
    ...convertV4MiniflareOptions({
      host: '127.0.0.1',
      modules: true,
      script: readFileSync(new URL('../dist/cloudflare-worker.js', import.meta.url), 'utf8'),
      compatibilityDate: '2025-06-01',
      compatibilityFlags: ['nodejs_compat'],
      workerLoaders: { LOADER: {} },
      outboundService: refuse,
      serviceBindings: {
        MOCK: (request) => (new URL(request.url).origin === mockOrigin ? fetch(request.url) : refuse()),
        async NODE(request) {
          const [, id, name] = new URL(request.url).pathname.split('/')
          const { body, headers } = toBody(await running.get(Number(id))[name](await fromBody(request)))
          return new Response(body, { headers })
        },
      },
    }),
    cf: false,
    telemetry: { enabled: false },
  })
  await miniflare.ready
  let nextId = 0
  return {
    async run(code, tools) {
      const id = nextId++
      running.set(id, tools)
      try {
        const body = JSON.stringify({
          id,
          code,
          names: Object.keys(tools),
          toolsIn,
          timeoutMs,
          modules,
          outbound: Boolean(mockOrigin),
        })
        return await (await miniflare.dispatchFetch('http://localhost/', { method: 'POST', body })).json()
      } catch (error) {
        return failure(error)
      } finally {
        running.delete(id)
      }
    },
    close: () => miniflare.dispose(),
  }
}
