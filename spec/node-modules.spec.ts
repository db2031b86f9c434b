// Node's built-in modules, each against Node's own. A program here runs in this process and in the guest alike.
import assert from 'node:assert/strict'
import { describe, it } from 'node:test'
import { useNodeAsReference } from './like-node.ts'

// This process would warn of `url.parse`.
process.noDeprecation = true

describe("Node's modules", () => {
  const { likeNode, result } = useNodeAsReference()

  it('have path, for POSIX', async () => {
    await likeNode(async (attempt) => {
      const { default: path, join, posix } = await import('node:path')
      const paths = ['', '.', '..', '/', '//a//b/', 'a/../../b', '/a/.b', 'a.tar.gz', 'a.', 'C:\\x\\y.txt', './é/']
      return [
        paths.map((one) =>
          ['normalize', 'dirname', 'basename', 'extname', 'isAbsolute', 'parse'].map((name) => path[name](one)),
        ),
        paths.map((one) =>
          paths.map((two) => [join(one, two), path.resolve('/r', one, two), path.relative(`/${one}`, `/${two}`)]),
        ),
        [path.basename('a/b.js', '.js'), path.sep, path.delimiter, posix === path, attempt(() => join('a', 1))],
        [
          { dir: 'a', name: 'b', ext: '.c' },
          { root: '/', name: 'b', ext: 'c' },
          { base: 'x', ext: 'y' },
        ].map(path.format),
      ]
    })
    assert.equal(await result(`require('path').resolve('a')`), '/a')
  })

  it('have querystring and url, with its legacy parser', async () => {
    await likeNode(async (attempt) => {
      const [query, url] = await Promise.all([import('node:querystring'), import('node:url')])
      const hrefs = ['https://u:p@Bücher.example:8080/a b/../c?x=1&x=2#h', '/only/path?a[b]=1', 'mailto:a@b.c']
      return [
        ['a=1&a=2&b=x+y&c&=d', 'bad=%E0%A4%A&é=%C3%A9', ''].map((text) => ({ ...query.parse(text) })),
        [query.stringify({ a: [1, 2], b: 'é &', c: null, d: {}, e: 1n }), query.stringify({ a: 1, b: 2 }, ';', ':')],
        [query.escape("a b'(é)"), query.unescape('%zz%20'), { ...query.decode('a:1;b:2', ';', ':', { maxKeys: 1 }) }],
        hrefs.map((href) => [
          JSON.parse(JSON.stringify(url.parse(href, true))),
          url.format(url.parse(href)),
          url.resolve(href, '../d'),
        ]),
        url.format({ protocol: 'https', hostname: 'a.b', pathname: 'c', query: { d: [1, 2] } }),
        [url.format(new URL(hrefs[0])), url.format(new URL(hrefs[0]), { auth: false, fragment: false, unicode: true })],
        [url.URL === URL, url.URLSearchParams === URLSearchParams, url.domainToASCII('bücher.example')],
        [
          url.pathToFileURL('/a b/#c').href,
          url.fileURLToPath('file:///a%20b'),
          attempt(() => url.fileURLToPath('http://a')),
        ],
      ]
    })
  })

  it('have events', async () => {
    await likeNode(async (attempt) => {
      const { default: Default, EventEmitter, on, once } = await import('node:events')
      const heard = []
      const emitter = new (class extends EventEmitter {})()
      emitter.on('a', (...args) => heard.push(args)).prependOnceListener('a', () => heard.push('first'))
      heard.push(emitter.emit('a', 1, 2), emitter.emit('a'), emitter.emit('b'), emitter.listenerCount('a'))
      heard.push(attempt(() => emitter.emit('error', new RangeError())))
      const target = new EventTarget()
      const stop = new AbortController()
      const waits = [
        once(emitter, 'b'),
        once(emitter, 'c', { signal: stop.signal }),
        once(emitter, 'd'),
        once(target, 'e').then(([event]) => event.type),
      ]
      emitter.emit('b', 3)
      stop.abort()
      emitter.emit('error', new TypeError())
      target.dispatchEvent(new Event('e'))
      heard.push(await Promise.all(waits.map((wait) => attempt(() => wait))))
      for (const ending of ['close', 'error', 'left']) {
        const events = on(emitter, 'n', { close: ['close'] })
        emitter.emit('n', 1)
        setTimeout(() => [emitter.emit('n', 2), emitter.emit(ending, new URIError())])
        const read = async () => {
          for await (const [n] of events) if (heard.push(n) && n === 2 && ending === 'left') break
        }
        heard.push(await attempt(read))
      }
      return [heard, emitter.eventNames(), Default === EventEmitter]
    })
  })

  it('have assert', async () => {
    await likeNode(async (attempt) => {
      const { default: assert, AssertionError } = await import('node:assert')
      const { default: strict } = await import('node:assert/strict')
      const { isDeepStrictEqual } = await import('node:util')
      const cycle = () => ((self) => Object.assign(self, { self }))({})
      const pairs = [
        [1, '1'],
        [0, -0],
        [
          [1, [2]],
          [1, ['2']],
        ],
        [{ a: 1 }, { a: 1, b: undefined }],
        [new Date(0), new Date(1)],
        [new Set([{}, 1]), new Set([1, {}])],
        [new Map([[1, [2]]]), new Map([[1, [3]]])],
        [/a/g, /a/],
        [cycle(), cycle()],
        [Buffer.from('a'), Buffer.from('a')],
        [Buffer.from('a'), new Uint8Array([97])],
        [new Error('a'), new Error('b')],
        [Object.create(null), {}],
        [Object(1), Object(2)],
        [[Number.NaN], [0]],
      ]
      const checks = [
        assert.equal,
        assert.notEqual,
        assert.deepEqual,
        assert.strictEqual,
        strict.deepEqual,
        isDeepStrictEqual,
      ]
      const thrower = () => {
        throw Object.assign(new RangeError('far'), { code: 7 })
      }
      const fields = (check) => {
        try {
          check()
        } catch (error) {
          return [
            error instanceof AssertionError,
            error.code,
            error.message,
            error.actual,
            error.expected,
            error.operator,
          ]
        }
      }
      return [
        pairs.map(([a, b]) => checks.map((check) => attempt(() => check(a, b)))),
        [RangeError, /far/, { code: 7 }, { code: 8 }, () => true].map((how) =>
          attempt(() => assert.throws(thrower, how)),
        ),
        [attempt(() => assert(0)), attempt(() => assert.match('a', /b/)), attempt(() => assert.ok(0, new URIError()))],
        [
          await attempt(() => assert.rejects(async () => thrower(), /far/)),
          await attempt(() => assert.rejects(async () => {})),
        ],
        [() => assert.ok(0, 'said'), () => assert.strictEqual(1, 2), () => assert.equal(1, 2), () => assert.fail()].map(
          fields,
        ),
      ]
    })
  })

  it('have the common parts of util', async () => {
    await likeNode(async (attempt) => {
      const util = await import('node:util')
      const { promisify, callbackify, inspect, format, types } = util
      const deep = {
        list: Array.from({ length: 120 }, (_, at) => at),
        a: { b: { c: { d: new Map([[1n, new Set('x')]]) } } },
      }
      const own = { [inspect.custom]: () => 'own' }
      const values = [
        new Date(0),
        /a/,
        new Map(),
        new Set(),
        Buffer.from('a'),
        new Float64Array(1),
        new ArrayBuffer(1),
        async () => {},
        function* () {},
        Object(1n),
        'a',
        null,
        {},
      ]
      const tests = Object.keys(types)
        .filter((name) => /Date|RegExp|^is(Map|Set)$|Typed|Uint8A|ArrayBuffer|Function|Boxed|Promise|Native/.test(name))
        .sort()
      const halve = (n, done) => done(n % 2 ? new RangeError() : null, n / 2)
      function Child() {}
      util.inherits(Child, Map)
      return [
        [inspect(deep), inspect(deep, { depth: null, maxArrayLength: 2, colors: true }), inspect([own, ...values])],
        [
          format('%s %d %i %j %o %%', 'a', '1.5', 1.5, { a: 1 }, [1], 'more', { b: 2 }),
          util.stripVTControlCharacters('\x1b[1ma'),
        ],
        [...values, Promise.resolve(), new TypeError()].map((value) => tests.filter((name) => types[name](value))),
        [
          await promisify(halve)(4),
          await attempt(() => promisify(halve)(3)),
          attempt(() => promisify(1)),
          promisify(halve).name,
        ],
        [
          await promisify(setTimeout)(1, 'late'),
          await promisify(setImmediate)('soon'),
          promisify(Object.assign(() => {}, { [promisify.custom]: Map })) === Map,
        ],
        await Promise.all(
          [async () => 1, () => Promise.reject(0)].map(
            (task) => new Promise((done) => callbackify(task)((error, value) => done([error?.code, value]))),
          ),
        ),
        [new Child() instanceof Map, util.TextEncoder === TextEncoder, util.TextDecoder === TextDecoder],
      ]
    })
  })

  it("have crypto's hashes and HMACs", async () => {
    await likeNode(
      async (attempt, names) => {
        const { createHash, createHmac, hash, timingSafeEqual } = await import('node:crypto')
        const begun = createHash('sha256').update('a')
        const copy = begun.copy()
        return [
          names.map((name) => [
            createHash(name)
              .update('é😀')
              .update('ff00', 'hex')
              .update(new Uint16Array(200).fill(258).subarray(1))
              .digest('hex'),
            ['', 'k'.repeat(200), Buffer.from([1])].map((key) => createHmac(name, key).update('a').digest('base64url')),
          ]),
          [
            Buffer.isBuffer(begun.digest()),
            attempt(() => begun.digest()),
            copy.update('b').digest('latin1'),
            hash('md5', 'a'),
          ],
          [
            () => createHash('md0'),
            () => createHash(),
            () => copy.update('c'),
            () => createHash('md5').update(1),
            () => createHmac('md5'),
          ].map(attempt),
          ['ab', 'ac', 'a'].map((text) => attempt(() => timingSafeEqual(Buffer.from('ab'), Buffer.from(text)))),
        ]
      },
      [...(await result(`require('crypto').getHashes()`)), 'SHA256', 'SHA-1', 'RSA-SHA512'],
    )
  })

  it("have crypto's random values", async () => {
    await likeNode(async (attempt) => {
      const { default: crypto, randomBytes, randomInt, randomUUID } = await import('node:crypto')
      const { promisify } = await import('node:util')
      const large = randomBytes(200_000)
      return [
        [
          Buffer.isBuffer(large),
          large.length,
          new Set(large.subarray(-5000)).size > 250,
          (await promisify(randomBytes)(3)).length,
        ],
        [/^[\da-f]{8}-[\da-f]{4}-4[\da-f-]{21}$/.test(randomUUID()), new Set([randomUUID(), randomUUID()]).size],
        [[3], [-1, 1]].map((range) => [...new Set(Array.from({ length: 200 }, () => randomInt(...range)))].sort()),
        [() => randomBytes(-1), () => randomBytes('1'), () => randomInt(0), () => randomInt(0.5)].map(attempt),
        [
          crypto.subtle === globalThis.crypto.subtle,
          crypto.webcrypto === globalThis.crypto,
          crypto.getRandomValues(new Uint8Array(2)).length,
        ],
      ]
    })
  })

  it('have timers/promises, beside setImmediate', async () => {
    await likeNode(async (attempt) => {
      const timers = await import('node:timers/promises')
      const order = []
      // From inside a timer, where Node's order is certain.
      await timers.setTimeout(1)
      const last = timers.setTimeout(20, 'timeout').then((value) => order.push(value))
      setImmediate((...args) => queueMicrotask(() => order.push(args)), 1, 2)
      clearImmediate(setImmediate(() => order.push('cleared')))
      timers.setImmediate('second').then((value) => order.push(value))
      Promise.resolve().then(() => order.push('microtask'))
      await last
      for await (const beat of timers.setInterval(2, 'beat')) if (order.push(beat) === 7) break
      const aborted = await timers.setTimeout(60_000, 0, { signal: AbortSignal.timeout(1) }).catch((error) => error)
      return [
        [order, await timers.scheduler.wait(1), global === globalThis, attempt(() => setImmediate('code'))],
        [
          aborted.name,
          aborted.code,
          aborted.cause.name,
          await attempt(() => timers.setImmediate(0, { signal: AbortSignal.abort() })),
        ],
      ]
    })
  })

  it('have buffer, which converts in ranges and writes long text', async () => {
    await likeNode(async (attempt) => {
      const module = await import('node:buffer')
      const text = 'aé€😀'.repeat(2000)
      const encodings = ['hex', 'latin1', 'BINARY', 'ascii', 'utf16le', 'ucs-2', 'utf8']
      const ranges = [[], [1], [3, 10], [-1, 2], [9, 3], [19_990, 1e9], [undefined, 5]]
      const written = (...args) => ((into) => [into.write(text, ...args), into.toString('base64')])(Buffer.alloc(16))
      return [
        [module.Buffer === Buffer, module.Blob === Blob, module.atob('YQ=='), Buffer.byteLength(`${text}\ud800`)],
        encodings.map((encoding) => ranges.map((range) => Buffer.from(text).toString(encoding, ...range))),
        encodings
          .slice(1)
          .map((encoding) => [
            Buffer.from(text, encoding).toString('base64'),
            written(encoding),
            written(1, encoding),
            written(2, 7, encoding),
          ]),
        [written(), written(3), attempt(() => written(17))],
      ]
    })
  })

  it('convert a Buffer of 5 MB to and from every encoding, in half the default memory', async () => {
    const code = `const buffer = Buffer.alloc(5e6, 'abc')
      return ['hex', 'latin1', 'ascii', 'utf16le', 'base64', 'base64url', 'utf8'].filter((encoding) => {
        const text = buffer.toString(encoding)
        return Buffer.byteLength(text, encoding) !== 5e6 || !Buffer.from(text, encoding).equals(buffer)
      })`
    assert.deepEqual(await result(code, { memoryLimit: 64 }), [])
  })
})
