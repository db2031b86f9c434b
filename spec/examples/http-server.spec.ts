import assert from 'node:assert/strict'
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { describe, it } from 'node:test'
import { fileURLToPath } from 'node:url'

describe('the HTTP server example', () => {
  it('serves requests on loopback, and stops when asked to', async (t) => {
    const path = fileURLToPath(new URL('../../docs-site/examples/http-server.ts', import.meta.url))
    const child = spawn(process.execPath, [path], {
      env: { ...process.env, PORT: '0' },
      stdio: ['ignore', 'pipe', 'inherit'],
    })
    t.after(() => child.kill('SIGKILL'))
    const [line] = await once(child.stdout, 'data', { signal: AbortSignal.timeout(20_000) })
    const [origin] = /http:\/\/127\.0\.0\.1:\d+/.exec(line)
    assert.equal(await (await fetch(`${origin}/shout`, { method: 'POST', body: 'hey' })).text(), 'HEY')
    assert.deepEqual(await (await fetch(`${origin}/?name=Ada`)).json(), { hello: 'Ada', visits: 1 })
    child.kill('SIGTERM')
    assert.deepEqual(await once(child, 'exit'), [0, null])
  })
})
