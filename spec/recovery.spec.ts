import assert from 'node:assert/strict'
import { spawnSync } from 'node:child_process'
import { describe, it } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { useCrashes } from './kills.ts'
import { allowing, listen } from './loopback.ts'
import { fakeNode, gate } from './support.ts'

const SLEEP = 'const sleep = (ms, value) => new Promise((resolve) => setTimeout(resolve, ms, value));'
const range = (length) => Array.from({ length }, (_, index) => index)

// The specs are all in one suite so that they share their kills.
describe('A run whose worker is killed', { concurrency: true }, () => {
  const { crash, run, succeed, kept } = useCrashes()

  it('calls each tool once, and keeps its answer or its error', async () => {
    let calls = 0
    const tools = { next: () => ++calls, fail: () => Promise.reject(new RangeError(`failure ${++calls}`)) }
    const body = 'return [await tools.next(), await tools.fail().catch(String), await tools.next()]'
    assert.deepEqual([await kept(body, { tools }), calls], [[1, 'RangeError: failure 2', 3], 3])
  })

  it('knows each call again, whether it has been hashed by then or not, though its tool changed the bytes', async () => {
    let calls = 0
    const tools = { take: (bytes) => bytes.fill(0) && ++calls }
    const body = 'for (let n = 1; n <= 40; n++) await tools.take(new Uint8Array(10_000).fill(n)); return 1'
    assert.deepEqual([await kept(body, { tools }), calls], [1, 40])
  })

  it('calls dispatch once', async () => {
    let calls = 0
    const dispatch = () => JSON.stringify({ result: ++calls })
    const more = { providers: [{ name: 'remote' }], dispatch }
    assert.deepEqual([await kept('return [await remote.a(), await remote.b()]', more), calls], [[1, 2], 2])
  })

  it('joins the calls that are still in flight, and those that wait behind them', async () => {
    const held = gate()
    const calls = []
    const tools = { slow: (n) => calls.push(n) && held.tool().then(() => n) }
    const outcome = succeed(
      `const ready = tools.crash().then(() => tools.release())
      return (await Promise.all([ready, ...Array.from({ length: 100 }, (_, n) => tools.slow(n))])).slice(1)`,
      { tools: { ...tools, release: () => {}, crash: () => crash().then(held.open) } },
    )
    assert.deepEqual([(await outcome).result, calls], [range(100), range(100)])
  })

  it('asks approve, writes each line and tells each observer once', async () => {
    const heard = { approve: [], onToolCall: [], onLog: [], onHostWaitChanged: [], onExecutionSettled: [] }
    const { result, logs } = await succeed(
      `console.log('a'); const denied = await tools.see('no').catch((error) => error.name)
      console.warn('b'); await tools.crash(); console.error('c'); await tools.crash(); console.log('d')
      return denied`,
      {
        approve: ({ tool }) => heard.approve.push(tool) > 1,
        onToolCall: ({ tool }) => heard.onToolCall.push(tool),
        onLog: ({ text }) => heard.onLog.push(text),
        onHostWaitChanged: ({ waiting }) => heard.onHostWaitChanged.push(waiting),
        onExecutionSettled: ({ outcome }) => heard.onExecutionSettled.push(outcome),
      },
    )
    assert.deepEqual([result, logs.map(({ text }) => text)], ['ToolDeniedError', ['a', 'b', 'c', 'd']])
    assert.deepEqual(heard, {
      approve: ['see', 'crash', 'crash'],
      onToolCall: ['see', 'crash', 'crash'],
      onLog: ['a', 'b', 'c', 'd'],
      onHostWaitChanged: [true, false, true, false, true, false],
      onExecutionSettled: ['success'],
    })
  })

  it('keeps count against its limits', async () => {
    const calls = await run('await tools.see(1); await tools.crash(); for (;;) await tools.see(2)', { callLimit: 3 })
    assert.deepEqual([calls.failure.code, calls.seen], ['CALL_LIMIT', [1, 2]])
  })

  it('warns once that its console is full', async () => {
    const code = "for (let i = 0; i < 99; i++) console.log('x'.repeat(99)); await tools.crash(); console.log('late')"
    const { logs } = await succeed(code, { consoleLimit: 1000 })
    assert.equal(
      logs.findIndex(({ text }) => /consoleLimit/.test(text)),
      logs.length - 1,
    )
  })

  it('fails at its own line', async () => {
    const { failure, error } = await run('await tools.crash()\nthrow new TypeError("late")')
    assert.deepEqual([failure.code, failure.line, error], ['THROWN', 2, 'late'])
  })

  it('fetches once over the network, with a response still to come', async (test) => {
    const server = await listen(test, async ({ url }, response) => {
      if (url === '/slow') await crash()
      response.end(`${url} ${server.requests.length}`)
    })
    const body = `const get = async (path) => (await fetch('${server.url}' + path, { method: 'POST', body: path })).text()
      return [await get('/quick'), await get('/slow')]`
    assert.deepEqual([await kept(body, allowing(server)), server.requests.length], [['/quick 1', '/slow 2'], 2])
  })

  it('fetches once through a function, and aborts a fetch once', async () => {
    const events = []
    const entered = gate()
    const outbound = ({ url, signal }) => {
      events.push(url)
      if (url.endsWith('quick')) return new Response(`answer ${events.length}`)
      signal.addEventListener('abort', () => events.push('aborted'))
      return entered.tool()
    }
    const body = `const controller = new AbortController()
      const never = fetch('https://example.test/never', controller).catch((error) => error.name)
      await tools.entered(); controller.abort()
      return [await never, await (await fetch('https://example.test/quick')).text()]`
    assert.deepEqual(await kept(body, { outbound, tools: { entered: () => entered.entered } }), [
      'AbortError',
      'answer 3',
    ])
    assert.deepEqual(events, ['https://example.test/never', 'aborted', 'https://example.test/quick'])
  })

  it('gets its large replies again', async () => {
    let calls = 0
    const tools = {
      bytes: () => new Uint8Array(400_000).fill(++calls),
      text: () => String(++calls % 10).repeat(400_000),
    }
    const body = `const replies = await Promise.all(Array.from({ length: 8 }, (_, n) => n % 2 ? tools.text() : tools.bytes()))
      return replies.map((reply) => [reply.length, Number(reply.at(-1))])`
    assert.deepEqual(
      await kept(body, { tools, payloadLimit: 1_000_000 }),
      range(8).map((n) => [400_000, n + 1]),
    )
  })

  it('has the same winners in races of calls, timers and digests', async () => {
    const tools = { jitter: () => sleep(Math.random() * 4) }
    const body = `${SLEEP} const order = []
      for (let round = 0; round < 10; round++)
        await Promise.all([tools.jitter(), sleep(2), crypto.subtle.digest('SHA-256', new Uint8Array(1e5)), tools.jitter()]
          .map((each, index) => each.then(() => order.push(index))))
      return order`
    assert.equal((await kept(body, { tools })).length, 40)
  })

  it('keeps its intervals going, and its pending and cleared timers as they were', async () => {
    const { result, seen } = await succeed(`${SLEEP}
      let ticks = 0, fired = 0
      setInterval(() => ticks++, 30)
      setTimeout(() => fired++, 1)
      clearTimeout(setTimeout(() => fired++, 1))
      while (ticks < 2) await sleep(5)
      const before = ticks
      await tools.see(before)
      const pending = sleep(400, 'pending')
      await tools.crash()
      for (const goal = ticks + 2; ticks < goal; ) await sleep(5)
      return [before, fired, await pending]`)
    assert.deepEqual(result, [seen[0], 1, 'pending'])
  })

  const modules = {
    plain: "export const drawn = Math.random(); console.log('plain')",
    waiting: "import { drawn } from 'plain'; export const late = [drawn, await tools.next()]",
    stalled: 'await tools.crash(); export default await tools.next()',
    common: { cjs: "exports.drawn = Math.random(); exports.data = require('./data.json'); console.log('common')" },
    mixed: "export { drawn as first } from 'plain'; export { drawn as second } from 'common'",
    './data.json': { json: [1] },
    throwing: 'throw new Error(String(Math.random()))',
    unlinked: "import { absent } from 'plain'",
  }
  const withModules = () => {
    let calls = 0
    return { modules, tools: { next: () => ++calls } }
  }

  it('runs its static imports once, with top-level await and CommonJS', async () => {
    const { result, seen, logs } = await succeed(
      `import { late } from 'waiting'; import { first, second } from 'mixed'; import stalled from 'stalled'
      const value = [late, first, second, stalled]
      await tools.see(value); await tools.crash(); return value`,
      withModules(),
    )
    assert.deepEqual([seen, result[0][1], result[3]], [[result], 1, 2])
    assert.deepEqual(logs.map(({ text }) => text).sort(), ['common', 'plain'])
  })

  it('has its dynamic imports settle as they did, the failed ones too', async () => {
    const body = `const order = []
      await Promise.all(['waiting', 'mixed', 'common', 'plain', 'throwing', 'unlinked', 'absent', 'stalled'].flatMap((name) => [
        import(name).then((exports) => order.push([name, { ...exports }]), (error) => order.push([name, error.message])),
        tools.next().then((n) => order.push(n)),
      ]))
      return order`
    assert.equal((await kept(body, withModules())).length, 16)
  })

  it('keeps what it required, and can import afresh', async () => {
    const { result, seen } = await succeed(
      `const { drawn } = require('common'); await tools.see(drawn); await tools.crash()
      return (await import('mixed')).second`,
      withModules(),
    )
    assert.deepEqual(seen, [result])
  })

  it('keeps its random numbers, which no other run shares and which do not come round again', async () => {
    const draw = '[Math.random(), crypto.randomUUID(), crypto.getRandomValues(new Uint8Array(16)).join()]'
    const code = `const first = ${draw}; await tools.see(first); await tools.crash(); return [first, ${draw}]`
    const runs = await Promise.all([succeed(code), succeed(code)])
    for (const { result, seen } of runs) assert.deepEqual(seen, [result[0]])
    assert.equal(new Set(runs.flatMap(({ result }) => result.flat())).size, 12)
  })

  const RSA = 'modulusLength: 1024, publicExponent: new Uint8Array([1, 0, 1]), hash: "SHA-256"'
  const SIGNS = ['sign', 'verify']
  const ENCRYPTS = ['encrypt', 'decrypt']
  const KEYS = [
    ['AES-GCM', 'length: 256', ENCRYPTS],
    ['AES-CBC', 'length: 128', ENCRYPTS],
    ['AES-CTR', 'length: 192', ENCRYPTS],
    ['AES-KW', 'length: 128', ['wrapKey', 'unwrapKey']],
    ['HMAC', 'hash: "SHA-512"', SIGNS],
    ['HMAC', 'hash: "SHA-1", length: 72', SIGNS],
    ['RSASSA-PKCS1-v1_5', RSA, SIGNS],
    ['RSA-PSS', RSA, SIGNS],
    ['RSA-OAEP', RSA, ENCRYPTS],
    ['ECDSA', 'namedCurve: "P-256"', SIGNS],
    ['ECDH', 'namedCurve: "P-384"', ['deriveBits']],
    ['Ed25519', '', SIGNS],
    ['X25519', '', ['deriveBits']],
  ]
  /** Uses a key before a kill, and checks after it that the key undoes or repeats that. */
  const USES = {
    sign: ['subtle.sign(how, own, data)', 'subtle.verify(how, other, made, data)'],
    encrypt: ['subtle.encrypt(how, other, data)', 'same(await subtle.decrypt(how, own, made), data)'],
    deriveBits: ['subtle.deriveBits(how, own, 128)', 'same(await subtle.deriveBits(how, own, 128), made)'],
    wrapKey: [
      "subtle.wrapKey('raw', await subtle.importKey('raw', data, 'AES-GCM', true, ['encrypt']), own, how)",
      "same(await subtle.exportKey('raw', await subtle.unwrapKey('raw', made, own, how, 'AES-GCM', true, ['encrypt'])), data)",
    ],
  }

  for (const [name, parameters, usages] of KEYS) {
    it(`keeps its generated ${name} keys, extractable or not, and what it made with them`, async () => {
      const [use, check] = USES[usages[0]]
      const { result, seen } = await succeed(`
        const { subtle } = crypto, data = new Uint8Array(16).fill(7)
        const same = (a, b) => new Uint8Array(a).join() === new Uint8Array(b).join()
        const checks = []
        for (const extractable of [true, false]) {
          const key = await subtle.generateKey({ name: '${name}', ${parameters} }, extractable, ${JSON.stringify(usages)})
          const { privateKey: own = key, publicKey: other = key } = key
          const how = { name: '${name}', hash: 'SHA-256', saltLength: 16, iv: data, counter: data, length: 64, public: other }
          const made = await ${use}
          await tools.see(made)
          checks.push(async () => [made, await ${check}, own.extractable, await subtle.exportKey('jwk', own).then(() => true, () => false)])
        }
        await tools.crash()
        return await Promise.all(checks.map((check) => check()))`)
      assert.deepEqual(result, [
        [seen[0], true, true, true],
        [seen[1], true, false, false],
      ])
    })
  }

  it('keeps every reading of the clock', async () => {
    await kept(`${SLEEP}
      const format = new Intl.DateTimeFormat('en', { minute: 'numeric', second: 'numeric', fractionalSecondDigits: 3 })
      const read = () => [
        Date.now(), new Date(), Date(), new (class extends Date {})().getTime(), new (new Date().constructor)(),
        performance.now(), performance.timeOrigin, format.format(), format.formatToParts(),
        new Event('a').timeStamp, new File([], 'a').lastModified,
      ]
      return [read(), await sleep(3), read()]`)
  })

  it('sees the clock advance during a computation, before the kill and after', async () => {
    const { result, seen } = await succeed(`
      const spin = (read) => { let turns = 0; for (const end = read() + 5; read() < end; ) turns++; return turns }
      const turns = [spin(Date.now), spin(() => performance.now())]
      await tools.see(turns); await tools.crash()
      spin(Date.now)
      return turns`)
    assert.deepEqual(seen, [result])
  })

  it('can go on to retain a handler', async () => {
    const { executionId } = await succeed('await tools.crash(); return { fetch: () => new Response() }', {
      retainHandles: true,
    })
    assert.ok(executionId)
  })
})

