import assert from 'node:assert/strict'
import { describe, it } from 'node:test'
import * as two from '@modelcontextprotocol/client'
import { StdioClientTransport as Stdio2 } from '@modelcontextprotocol/client/stdio'
import { Client } from '@modelcontextprotocol/sdk/client/index.js'
import { SSEClientTransport } from '@modelcontextprotocol/sdk/client/sse.js'
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js'
import { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js'
import { mcpProvider } from '../src/mcp.ts'
import { info, overStdio, remote, save, text, upstream } from './gateway.ts'
import { listen } from './loopback.ts'
import { until, useSandbox } from './support.ts'

const EVENTS = { 'content-type': 'text/event-stream' }
const MIB = 2 ** 20
const UNKNOWN = /^ToolOutcomeUnknownError: .*may have had its effect/
const one = { Client, SSEClientTransport, StdioClientTransport, StreamableHTTPClientTransport }
const LINES = { '1.x': one, '2.x': { ...two, StdioClientTransport: Stdio2 } }
const { result, sandbox } = useSandbox()

/** A program that makes one call of each kind at once, and gives each its value or its error as text. */
const each = (tool, kinds, more = {}) =>
  `Promise.all(${JSON.stringify(kinds)}.map((kind) => api.${tool}({ kind, ...${JSON.stringify(more)} }).catch(String)))`

async function grant(t, client, transport) {
  await client.connect(transport)
  t.after(() => client.close())
  return { providers: [await mcpProvider('api', client)], wallTimeout: 30_000 }
}

/** A server with one session, which answers `status` to any other. The call `slow` ends with the fourth. */
async function forgetful(t, status) {
  const state = { made: [], hellos: [], session: undefined, finishSlow: undefined, isFull: false }
  function onCall({ arguments: { kind } }, response, reply) {
    if (kind === 'invalid') return response.writeHead(status).end('Not that')
    state.made.push(kind)
    if (kind === 'slow') state.finishSlow = () => response.end(reply(text(kind)))
    else response.end(reply(text(kind)))
    if (state.made.length === 4) state.finishSlow()
  }
  const handle = remote({ onCall, tools: () => ['work', `since_${state.hellos.length}`] })
  const server = await listen(t, (request, response, body) => {
    const { id, method, params } = JSON.parse(String(body) || '{}')
    const session = request.headers['mcp-session-id']
    if (method === 'initialize' && !session) {
      if (state.isFull) return response.writeHead(503).end()
      state.hellos.push(params)
      state.session = crypto.randomUUID()
      response.setHeader('mcp-session-id', state.session)
    } else if (session !== state.session)
      return setTimeout(() => response.writeHead(status).end('No such session'), body.includes('late') ? 600 : 0)
    if (method !== 'ping') return handle(request, response, body)
    response.setHeader('content-type', 'application/json').end(JSON.stringify({ jsonrpc: '2.0', id, result: {} }))
  })
  /** Lets the session expire under a slow call, and expects each call to be made once. */
  async function expire(run) {
    const slow = run(each('work', ['slow']))
    await until(() => state.finishSlow)
    state.session = 'forgotten'
    assert.deepEqual(await run(each('work', ['a', 'b', 'late'])), ['a', 'b', 'late'])
    assert.deepEqual([await slow, state.made.toSorted()], [['slow'], ['a', 'b', 'late', 'slow']])
    assert.deepEqual(state.hellos, [state.hellos[0], state.hellos[0]])
  }
  return { server, state, expire }
}

describe('A call through mcpProvider', () => {
  const resumable = (response, id) => response.writeHead(200, EVENTS).end(`id: ${id}\nretry: 1\ndata:\n\n`)
  const LOST = {
    cut: (response) => response.writeHead(200, EVENTS).write(':\n\n', () => response.destroy()),
    ended: (response) => response.writeHead(200, EVENTS).end(),
    reset: (response) => response.destroy(),
    badEvent: (response, reply) => response.writeHead(200, EVENTS).write(`data: ${reply(null)}\r\n\r\n`),
    badBody: (response, reply) => response.end(reply(null)),
    halfBody: (response, reply) => response.end(reply(text('a')).slice(0, -3)),
    otherId: (response) => response.end('{"jsonrpc":"2.0","id":999,"result":{}}'),
    accepted: (response) => response.writeHead(202).end(),
    proxy: (response) => response.writeHead(504).end(),
    resumeRefused: (response) => resumable(response, 405),
    resumeFails: (response) => resumable(response, 500),
  }

  for (const [line, sdk, revision] of [
    ['1.x', one, '2025-11-25'],
    ['2.x', two, '2025-11-25'],
    ['2.x', two, '2026-07-28'],
  ]) {
    async function open(t, options) {
      const server = await listen(t, remote({ revision, ...options }))
      const client = new sdk.Client(info, { versionNegotiation: { mode: 'auto' } })
      return { server, granted: await grant(t, client, new sdk.StreamableHTTPClientTransport(new URL(server.url))) }
    }

    it(`throws when its reply is lost, and only then, with ${line} at ${revision}`, async (t) => {
      let late: string
      const kinds = {
        ...LOST,
        refused: (response) => response.writeHead(429).end('Slow down'),
        chatty(response, reply) {
          response.writeHead(200, EVENTS).write('data: ping\n\n')
          setTimeout(() => response.end(`data: ${reply(text('heard'))}\n\n`), 50)
        },
        resumed(response, reply) {
          late = reply(text('resumed'))
          resumable(response, 200)
        },
      }
      const { granted } = await open(t, {
        onCall: (params, response, reply) => kinds[params.arguments.kind](response, reply),
        onGet: ({ headers }, response) =>
          response.writeHead(Number(headers['last-event-id'] ?? 405), EVENTS).end(`data: ${late}\n\n`),
      })
      const answers = await result(each('work', Object.keys(kinds)), granted)
      for (const [at, kind] of Object.keys(LOST).entries()) assert.match(answers[at], UNKNOWN, kind)
      assert.match(answers.at(-3), /^(?!ToolOutcomeUnknownError).*Slow down/)
      assert.deepEqual(answers.slice(-2), ['heard', 'resumed'])
    })

    it(`is not in doubt when the server cannot be reached, with ${line} at ${revision}`, async (t) => {
      const { server, granted } = await open(t, {})
      await server.close()
      // The first may go out on a connection that has only just been closed.
      await result('api.work().catch(String)', granted)
      assert.equal(await result('api.work().catch(String)', granted), 'TypeError: fetch failed')
    })

    it(`throws for a body that is too large, with ${line} at ${revision}`, async (t) => {
      const { granted } = await open(t, {
        onCall: (_, response, reply) => response.end(reply(text('a')).padEnd(65 * MIB)),
      })
      assert.match(await result('api.work().catch(String)', granted), /^ToolOutcomeUnknownError: .*too large/)
    })

    if (revision === '2026-07-28')
      it('throws when the reply to a later round is lost', async (t) => {
        const onCall = ({ requestState }, response, reply) =>
          requestState ? LOST.ended(response) : response.end(reply({ resultType: 'input_required', requestState: 'a' }))
        assert.match(await result('api.work().catch(String)', (await open(t, { onCall })).granted), UNKNOWN)
      })
  }

  for (const [line, sdk] of Object.entries(LINES)) {
    for (const status of [404, 400])
      it(`renews a session that is refused with ${status}, and no other, with ${line}`, async (t) => {
        const { server, state, expire } = await forgetful(t, status)
        const client = new sdk.Client(info, { capabilities: { roots: {} } })
        const granted = await grant(t, client, new sdk.StreamableHTTPClientTransport(new URL(server.url)))
        const run = (code) => result(code, granted)
        assert.match((await run(each('work', ['invalid'])))[0], /Not that/)
        await expire(run)
        await until(() => granted.providers[0].tools.since_2)

        Object.assign(state, { session: 'forgotten', isFull: true })
        assert.match((await run(each('work', ['c'])))[0], /^(?!ToolOutcomeUnknownError).*No such session/)
        state.isFull = false
        assert.deepEqual(await run(each('work', ['d'])), ['d'])
      })

    /** The server drops its session with each call of a kind in `endings`, which says what then becomes of that call. */
    async function fickle(t, endings, { onHello = () => true, client = new sdk.Client(info) } = {}) {
      const state = { made: [], sessions: 0, session: undefined }
      function onCall({ arguments: { kind } }, response, reply) {
        state.made.push(kind)
        if (!endings[kind]) return response.end(reply(text(kind)))
        state.session = 'forgotten'
        endings[kind](response, reply)
      }
      const { url, requests } = await listen(t, (request, response, body) => {
        const { method } = JSON.parse(String(body) || '{}')
        if (method === 'initialize') state.session = `s${++state.sessions}`
        else if (request.headers['mcp-session-id'] !== state.session) return response.writeHead(404).end()
        response.setHeader('mcp-session-id', state.session)
        if (method !== 'notifications/initialized' || onHello(state.sessions))
          remote({ onCall })(request, response, body)
      })
      const granted = await grant(t, client, new sdk.StreamableHTTPClientTransport(new URL(url)))
      return { state, requests, granted, call: async (kind) => (await result(each('work', [kind]), granted))[0] }
    }
    const paid = (response, reply) => response.end(reply(text('paid')))

    it(`repeats only the request that was refused, of those that a caller's callTool makes, with ${line}`, async (t) => {
      const client = new sdk.Client(info)
      const own = client.callTool.bind(client)
      const note = (kind) => own({ name: 'work', arguments: { kind } })
      client.callTool = (...args) => note('before').then(() => own(...args).finally(() => note('after')))
      const { state, call } = await fickle(t, { before: paid, pay: paid }, { client })
      assert.deepEqual([await call('pay'), state.made, state.sessions], ['paid', ['before', 'pay', 'after'], 3])
    })

    it(`is not repeated for an answer that reads as a refusal, with ${line}`, async (t) => {
      const failing = (error) => (response, reply) => response.end(JSON.stringify({ ...JSON.parse(reply()), error }))
      const { state, call } = await fickle(t, {
        code: failing({ code: 404, message: 'gone' }),
        text: failing({ code: -32603, message: 'Error POSTing to endpoint (HTTP 404): gone' }),
      })
      for (const kind of ['text', 'code']) assert.match(await call(kind), /gone/)
      assert.deepEqual(state.made, ['text', 'code'])
    })

    it(`outlasts a handshake that is never acknowledged, and is not sent once its run ends, with ${line}`, async (t) => {
      const stop = new AbortController()
      const onHello = (sessions) => sessions === 1 || stop.abort()
      const { state, call, granted } = await fickle(t, { pay: paid }, { onHello })
      await call('pay')
      await sandbox.execute({ ...granted, code: each('work', ['cancelled']), signal: stop.signal })
      assert.deepEqual([await call('next'), state.made], ['next', ['pay', 'next']])
    })

    it(`throws if its session ends before its reply, and is not resumed in the next, with ${line}`, async (t) => {
      const wait = setTimeout
      t.mock.method(globalThis, 'setTimeout', (run, ms, ...rest) => wait(run, ms === 10_000 ? 50 : ms, ...rest))
      let events: unknown
      function streamed(response) {
        events = response.writeHead(200, EVENTS)
        events.write('id: 1\nretry: 1\ndata:\n\n')
      }
      const { state, call, requests } = await fickle(t, { json() {}, streamed })
      for (const kind of ['json', 'streamed']) {
        const open = call(kind)
        await until(() => state.made.includes(kind))
        assert.equal(await call('next'), 'next')
        events?.end()
        assert.match(await open, /^ToolOutcomeUnknownError: The server's session ended/)
      }
      assert.ok(requests.every(({ headers }) => !headers['last-event-id']))
    })

    it(`throws for a line that cannot be read, and not for a log, with ${line} over stdio`, async (t) => {
      const entry = { ...upstream(), env: { RAW: '1' }, stderr: 'ignore', maxBufferSize: 100_000 }
      const granted = await grant(t, new sdk.Client(info), new sdk.StdioClientTransport(entry))
      const kinds = ['noisy', 'both', 'none', 'notJson', 'noBlocks', 'idFirst', 'idLast']
      const [noisy, ...lost] = await result(each('raw', kinds, { size: 300_000 }), granted)
      for (const answer of lost) assert.match(answer, UNKNOWN)
      assert.match(lost.at(-1), /too large/)
      assert.deepEqual([noisy, await result('api.get_row()', granted)], ['heard', 'row'])
    })

    it(`throws for a bad event or a broken stream, with ${line} over SSE`, async (t) => {
      let events: unknown
      const handle = remote({
        onCall: (params, response, reply) =>
          params.arguments.kind === 'bad' ? response.end(reply(null)) : events.end(),
      })
      const { url } = await listen(t, (request, response, body) => {
        if (request.method === 'GET') {
          events = response.writeHead(200, EVENTS)
          return events.write('event: endpoint\ndata: /\n\n')
        }
        response.writeHead(202).end()
        const end = (reply) => reply && events.write(`data: ${reply}\n\n`)
        handle(request, { end, setHeader() {}, writeHead: () => ({ end }) }, body)
      })
      const granted = await grant(t, new sdk.Client(info), new sdk.SSEClientTransport(new URL(url)))
      for (const kind of ['bad', 'broken']) assert.match((await result(each('work', [kind]), granted))[0], UNKNOWN)
    })
  }
})

describe('The gateway', () => {
  async function open(t, mcpServers) {
    const gateway = await overStdio([save(`${crypto.randomUUID()}.json`, { mcpServers })])
    t.after(() => gateway.client.close())
    await until(() => gateway.said().match(/Serving/g)?.length === Object.keys(mcpServers).length)
    return gateway
  }

  it('outlives an oversized request, reply or log line', async (t) => {
    const block = 'x'.repeat(MIB)
    function onCall({ arguments: { kind } }, response, reply) {
      if (kind === 'small') return response.end(reply(text('small')))
      if (kind === 'events') response.writeHead(200, EVENTS)
      const flood = () => response.write(kind === 'events' ? `data: ${block}\n` : block)
      response.on('drain', flood)
      flood()
    }
    const { url } = await listen(t, remote({ onCall }))
    const gateway = await open(t, { api: { url }, child: { ...upstream(), env: { RAW: '1' } } })
    await assert.rejects(gateway.ask('execute', { code: block.repeat(65) }), /over \d+ bytes was dropped/)
    for (const answer of await gateway.result(each('work', ['body', 'events']))) assert.match(answer, UNKNOWN)
    assert.match(await gateway.error(`child.raw({ kind: 'idLast', size: ${65 * MIB} })`), /too large/)
    const code = `[await child.raw({ kind: 'noisy', size: ${MIB} }), await api.work({ kind: 'small' })]`
    assert.deepEqual(await gateway.result(code), ['heard', 'small'])
    await until(() => /child: \(A line of over \d+ bytes is left out\.\)\n.*Done with the noise/s.test(gateway.said()))
    assert.doesNotMatch(gateway.said(), /xxx|child: Unavailable/)
  })

  for (const status of [404, 400])
    it(`renews a session that is refused with ${status}, and makes each call once`, async (t) => {
      const { server, expire } = await forgetful(t, status)
      const gateway = await open(t, { api: { url: server.url } })
      await expire(gateway.result)
      assert.deepEqual(await gateway.result('Object.keys(api)'), ['work', 'since_2'])

      await server.close()
      await gateway.error('api.work()')
      assert.match(await gateway.result('api.work().catch(String)'), /^Error: The server api is unavailable/)
    })

  it('fails a call at once while a try to connect that was already under way hangs', async (t) => {
    let handle = remote({})
    const { url } = await listen(t, (...args) => handle(...args))
    const gateway = await open(t, { api: { url, oauth: false } })
    handle = (_, response) => response.writeHead(401).end()
    await gateway.error('api.work()')
    await new Promise((resolve) => (handle = resolve))
    const code = "Promise.race([api.work().catch(String), new Promise((done) => setTimeout(done, 8000, 'waiting'))])"
    assert.match(await gateway.result(code), /is unavailable/)
  })

  it('lists again when the ttlMs of a list has passed, and not before', async (t) => {
    const names = ['work']
    const onCall = ({ name }, response, reply) => response.end(reply(text(name)))
    const serve = (ttlMs) => listen(t, remote({ revision: '2026-07-28', ttlMs, tools: () => names, onCall }))
    const [brief, lasting] = [await serve(1), await serve(600_000)]
    const gateway = await open(t, { brief: { url: brief.url }, lasting: { url: lasting.url } })
    names.push('added')
    assert.deepEqual(await gateway.result('[await brief.added(), Object.keys(lasting)]'), ['added', ['work']])
    assert.equal(lasting.requests.filter(({ body }) => body.includes('tools/list')).length, 1)
  })

  it('reaches a child of the 2026 revision alone, whatever error it has for initialize', async (t) => {
    const source = `require('readline').createInterface({ input: process.stdin }).on('line', (line) => {
      const { id, method } = JSON.parse(line)
      const result = {
        'server/discover': { supportedVersions: ['2026-07-28'], capabilities: { tools: {} } },
        'tools/list': { tools: [{ name: 'hello', inputSchema: { type: 'object' } }] },
        'tools/call': { content: [{ type: 'text', text: 'hi' }] },
      }[method]
      const hints = { resultType: 'complete', ttlMs: 0, cacheScope: 'private' }
      const reply = result ? { result: { ...hints, ...result } } : { error: { code: -32601, message: 'No' } }
      console.log(JSON.stringify({ jsonrpc: '2.0', id, ...reply }))
    })`
    const gateway = await open(t, { api: { command: process.execPath, args: ['-e', source] } })
    assert.equal(await gateway.result('api.hello()'), 'hi')
  })
})
