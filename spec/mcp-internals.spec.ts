// What src/mcp-internals.ts assumes of the SDK. After an upgrade, a failure here names the assumption that broke.
import assert from 'node:assert/strict'
import { describe, it } from 'node:test'
import {
  Client as Client2,
  StreamableHTTPClientTransport as Http2,
  SSEClientTransport as Sse2,
} from '@modelcontextprotocol/client'
import { StdioClientTransport as Stdio2 } from '@modelcontextprotocol/client/stdio'
import { Client as Client1 } from '@modelcontextprotocol/sdk/client/index.js'
import { SSEClientTransport as Sse1 } from '@modelcontextprotocol/sdk/client/sse.js'
import { StdioClientTransport as Stdio1 } from '@modelcontextprotocol/sdk/client/stdio.js'
import { StreamableHTTPClientTransport as Http1 } from '@modelcontextprotocol/sdk/client/streamableHttp.js'
import { InMemoryTransport } from '@modelcontextprotocol/sdk/inMemory.js'
import { InitializeResultSchema } from '@modelcontextprotocol/sdk/types.js'
import { Server } from '@modelcontextprotocol/server'
import { serveStdio } from '@modelcontextprotocol/server/stdio'
import {
  httpStatus,
  isSdkMethod,
  limitLines,
  presetServer,
  reinitialize,
  serverFacade,
  setDefaultFetch,
  streamStatus,
  tapEventSource,
  tapResponses,
} from '../src/mcp-internals.ts'
import { boundedFetch } from '../src/mcp-limits.ts'
import { listen } from './loopback.ts'
import { until } from './support.ts'

const info = { name: 'spec', version: '1' }
const PING = { jsonrpc: '2.0', id: 1, method: 'ping' }
const EVENTS = { 'content-type': 'text/event-stream' }
const LINES = {
  '1.x': { Client: Client1, Http: Http1, Sse: Sse1, Stdio: Stdio1 },
  '2.x': { Client: Client2, Http: Http2, Sse: Sse2, Stdio: Stdio2 },
}

