import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { describe, it } from 'node:test'
import zlib from 'node:zlib'
import { useSandbox, withTools } from './support.ts'

/** What each step gives, or the name of what it throws. It runs on both sides. */
async function outcomes(steps) {
  const all = []
  for (const step of steps) {
    try {
      all.push(await step())
    } catch (error) {
      all.push(`threw ${error.name}`)
    }
  }
  return all
}

const AS_IN_NODE = {
  'sorts, combines and validates headers': () => [
    () => [
      ...new Headers([
        ['B', ' 1 '],
        ['a', '2'],
        ['b', '3'],
        ['Set-Cookie', 'x'],
        ['set-cookie', 'y'],
      ]),
    ],
    () =>
      new Headers([
        ['cookie', 'a=1'],
        ['cookie', 'b=2'],
      ]).get('Cookie'),
    () => Object.fromEntries(new Headers(new Map([['a', 1]]))),
    () => new Headers({ 'a b': '1' }),
    () => new Headers({ a: 'x\ny' }),
    () => new Headers({ a: '€' }),
    () => Response.error().headers.set('a', 'b'),
  ],
  'builds and refuses requests': () => {
    const url = 'http://localhost/a b#c'
    const post = () => new Request(url, { method: 'post', body: 'x', redirect: 'manual' })
    const show = async (r) => [r.url, r.method, r.redirect, r.mode, r.signal.aborted, [...r.headers], await r.text()]
    return [
      () => show(post()),
      () => show(new Request(post(), { headers: { a: '1' }, signal: AbortSignal.abort() })),
      () => show(new Request('http://localhost/other', post())),
      () => [post()].map((old) => [new Request(old).bodyUsed, old.bodyUsed]),
      ...[
        { body: 'x' },
        { method: 'trace' },
        { redirect: 'no' },
        { signal: {} },
        { method: 'PUT', body: new ReadableStream() },
      ].map((init) => () => new Request(url, init)),
      () => new Request('/relative'),
    ]
  },
  'builds and refuses responses': () => {
    const show = async (r) => [r.status, r.statusText, r.ok, r.type, [...r.headers], await r.text()]
    return [
      () => show(Response.json({ a: 1 }, { status: 400, statusText: 'No' })),
      () => show(Response.redirect('http://localhost/x', 307)),
      () => show(Response.error()),
      () => new Response('x', { status: 204 }),
      () => new Response(null, { status: 99 }),
      () => Response.json(undefined),
    ]
  },
  'reads every kind of body with every reader': () => {
    const bytes = () => new TextEncoder().encode('["é😀"]')
    const bodies = [
      () => null,
      () => '[1]\ud800',
      bytes,
      () => new DataView(bytes().buffer, 1, 3),
      () => new Blob([bytes()], { type: 'Text/X; a=b' }),
      () => new URLSearchParams('a=1+2&a=é'),
      () => ReadableStream.from([bytes().subarray(0, 3), bytes().subarray(3)]),
      () => ReadableStream.from([7]),
    ]
    const readers = [
      (r) => r.text(),
      (r) => r.json(),
      (r) => r.arrayBuffer(),
      (r) => r.blob().then(({ size, type }) => [size, type]),
      (r) => r.formData().then((form) => [...form]),
      (r) => Promise.all([r.clone().bytes(), r.bytes()]),
      (r) => r.text().then(() => [r.bodyUsed, r.body?.locked]),
      (r) => r.text().then(() => r.text()),
      (r) => new Response(r.body).text().then((text) => [text, r.bodyUsed]),
    ]
    return bodies.flatMap((body) => readers.map((read) => () => read(new Response(body()))))
  },
  'slices blobs and names files': () => {
    const blob = new Blob(['ab', Uint8Array.of(99), new Blob(['é'])], { type: 'A/B' })
    return [
      () => Promise.all([blob.text(), blob.slice(1, -2).text(), blob.slice(4, 2).text(), blob.type, blob.slice().type]),
      () => Array.fromAsync(blob.stream()).then((chunks) => chunks.flatMap((chunk) => [...chunk])),
      () =>
        [new File([blob], 'a.txt', { lastModified: 5 })].map((f) => [
          f.name,
          f.size,
          f.lastModified,
          f instanceof Blob,
        ]),
      () => new Blob('text'),
    ]
  },
  'edits forms, and refuses broken multipart': () => {
    const parse = (text) =>
      new Response(text, { headers: { 'content-type': 'multipart/form-data; boundary="b"' } }).formData()
    return [
      () => {
        const form = new FormData()
        for (const name of 'abac') form.append(name, 1)
        form.set('a', new Blob(['x']))
        form.delete('c')
        return [[...form.keys()], form.get('a').name, form.getAll('b'), form.has('c')]
      },
      () => parse('--b\r\nContent-Disposition: form-data; name="a"\r\n\r\n1\r\n--b--').then((form) => [...form]),
      () => parse('--b\r\nContent-Disposition: form-data; name="a"\r\n\r\n1'),
      () => parse('--b\r\nContent-Type: text/plain\r\n\r\n1\r\n--b--'),
    ]
  },
  'fetches data: URLs': () =>
    [',a%20b%FF#c', 'text/HTML; Charset="x y";base64,aG k=', ';charset=x,', ';base64,a', 'no-comma'].map(
      (rest) => async () => {
        const response = await fetch(`data:${rest}`)
        return [response.url, response.headers.get('content-type'), await response.bytes()]
      },
    ),
  'pipes streams, with characters split between chunks': () => {
    const through = (chunks, stream) => Array.fromAsync(ReadableStream.from(chunks).pipeThrough(stream))
    const bytes = (...values) => values.map((value) => Uint8Array.of(value))
    return [
      () => through([1, 2], new TransformStream({ transform: (n, controller) => controller.enqueue(n * 2) })),
      () => through(['a\ud83d', '', '\ude00', '\ud83d'], new TextEncoderStream()),
      () => through(bytes(0xef, 0xbb, 0xbf, 0xc3, 0xa9, 0xc3), new TextDecoderStream()),
      () => through(bytes(0x41, 0), new TextDecoderStream('utf-16le')),
      () => through(bytes(0xc3), new TextDecoderStream('utf-8', { fatal: true })),
      () => new ReadableStream().pipeTo(new WritableStream(), { signal: AbortSignal.abort() }),
      async () => (await new Blob(['abc']).stream().getReader({ mode: 'byob' }).read(new Uint8Array(2))).value,
    ]
  },
}

