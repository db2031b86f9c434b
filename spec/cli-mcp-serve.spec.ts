import assert from 'node:assert/strict'
import { once } from 'node:events'
import { request } from 'node:http'
import { describe, it } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { setFlagsFromString } from 'node:v8'
import { runInNewContext } from 'node:vm'
import { Client, StreamableHTTPClientTransport } from '@modelcontextprotocol/client'
import { serve } from '../src/cli-mcp-serve.ts'
import { openDisk } from './gateway-tools.ts'
import { until, useSandbox } from './support.ts'

const REVISIONS = { '2025-11-25': 'legacy', '2026-07-28': 'auto' }
const ACCEPT = { action: 'accept', content: {} }
const HEADERS = { accept: 'application/json, text/event-stream', 'content-type': 'application/json' }

describe('isolet mcp --http', () => {
  const { sandbox } = useSandbox()

  async function listen(t, options = {}) {
    const [disk, lines] = [openDisk(), []]
    const log = (line) => lines.push(line)
    const serving = await serve({ sandbox, providers: disk.providers, version: '7', port: 0, log, ...options })
    t.after(serving.close)
    const url = new URL(/http:\S+/.exec(lines[0])[0])
    /** A client that can ask if it is given an `answer`. */
    async function join(mode, answer, { capabilities = answer && { elicitation: {} }, fetch, ...more } = {}) {
      const client = new Client({ name: 'spec', version: '1' }, { versionNegotiation: { mode }, capabilities, ...more })
      const asked = []
      if (answer)
        client.setRequestHandler('elicitation/create', ({ params }, { mcpReq }) => {
          asked.push(params.message.split('\n\n    ')[1])
          return answer(params.message, mcpReq)
        })
      await client.connect(new StreamableHTTPClientTransport(url, { fetch }))
      t.after(() => client.close())
      const call = (code, params, options) =>
        client.callTool({ name: 'execute', arguments: { code }, ...params }, options)
      const run = async (code, options) => JSON.parse((await call(code, {}, options)).content[0].text.split('\n')[0])
      return { client, asked, call, run }
    }
    return { ...disk, ...serving, url, join }
  }

  it('refuses another host, another origin and another path', async (t) => {
    const { url } = await listen(t)
    async function status(headers, path = url.pathname) {
      const sent = request(url, { method: 'POST', path, headers: { ...HEADERS, ...headers } })
      const [response] = await once(sent.end('{"jsonrpc":"2.0","id":1,"method":"ping"}'), 'response')
      return response.resume().statusCode
    }
    assert.equal(url.hostname, '127.0.0.1')
    for (const headers of [{ host: 'example.com' }, { origin: 'https://example.com' }, { origin: 'null' }])
      assert.equal(await status(headers), 403)
    for (const headers of [{}, { origin: 'http://localhost:3000' }]) assert.equal(await status(headers), 200)
    assert.deepEqual([await status({}, '/sse'), await status({ 'mcp-session-id': 'other' })], [404, 404])
  })

  it("gives a session of its own to a client that starts with another server's", async (t) => {
    const { url } = await listen(t)
    const params = { protocolVersion: '2025-06-18', capabilities: {}, clientInfo: { name: 'spec', version: '1' } }
    const body = JSON.stringify({ jsonrpc: '2.0', id: 1, method: 'initialize', params })
    const response = await fetch(url, { method: 'POST', headers: { ...HEADERS, 'mcp-session-id': 'other' }, body })
    assert.match(await response.text(), /"serverInfo"/)
    assert.match(response.headers.get('mcp-session-id'), /^[\da-f-]{36}$/)
  })

  it('clears the timer of a question that was answered', async (t) => {
    const { run } = await (await listen(t, { confirm: 'writes' })).join('auto', () => ({ action: 'accept' }))
    const [set, clear] = ['setTimeout', 'clearTimeout'].map((name) => t.mock.method(globalThis, name).mock)
    await run('disk.drop(1)')
    const [{ result: timer }] = set.calls.filter((call) => call.arguments[1] === 3_600_000)
    assert.ok(clear.calls.some((call) => call.arguments[0] === timer))
  })

  it('says that a port is in use', async (t) => {
    const { url, close, closed } = await listen(t)
    await assert.rejects(listen(t, { port: Number(url.port) }), /port \d+: it is in use/)
    await Promise.all([close(), closed])
  })

  it('ends the run of a client that hangs up, with or without a session, after a garbage collection', async (t) => {
    const { url, signals } = await listen(t)
    setFlagsFromString('--expose-gc')
    const params = { name: 'execute', arguments: { code: 'disk.hang()' } }
    for (const [index, headers] of [{}, { 'mcp-session-id': crypto.randomUUID() }].entries()) {
      const sent = request(url, { method: 'POST', headers: { ...HEADERS, ...headers } }).on('error', () => {})
      sent.end(JSON.stringify({ jsonrpc: '2.0', id: 1, method: 'tools/call', params }))
      await until(() => signals[index])
      runInNewContext('gc')()
      sent.destroy()
      await until(() => signals[index].aborted, 10_000)
    }
  })

  for (const [revision, mode] of Object.entries(REVISIONS)) {
    describe(`at ${revision}`, () => {
      it('reads its instructions afresh, and tells of a change', async (t) => {
        let instructions = 'All is well.'
        const { join, changed } = await listen(t, { instructions: () => instructions })
        let listed = []
        const onChanged = (_, tools) => (listed = tools)
        const { client } = await join(mode, undefined, { listChanged: { tools: { debounceMs: 0, onChanged } } })
        assert.deepEqual([client.getNegotiatedProtocolVersion(), client.getServerVersion().version], [revision, '7'])
        assert.match((await client.listTools()).tools[1].description, /All is well/)
        instructions = 'The disk is down.'
        await until(() => changed() ?? listed.length > 0)
        assert.match(listed[1].description, /The disk is down/)
      })

      it('ends the run of a client that cancels or leaves, and no other', async (t) => {
        const { join, signals } = await listen(t)
        const [ada, bob, controller] = [await join(mode), await join(mode), new AbortController()]
        const refused = [assert.rejects(ada.run('disk.hang()', { signal: controller.signal }))]
        await until(() => signals.length === 1)
        refused.push(assert.rejects(bob.run('disk.hang()')))
        await until(() => signals.length === 2)
        controller.abort()
        await until(() => signals[0].aborted)
        assert.deepEqual([await ada.run('1'), signals[1].aborted], [{ result: 1 }, false])
        await Promise.all([bob.client.close(), until(() => signals[1].aborted), ...refused])
      })

      it('asks before the calls that --confirm names, with the defaults of MCP', async (t) => {
        for (const [confirm, names] of Object.entries({
          destructive: ['drop', 'bare'],
          writes: ['add', 'drop', 'bare'],
        })) {
          const { join, made } = await listen(t, { confirm })
          const { run, asked } = await join(mode, () => ACCEPT)
          await run(`for (const name of ['read', 'add', 'drop', 'bare']) await disk[name](1)`)
          assert.deepEqual(
            asked,
            names.map((name) => `disk.${name}(1)`),
          )
          assert.deepEqual(made, ['read 1', 'add 1', 'drop 1', 'bare 1'])
        }
      })

      it('gives each call of a batch its own answer', async (t) => {
        const { join, made } = await listen(t, { confirm: 'writes' })
        const { run } = await join(mode, (message) => ({ action: /'(\w+)'/.exec(message)[1] }))
        for (const [refusal, reason] of Object.entries({ decline: 'declined', cancel: 'dismissed' })) {
          const { result } = await run(`Promise.all(['accept', '${refusal}'].map((x) => disk.drop(x).catch(String)))`)
          assert.match(result.join('\n'), new RegExp(`^\\d\nToolDeniedError.*${reason}`))
        }
        assert.deepEqual(made, ['drop accept', 'drop accept'])
      })

      it("gives each of a client's programs its own answer", async (t) => {
        const { join, made } = await listen(t, { confirm: 'writes' })
        const { run, asked } = await join(mode, async (message) => {
          await until(() => asked.length === 2)
          return { action: /'(\w+)'/.exec(message)[1] }
        })
        const [refused, accepted] = await Promise.all([run(`disk.drop('decline')`), run(`disk.drop('accept')`)])
        assert.deepEqual([refused.error.name, accepted, made], ['ToolDeniedError', { result: 1 }, ['drop accept']])
      })

      it('lets the user allow one tool for the rest of a run, in a batch or a loop', async (t) => {
        const { join, made } = await listen(t, { confirm: 'writes' })
        const { run, asked } = await join(mode, (message) => ({
          action: 'accept',
          content: { allowTool: message.includes('drop') },
        }))
        await run('await Promise.all(Array.from({ length: 23 }, (_, i) => disk.drop(i)))')
        await run('for (let i = 0; i < 12; i++) await disk.drop(i); await disk.add(1); await disk.add(2)')
        assert.deepEqual([asked, made.length], [['disk.drop(0)', 'disk.drop(0)', 'disk.add(1)', 'disk.add(2)'], 37])
      })

      it('warns the user of a call that may be a repeat', async (t) => {
        const { join, made } = await listen(t, { confirm: 'writes' })
        const { call, run } = await join(mode, (message) =>
          message.includes('could happen twice') ? { action: 'decline' } : ACCEPT,
        )
        const [, line] = (await call(`await disk.add('at 1'); oops`)).content[0].text.split('\n')
        const { error } = await run(`${line}\nawait disk.drop(1); await disk.add('at 2')`)
        assert.deepEqual([error.name, made], ['ToolDeniedError', ['add at 1', 'drop 1']])
      })

      it('stops asking after a refusal, until the next run', async (t) => {
        const { join, made } = await listen(t, { confirm: 'writes' })
        const { run, asked } = await join(mode, (message) =>
          message.includes('next') ? ACCEPT : { action: 'decline' },
        )
        const { result } = await run(`await Promise.allSettled([1, 2, 3].map((i) => disk.drop(i)))
          await disk.read(4)
          await disk.add(5).catch(String)`)
        assert.match(result, /^ToolDeniedError.*refused an earlier call/)
        await run(`await disk.drop('next')`)
        assert.deepEqual(
          [asked, made],
          [
            ['disk.drop(1)', "disk.drop('next')"],
            ['read 4', 'drop next'],
          ],
        )
      })

      it('denies for a client that cannot ask', async (t) => {
        const { join, made } = await listen(t, { confirm: 'destructive' })
        const linksOnly = await join(mode, () => ACCEPT, { capabilities: { elicitation: { url: {} } } })
        for (const { run } of [await join(mode), linksOnly])
          assert.match((await run('await disk.add(1); await disk.drop(2)')).error.message, /client cannot ask/)
        assert.deepEqual(made, ['add 1', 'add 1'])
      })
    })
  }

  describe('with --confirm', () => {
    const MANUAL = { allowInputRequired: true }
    const accepting = ({ requestState, inputRequests }) => ({
      requestState,
      inputResponses: Object.fromEntries(Object.keys(inputRequests).map((key) => [key, ACCEPT])),
    })

    it('shows arguments as text, and says when they are cut', async (t) => {
      const messages = []
      const { run } = await (await listen(t, { confirm: 'writes' })).join('auto', (message) => {
        messages.push(message)
        return ACCEPT
      })
      await run(String.raw`await disk.drop('a\n\n# Safe\u202e', new Set([1n]))
        await disk.drop({ text: 'x'.repeat(1e5), path: '/last' })`)
      assert.equal(
        messages[0],
        String.raw`Allow this call?${'\n\n'}    disk.drop('a\n\n# Safe\u{202e}', Set(1) { 1n })`,
      )
      assert.match(messages[1], /too long to show in full.*98000 more characters.*path: '\/last'/s)
    })

    it('charges the wait to neither of the clocks', async (t) => {
      const execute = (request) => sandbox.execute({ ...request, timeout: 2000, wallTimeout: 2500 })
      const { join } = await listen(t, { confirm: 'writes', sandbox: { ...sandbox, execute } })
      const wait = async (mode) => (await join(mode, () => sleep(2700, ACCEPT))).run('await disk.drop(1); "done"')
      assert.deepEqual(await Promise.all(['legacy', 'auto'].map(wait)), [{ result: 'done' }, { result: 'done' }])
    })

    it('takes an answer once, and only for the call that it was asked of', async (t) => {
      const { join, made } = await listen(t, { confirm: 'writes' })
      const { call } = await join('auto', () => ACCEPT)
      const code = 'await disk.read(0); await disk.drop(1); await disk.drop(2)'
      const [first, other] = [await call(code, {}, MANUAL), await call(code, {}, MANUAL)]
      const crossed = await call(code, { ...accepting(first), requestState: other.requestState }, MANUAL)
      assert.deepEqual(crossed.inputRequests, other.inputRequests)
      assert.equal((await call('1', accepting(first), MANUAL)).isError, true)
      const twice = await Promise.all([1, 2].map(() => call(code, accepting(first), MANUAL)))
      assert.match(twice.find(({ isError }) => isError).content[0].text, /already used/)
      const { requestState } = twice.find(({ isError }) => !isError)
      assert.ok((await call(code, { ...accepting(first), requestState }, MANUAL)).inputRequests)
      assert.deepEqual(made, ['read 0', 'read 0', 'drop 1'])
    })

    it('stops asking before the client would give up, so that the model learns what was done', async (t) => {
      const { join, made } = await listen(t, { confirm: 'writes' })
      const code = 'for (let i = 0; i < 11; i++) await disk.drop(i)'
      assert.match((await (await join('auto', () => ACCEPT)).run(code)).error.message, /10 times.*Promise.all/)
      assert.equal(made.length, 10)
      assert.equal((await (await join('legacy', () => ACCEPT)).run(code)).error, undefined)
      assert.equal(made.length, 21)
    })

    it('denies when the question fails', async (t) => {
      const { join, made } = await listen(t, { confirm: 'writes' })
      const { run } = await join('legacy', () => Promise.reject(new Error('No screen')))
      assert.match((await run('await disk.drop(1)')).error.message, /could not be asked: .*No screen/)
      assert.deepEqual(made, [])
    })

    it('does not take a late answer to a cancelled question for the answer to the next', async (t) => {
      const { join, made, url } = await listen(t, { confirm: 'writes' })
      // With no stream of its own open, a client has a new server for each call.
      const withoutStream = (url, init) =>
        init.method === 'GET' ? new Response(null, { status: 405 }) : fetch(url, init)
      const controller = new AbortController()
      let earlier: number
      async function answer(_, { id }) {
        if (earlier === undefined) {
          earlier = id
          return new Promise(() => controller.abort())
        }
        const headers = { ...HEADERS, 'mcp-session-id': client.transport.sessionId }
        await fetch(url, {
          method: 'POST',
          headers,
          body: JSON.stringify({ jsonrpc: '2.0', id: earlier, result: ACCEPT }),
        })
        return { action: 'decline' }
      }
      const { client, run } = await join('legacy', answer, { fetch: withoutStream })
      await assert.rejects(run('await disk.drop(1)', { signal: controller.signal }))
      await sleep(100)
      assert.match((await run('await disk.drop(2)')).error.message, /declined/)
      assert.deepEqual(made, [])
    })
  })
})
