// Every URL here, allowed or refused, leads to a loopback server of the test's own.
import assert from 'node:assert/strict'
import { describe, it } from 'node:test'
import { brotliCompressSync, deflateRawSync, deflateSync, gzipSync } from 'node:zlib'
import { allowing, listen, rejectionOf } from './loopback.ts'
import { until, useSandbox } from './support.ts'

const redirector = (request, response) => {
  const query = new URL(request.url, 'http://x').searchParams
  if (query.has('to')) response.writeHead(Number(query.get('status') ?? 302), { location: query.get('to') })
  response.end('arrived')
}

function endless(_request, response) {
  const more = () => response.write(Buffer.alloc(65_536), (error) => error || more())
  more()
}

describe('fetching over the network', () => {
  const { sandbox, run, result, failure } = useSandbox()

  it('sends the method, headers and body, and hands back the whole response', async (t) => {
    const server = await listen(t, (_request, response, body) => {
      response.writeHead(201, 'Made', { 'set-cookie': ['a=1', 'b=2'], 'x-word': 'caf\xe9' }).end(body)
    })
    const seen = await result(
      `const response = await fetch('${server.url}/path?q=1#part', {
        method: 'delete', headers: [['X-Key', 'a'], ['x-key', 'b']], body: new Uint8Array([0, 255]) })
      const { status, statusText, ok, url, redirected, type, headers } = response
      return [status, statusText, ok, url, redirected, type, headers.getSetCookie(), headers.get('x-word'), await response.bytes()]`,
      allowing(server),
    )
    const url = `${server.url}/path?q=1`
    assert.deepEqual(seen, [201, 'Made', true, url, false, 'basic', ['a=1', 'b=2'], 'café', Uint8Array.of(0, 255)])
    const [{ method, url: path, headers }] = server.requests
    assert.deepEqual([method, path, headers['x-key'], headers['user-agent']], ['DELETE', '/path?q=1', 'a, b', 'isolet'])
  })

  it('gives HEAD and 204 no body', async (t) => {
    const server = await listen(t, ({ method }, response) => {
      response.writeHead(method === 'HEAD' ? 200 : 204, { 'content-encoding': 'gzip' }).end()
    })
    const code = `return [(await fetch('${server.url}', { method: 'HEAD' })).body, (await fetch('${server.url}')).body]`
    assert.deepEqual(await result(code, allowing(server)), [null, null])
  })

  it("keeps 'native' away from loopback, however it is spelled", async (t) => {
    const server = await listen(t)
    for (const host of ['127.0.0.1', 'localhost', '2130706433', '0x7f.1', '[::ffff:127.0.0.1]']) {
      const refusal = await result(rejectionOf(`http://${host}:${server.port}`), { outbound: 'native' })
      assert.match(refusal, /^TypeError: fetch failed: .* is not a public address$/)
    }
    assert.equal(server.connections(), 0)
  })

  it('reaches listed hosts alone, as the list stood when execute was called', async (t) => {
    const [listed, other] = [await listen(t), await listen(t)]
    const options = allowing(listed)
    const pending = result(rejectionOf(other.url), options)
    options.outbound.hosts.push(other.host)
    assert.equal(await pending, `TypeError: fetch failed: ${other.host} is not among the allowed hosts`)
    assert.equal(other.connections(), 0)
    const local = `localhost:${listed.port}`
    assert.equal(await result(rejectionOf(`http://${local}`), { outbound: { hosts: [local] } }), 'resolved with 200')
  })

  it('refuses other schemes and URLs with credentials', async (t) => {
    const server = await listen(t, redirector)
    for (const [url, reason] of [
      [`ftp://${server.host}/`, /^TypeError: Only http: and https:/],
      [`${server.url}/?to=ws://${server.host}`, /^TypeError: .*Only http: and https:/],
      [`http://user:secret@${server.host}/`, /^TypeError: .*credentials/],
      [`${server.url}/?to=http://user:secret@${server.host}`, /^TypeError: .*credentials/],
    ])
      assert.match(await result(rejectionOf(url), allowing(server)), reason)
    assert.equal(server.requests.length, 2)
  })

  it('does not let a program set Host or a header of the connection', async (t) => {
    const server = await listen(t)
    const headers = { host: 'other', 'content-length': '1', 'transfer-encoding': 'chunked', connection: 'upgrade' }
    Object.assign(headers, { upgrade: 'h2c', expect: '100-continue', 'proxy-authorization': 'x', te: 'trailers' })
    await result(rejectionOf(server.url, { method: 'POST', body: 'four', headers }), allowing(server))
    const { accept, 'accept-encoding': _, 'user-agent': __, 'content-type': ___, ...rest } = server.requests[0].headers
    assert.deepEqual(rest, { host: server.host, 'content-length': '4', connection: 'keep-alive' })
  })

  it('checks every redirect against the policy', async (t) => {
    const [first, hidden] = [await listen(t, redirector), await listen(t)]
    assert.match(await result(rejectionOf(`${first.url}/?to=${hidden.url}`), allowing(first)), /not among the allowed/)
    assert.equal(hidden.connections(), 0)
  })

  it('follows redirects as Node does, leaving credentials at their origin', async (t) => {
    const [first, second] = [await listen(t, redirector), await listen(t, redirector)]
    const visit = async (url) => {
      const headers = { authorization: 'secret', cookie: 'a=1', 'x-kept': 'yes' }
      const response = await fetch(url, { method: 'POST', body: 'data', headers })
      return [response.url, response.redirected, await response.text()]
    }
    const arrival = (server) => {
      const { method, body, headers } = server.requests.at(-1)
      return [method, `${body}`, headers.authorization, headers.cookie, headers['x-kept'], headers['content-type']]
    }
    for (const status of [301, 302, 303, 307, 308]) {
      for (const target of [first, second]) {
        const url = `${first.url}/?status=${status}&to=${target === first ? '' : target.url}/end`
        const ours = [await result(`return (${visit})('${url}')`, allowing(first, second)), arrival(target)]
        assert.equal(ours[1][2], target === first ? 'secret' : undefined)
        assert.deepEqual(ours, [await visit(url), arrival(target)], url)
      }
    }
  })

  it('hands a redirect over or refuses it when asked to, and gives up on a loop', async (t) => {
    const server = await listen(t, (_request, response) => response.writeHead(302, { location: '/again' }).end())
    const manual = `const r = await fetch('${server.url}', { redirect: 'manual' }); return [r.status, r.headers.get('location')]`
    assert.deepEqual(await result(manual, allowing(server)), [302, '/again'])
    assert.match(await result(rejectionOf(server.url, { redirect: 'error' }), allowing(server)), /redirect is 'error'/)
    assert.match(await result(rejectionOf(server.url), allowing(server)), /more than 20 redirects/)
    assert.equal(server.requests.length, 23)
  })

  it('decodes compressed responses', async (t) => {
    const text = 'squeeze '.repeat(20_000)
    const forms = [
      ['gzip', gzipSync(text)],
      ['deflate', deflateSync(text)],
      ['deflate', deflateRawSync(text)],
      ['br', brotliCompressSync(text)],
      ['gzip, BR', brotliCompressSync(gzipSync(text))],
      ['identity', text],
      ['gzip', 'not gzip'],
      ['gzip,gzip,gzip,gzip', ''],
    ]
    const server = await listen(t, ({ url }, response) => {
      const [coding, body] = forms[url.slice(1)]
      response.writeHead(200, { 'content-encoding': coding }).end(body)
    })
    const code = `return Promise.all([0, 1, 2, 3, 4, 5, 6, 7].map((n) =>
      fetch('${server.url}/' + n).then((response) => response.text(), (error) => error.message)))`
    assert.deepEqual(await result(code, allowing(server)), [
      ...Array(6).fill(text),
      'fetch failed: incorrect header check',
      'fetch failed: the response has more than 3 content encodings',
    ])
  })

  it('cuts a response off at the limit while it downloads, and after decompression', async (t) => {
    const bomb = gzipSync(Buffer.alloc(5_000_000))
    const zipped = (_request, response) => response.writeHead(200, { 'content-encoding': 'gzip' }).write(bomb)
    for (const handle of [endless, zipped]) {
      const server = await listen(t, handle)
      const failed = await failure(`await fetch('${server.url}')`, { ...allowing(server), payloadLimit: 100_000 })
      assert.deepEqual([failed.code, failed.name], ['PAYLOAD_TOO_LARGE', 'PayloadTooLargeError'])
      assert.match(failed.error, /^The outbound response is larger/)
      await until(() => server.sockets.size === 0)
    }
  })

  it('finishes many downloads that together pass the limit', async (t) => {
    const server = await listen(t, (_request, response) => response.end(Buffer.alloc(300_000)))
    const code = `return Promise.all(Array.from({ length: 70 }, async () => (await (await fetch('${server.url}')).bytes()).length))`
    assert.deepEqual(await result(code, { ...allowing(server), payloadLimit: 400_000 }), Array(70).fill(300_000))
  })

  it("names the cause of a network failure, at the program's own line", async (t) => {
    const server = await listen(t, ({ url, socket }, response) => {
      if (url === '/half') response.writeHead(200, { 'content-length': 10 }).write('x', () => socket.destroy())
      else if (url === '/upgrade') socket.write('HTTP/1.1 101 Go\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n')
      else socket.destroy()
    })
    for (const [url, cause] of [
      [server.url, 'socket hang up'],
      [`${server.url}/half`, 'the connection closed mid-response'],
      [`${server.url}/upgrade`, 'the connection closed without a response'],
      [`https://${server.host}`, 'wrong version number'],
    ]) {
      const failed = await failure(`\nawait fetch('${url}')`, allowing(server))
      assert.deepEqual([failed.name, failed.error, failed.line], ['TypeError', `fetch failed: ${cause}`, 2])
      assert.doesNotMatch(failed.stack, /node:|\.ts|isolet:/)
    }
  })

  it("drops the connection on the program's signal, and at the end of the run", async (t) => {
    const server = await listen(t, () => {})
    const tools = {
      arrived: (n) => until(() => server.requests.length === n),
      gone: () => until(() => !server.sockets.size),
    }
    const code = `const controller = new AbortController()
      const first = fetch('${server.url}', { signal: controller.signal }).catch((reason) => reason)
      await tools.arrived(1)
      controller.abort('enough')
      await tools.gone()
      fetch('${server.url}')
      await tools.arrived(2)
      return first`
    assert.equal(await result(code, { ...allowing(server), providers: [{ name: 'tools', tools }] }), 'enough')
    await tools.gone()
  })

  it('counts the wait for a server on the run clock', async (t) => {
    const server = await listen(t, () => {})
    const waits = []
    await sandbox.ready()
    const options = { ...allowing(server), timeout: 150, onHostWaitChanged: (event) => waits.push(event) }
    assert.match((await run(`await fetch('${server.url}')`, options)).error, /timed out at its 150 ms bound/)
    assert.deepEqual(waits, [])
  })
})