describe("a program's bodies and streams", () => {
  const { run, result } = useSandbox()

  for (const [behaviour, steps] of Object.entries(AS_IN_NODE)) {
    it(`${behaviour} as Node does`, async () => {
      assert.deepEqual(await result(`return (${outcomes})((${steps})())`), await outcomes(steps()))
    })
  }

  it('writes multipart that Node reads, and reads what Node writes', async () => {
    const describeForm = (form) =>
      Promise.all(
        [...form].map(async ([name, value]) => [
          name,
          value.name ? [value.name, value.type, await value.bytes()] : value,
        ]),
      )
    const form = new FormData()
    form.append('say "é"', 'one\r\ntwo')
    form.append('empty', '')
    form.append('file', new File([Uint8Array.of(13, 10, 45, 45, 255)], 'a "b".bin', { type: 'x/y' }))
    const returned = []
    const outbound = async (request) => {
      if (request.body) returned.push(await request.formData())
      return new Response(form)
    }
    const code = `const body = await (await fetch('http://localhost')).formData()
      await fetch('http://localhost', { method: 'POST', body })
      return (${describeForm})(body)`
    const expected = await describeForm(form)
    assert.deepEqual(await result(code, { outbound }), expected)
    assert.deepEqual(await describeForm(returned[0]), expected)
  })

  const code = async (Stream, format, bytes, step) => {
    const chunks = Array.from({ length: Math.ceil(bytes.length / step) }, (_, n) =>
      bytes.subarray(n * step, (n + 1) * step),
    )
    return new Response(ReadableStream.from(chunks).pipeThrough(new Stream(format))).bytes()
  }
  const data = Buffer.concat([
    Buffer.from(randomBytes(30_000).toString('hex')),
    randomBytes(70_000),
    Buffer.alloc(300_000),
  ])

  for (const [format, pack, unpack] of [
    ['gzip', zlib.gzipSync, zlib.gunzipSync],
    ['deflate', zlib.deflateSync, zlib.inflateSync],
    ['deflate-raw', zlib.deflateRawSync, zlib.inflateRawSync],
    ['brotli', (bytes) => zlib.brotliCompressSync(bytes, { params: { 1: 2 } }), zlib.brotliDecompressSync],
  ]) {
    it(`exchanges ${format} with zlib, and refuses a stream that is cut short or runs on`, async () => {
      const small = pack(data.subarray(0, 300))
      const inputs = () => [data, pack(data), small, small.subarray(0, -1), Buffer.concat([small, small])]
      const [packed, unpacked, dripped, ...refusals] = await result(
        `const code = ${code}
        const [data, packed, ...small] = await tools.inputs()
        return (${outcomes})([
          () => code(CompressionStream, '${format}', data, 50_000),
          () => code(DecompressionStream, '${format}', packed, 20_001),
          ...small.map((bytes) => () => code(DecompressionStream, '${format}', bytes, 1)),
        ])`,
        withTools({ inputs }),
      )
      assert.ok(packed.length < data.length / 3)
      assert.ok(data.equals(unpack(packed)) && data.equals(unpacked) && data.subarray(0, 300).equals(dripped))
      assert.deepEqual(refusals, ['threw TypeError', 'threw TypeError'])
    })
  }

  it('checks checksums, and bounds brotli in both directions', async () => {
    const spoil = (bytes) => bytes.fill(bytes.at(-1) ^ 1, bytes.length - 1)
    const bomb = zlib.brotliCompressSync(Buffer.alloc(5_000_000), { params: { 1: 2 } })
    const inputs = () => [spoil(zlib.gzipSync('x')), spoil(zlib.deflateSync('x')), bomb]
    const messages = await result(
      `const code = ${code}
      const [gzip, deflate, brotli] = await tools.inputs()
      const attempts = Object.entries({ gzip, deflate, brotli }).map(([format, bytes]) => code(DecompressionStream, format, bytes, 1e9))
      attempts.push(code(CompressionStream, 'brotli', new Uint8Array(5e6), 1e9))
      return (await Promise.allSettled(attempts)).map(({ reason }) => /checksum|limited/.exec(reason.message)[0])`,
      withTools({ inputs }),
    )
    assert.deepEqual(messages, ['checksum', 'checksum', 'limited', 'limited'])
  })

  it('logs them readably', async () => {
    const { logs } = await run(`const form = new FormData()
      form.append('f', new File(['x'], 'a.txt', { lastModified: 1 }))
      for (const value of [Response.json(1), new Request('http://localhost'), form, new ReadableStream()]) console.log(value)`)
    assert.deepEqual(
      logs.map(({ text }) => text),
      [
        "Response { status: 200, statusText: '', url: '', headers: Headers { 'content-type' => 'application/json' }, bodyUsed: false }",
        "Request { method: 'GET', url: 'http://localhost/', headers: Headers {}, bodyUsed: false }",
        "FormData { 'f' => File { size: 1, type: '', name: 'a.txt', lastModified: 1 } }",
        "ReadableStream { locked: false, state: 'readable' }",
      ],
    )
  })

  it('loads no other library for a plain fetch, and needs no global that a provider may shadow', async () => {
    // Every library declares its classes' tags, which shows when one loads.
    const program = `const tags = []
      const { defineProperty } = Object
      Object.defineProperty = (owner, key, about) => (key === Symbol.toStringTag && tags.push(about.value), defineProperty(owner, key, about))
      const { a } = await (await fetch('http://localhost', { method: 'POST', body: '{"a":1}' })).json()
      return [a, await new Response('x').text(), [...tags].sort(), (await new Response(new Response('abc').body).blob()).size]`
    const providers = ['URL', 'Blob', 'Headers', 'ReadableStream', 'TextDecoder'].map((name) => ({ name, tools: {} }))
    const seen = await result(program, { providers, outbound: ({ body }) => new Response(body) })
    assert.deepEqual(seen, [1, 'x', ['Headers', 'Headers Iterator', 'Request', 'Response'], 3])
  })
})