describe('A run on a spare isolate with a library preloaded', () => {
  const { succeed } = useCrashes()

  it('finds the same library preloaded after a kill', async () => {
    const code = `const preloaded = 'value' in Object.getOwnPropertyDescriptor(globalThis, 'URL')
      let defined = 0
      const { defineProperty } = Object
      Object.defineProperty = (...args) => (defined++, defineProperty(...args))
      new URL('https://example.test')
      await tools.see(defined)
      if (await tools.differs(defined)) await tools.crash()
      return defined`
    let cold = null
    const differs = (defined) => {
      cold ??= defined
      return defined !== cold
    }
    for (let tries = 0; ; tries++) {
      const { result, seen } = await succeed(code, { tools: { differs } })
      assert.deepEqual(seen, [result])
      if (result !== cold) break
      assert.ok(tries < 50, 'no run found the library preloaded')
      await sleep(50)
    }
  })
})

const temporalFlag = ['--no-warnings', '--harmony-temporal'].find(
  (flag) => spawnSync(process.execPath, [flag, '-p', 'typeof Temporal'], { encoding: 'utf8' }).stdout === 'object\n',
)

describe('A run on a Node that has Temporal', { skip: !temporalFlag && 'this Node is built without it' }, () => {
  const { kept } = useCrashes({ nodePath: fakeNode('temporal', `exec ${process.execPath} ${temporalFlag} "$@"`) })

  it('keeps every reading of Temporal.Now', async () => {
    const readings = await kept(`return Object.getOwnPropertyNames(Temporal.Now).map((name) =>
      String(/ISO$|^instant$|^timeZone/.test(name) ? Temporal.Now[name]() : Temporal.Now[name]('iso8601')))`)
    assert.ok(readings.length >= 6)
  })
})
