// Every name here is answered by the test itself, and leads to a loopback server of its own.
import assert from 'node:assert/strict'
import { execFile, spawnSync } from 'node:child_process'
import dns from 'node:dns/promises'
import { once } from 'node:events'
import https from 'node:https'
import { syncBuiltinESMExports } from 'node:module'
import net from 'node:net'
import { describe, it } from 'node:test'
import tls from 'node:tls'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { gzipSync } from 'node:zlib'
import { allowing, listen, rejectionOf } from './loopback.ts'
import { until, useSandbox, withTools } from './support.ts'

/** Answers every look-up from `answer`, so that no name leaves the process. */
function resolveNames(test, answer) {
  const { mock } = test.mock.method(dns, 'lookup', async (name) =>
    (await answer(name)).map((address) => ({ address, family: 4 })),
  )
  syncBuiltinESMExports()
  test.after(() => {
    mock.restore()
    syncBuiltinESMExports()
  })
  return mock
}

describe("a run's connections", () => {
  const { result } = useSandbox()

  const onLinux = { skip: process.platform !== 'linux' && 'needs a second loopback address' }
  it("tries a host's next address when one refuses the connection", onLinux, async (t) => {
    const server = await listen(t)
    const gone = net.createServer().listen(server.port, '127.0.0.2')
    await once(gone, 'listening')
    await once(gone.close(), 'close')
    resolveNames(t, () => ['127.0.0.2', '127.0.0.1'])
    const name = `app.localhost:${server.port}`
    const outbound = { hosts: [name, server.host, `127.0.0.2:${server.port}`] }
    assert.equal(await result(rejectionOf(`http://${name}`), { outbound }), 'resolved with 200')
  })

  it('connects to the very address it checked, and to a private one only if that is listed', async (t) => {
    const server = await listen(t)
    const lookups = resolveNames(t, () => ['127.0.0.1'])
    const name = `app.localhost:${server.port}`
    const code = rejectionOf(`http://${name}`)
    assert.match(await result(code, { outbound: { hosts: [name] } }), /app.localhost is not a public address$/)
    assert.equal(server.connections(), 0)
    assert.equal(await result(code, { outbound: { hosts: [name, server.host] } }), 'resolved with 200')
    assert.equal(lookups.callCount(), 2)
    assert.equal(server.requests[0].headers.host, name)
  })

  it('has two look-ups under way at most, and drops those still waiting when the run ends', async (t) => {
    const server = await listen(t)
    const slow = Promise.withResolvers()
    const lookups = resolveNames(t, () => slow.promise)
    const name = `app.localhost:${server.port}`
    const tools = { begun: () => until(() => lookups.callCount() === 2) }
    const code = `for (let i = 0; i < 20; i++) fetch('http://${name}'); await tools.begun()`
    await result(code, withTools(tools, { outbound: { hosts: [name, server.host] } }))
    slow.resolve(['127.0.0.1'])
    await result(rejectionOf(server.url), allowing(server))
    assert.deepEqual([lookups.callCount(), server.connections()], [2, 1])
  })

  it('verifies a certificate against the name that was asked for', async (t) => {
    const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout - -subj /CN=app.localhost'
    const { status, stdout: pem } = spawnSync('openssl', request.split(' '), { encoding: 'utf8' })
    if (status !== 0 || !tls.setDefaultCACertificates) return t.skip('needs openssl, and Node 24.5 or later')
    const answer = ({ socket }, response) => response.end(socket.servername)
    const server = await listen(t, answer, (handle) => https.createServer({ key: pem, cert: pem }, handle))
    resolveNames(t, () => ['127.0.0.1'])
    const get = (host) =>
      result(`return fetch('https://${host}:${server.port}').then((r) => r.text(), (error) => error.code)`, {
        outbound: { hosts: [`*.localhost:${server.port}`, server.host] },
      })
    assert.equal(await get('app.localhost'), 'DEPTH_ZERO_SELF_SIGNED_CERT')
    tls.setDefaultCACertificates([pem])
    assert.equal(await get('app.localhost'), 'app.localhost')
    for (const host of ['other.localhost', '127.0.0.1']) assert.equal(await get(host), 'ERR_TLS_CERT_ALTNAME_INVALID')
  })

  it('reuses a connection within a run, and keeps none for the next', async (t) => {
    const server = await listen(t)
    const code = `for (let i = 0; i < 3; i++) await fetch('${server.url}')`
    await Promise.all([result(code, allowing(server)), result(code, allowing(server))])
    assert.equal(server.connections(), 2)
    await until(() => server.sockets.size === 0)
  })

  it('repeats a GET, but never a POST, when a kept connection turns out to be closed', async (t) => {
    const used = new WeakSet()
    const server = await listen(t, ({ socket }, response) => {
      if (used.has(socket)) socket.destroy()
      else response.end()
      used.add(socket)
    })
    const second = (method) =>
      result(`await fetch('${server.url}'); ${rejectionOf(server.url, { method })}`, allowing(server))
    assert.equal(await second('GET'), 'resolved with 200')
    assert.match(await second('POST'), /socket hang up/)
  })

  const bun = fileURLToPath(new URL('../node_modules/.bin/bun', import.meta.url))
  for (const [name, binary] of Object.entries({ Node: process.execPath, Bun: bun })) {
    it(`takes no proxy from the environment, and lets an unclosed ${name} process exit`, async (t) => {
      const proxy = await listen(t)
      const server = await listen(t, (_request, response) => {
        response.writeHead(200, { 'content-encoding': 'gzip' }).end(gzipSync('direct'))
      })
      const request = { code: `return (await fetch('${server.url}')).text()`, ...allowing(server) }
      const script = `import(${JSON.stringify(new URL('../src/index.ts', import.meta.url))})
        .then(({ createSandbox }) => createSandbox({ nodePath: ${JSON.stringify(process.execPath)} }).execute(${JSON.stringify(request)}))
        .then(({ result, error }) => console.log(result ?? error))`
      const proxies = {
        HTTP_PROXY: proxy.url,
        http_proxy: proxy.url,
        NO_PROXY: '',
        no_proxy: '',
        NODE_USE_ENV_PROXY: '1',
      }
      const { stdout } = await promisify(execFile)(binary, ['-e', script], {
        env: { ...process.env, ...proxies },
        timeout: 20_000,
      })
      assert.deepEqual([stdout, proxy.connections()], ['direct\n', 0])
    })
  }
})