for (const [line, { Client, Http, Sse, Stdio }] of Object.entries(LINES))
  describe(`The ${line} client`, () => {
    it('has methods that can be told from replacements', () => {
      const client = Object.assign(new Client(info), { callTool() {} })
      assert.deepEqual([isSdkMethod(client, 'listTools'), isSdkMethod(client, 'callTool')], [true, false])
    })

    it('reads standard output through a buffer that can be tapped', async () => {
      const args = ['-e', `console.log('x'.repeat(300) + '\\n${JSON.stringify(PING)}')`]
      const transport = new Stdio({ command: process.execPath, args, maxBufferSize: 250 })
      const heard = []
      limitLines(
        transport,
        () => heard.push('line'),
        () => heard.push('edge'),
      )
      transport.onmessage = ({ method }) => heard.push(method)
      await transport.start()
      await until(() => heard.length === 4)
      assert.deepEqual(heard, ['edge', 'edge', 'line', 'ping'])
    })

    it("opens and resumes a request's stream through methods that can be tapped", async (t) => {
      const { url } = await listen(t, ({ method }, response) =>
        method === 'POST'
          ? response.writeHead(200, EVENTS).end('id: 1\nretry: 1\ndata:\n\n')
          : response.writeHead(405).end(),
      )
      const [transport, heard, onresumptiontoken] = [new Http(new URL(url)), [], () => {}]
      const onStream = (call, stream) => heard.push(`open ${call}`) && stream
      const tries = tapResponses(transport, new Map([[onresumptiontoken, 'a']]), onStream, (call) =>
        heard.push(`resume ${call}`),
      )
      await transport.start()
      await transport.send(PING, { onresumptiontoken })
      await until(() => heard.length === 2)
      assert.deepEqual([tries, ...heard], [2, 'open a', 'resume a'])
    })

    it('has an event source that can be tapped, and errors with a status', async (t) => {
      let events: unknown
      const { url } = await listen(t, ({ method }, response) => {
        if (method === 'POST') return response.writeHead(404).end()
        events = response.writeHead(200, EVENTS)
        events.write('event: endpoint\ndata: /\n\n')
      })
      const [sse, http, heard] = [new Sse(new URL(url)), new Http(new URL(url)), []]
      t.after(() => sse.close())
      await Promise.all([sse.start(), http.start()])
      assert.deepEqual([await sse.send(PING).catch(httpStatus), await http.send(PING).catch(httpStatus)], [404, 404])
      tapEventSource(
        sse,
        (data) => heard.push(data),
        () => heard.push('break'),
      )
      events.end('data: hello\n\n')
      await until(() => heard.length >= 2)
      assert.deepEqual(heard.slice(0, 2), ['hello', 'break'])
    })

    it("can be given a fetch that outlasts the dispatcher's timeouts", async (t) => {
      const { url } = await listen(t, (_, response) => response.writeHead(202).end())
      await fetch(url)
      const { mock } = t.mock.method(globalThis[Symbol.for('undici.globalDispatcher.1')], 'dispatch')
      const transport = new Http(new URL(url))
      setDefaultFetch(transport, boundedFetch)
      await transport.start()
      await transport.send(PING)
      assert.deepEqual(
        mock.calls.map(({ arguments: [{ headersTimeout, bodyTimeout }] }) => [headersTimeout, bodyTimeout]),
        [[0, 0]],
      )
    })

    it('can repeat its handshake, and then goes by the new answer', async (t) => {
      const hellos = []
      const { url } = await listen(t, ({ method, headers }, response, body) => {
        const { id, params } = JSON.parse(String(body) || '{}')
        if (id === undefined) return response.writeHead(method === 'POST' ? 202 : 405).end()
        const protocolVersion =
          hellos.push([headers['mcp-session-id'], params]) === 1 ? params.protocolVersion : '2025-06-18'
        const [instructions, capabilities] = [`Hello ${hellos.length}`, { tools: { listChanged: hellos.length > 1 } }]
        response.writeHead(200, { 'content-type': 'application/json', 'mcp-session-id': hellos.length })
        response.end(
          JSON.stringify({
            jsonrpc: '2.0',
            id,
            result: { protocolVersion, instructions, capabilities, serverInfo: info },
          }),
        )
      })
      const [client, transport] = [new Client(info, { capabilities: { roots: {} } }), new Http(new URL(url))]
      t.after(() => client.close())
      await client.connect(transport)
      await reinitialize(client, InitializeResultSchema)
      assert.deepEqual(hellos, [hellos[0], hellos[0]])
      assert.deepEqual(
        [transport.sessionId, transport.protocolVersion, client.getInstructions(), client.getServerCapabilities()],
        ['2', '2025-06-18', 'Hello 2', { tools: { listChanged: true } }],
      )
    })

    it('says when a stream breaks, and when it stops trying to reopen it', async (t) => {
      const { url } = await listen(t, (_, response) => response.write(':\n\n', () => response.destroy()))
      const transport = new Http(new URL(url), { reconnectionOptions: { maxRetries: 0 } })
      const heard = []
      transport.onerror = (error) => heard.push(streamStatus(error))
      await transport.start()
      await transport.resumeStream('')
      await until(() => heard.length === 2)
      assert.deepEqual(heard, ['reconnecting', 'abandoned'])
    })
  })

describe('The 2.x server', () => {
  it('takes a revision, and a first request id', async () => {
    const server = new Server(info)
    presetServer(server, '2025-06-18')
    const [near, far] = InMemoryTransport.createLinkedPair()
    let first: unknown
    far.onmessage = ({ id }) => {
      first = id
      far.send({ jsonrpc: '2.0', id, result: {} })
    }
    await server.connect(near)
    await server.ping()
    assert.deepEqual([server.getNegotiatedProtocolVersion(), first > 0], ['2025-06-18', true])
  })

  it('hands a facade the revision that it negotiated, once', async (t) => {
    const { facade, takeSettings } = serverFacade(info)
    const revisions = []
    const connect = async () => revisions.push(takeSettings().revision, takeSettings().revision)
    const [near, transport] = InMemoryTransport.createLinkedPair()
    t.after(serveStdio(() => Object.assign(facade, { connect, close: async () => {} }), { transport }).close)
    const _meta = {
      'io.modelcontextprotocol/protocolVersion': '2026-07-28',
      'io.modelcontextprotocol/clientCapabilities': {},
    }
    await near.send({ jsonrpc: '2.0', id: 1, method: 'tools/list', params: { _meta } })
    await until(() => revisions.length > 0)
    assert.deepEqual(revisions, ['2026-07-28', undefined])
  })
})
