import assert from 'node:assert/strict'
import dns from 'node:dns/promises'
import http from 'node:http'
import { syncBuiltinESMExports } from 'node:module'
import { describe, it } from 'node:test'
import { gzipSync } from 'node:zlib'
import { describeProviders } from '../src/index.ts'
import { openApiProvider } from '../src/openapi.ts'
import { listen } from './loopback.ts'
import {
  answer,
  contentOf,
  documentOf,
  getting,
  json,
  mockApi,
  parameter,
  posting,
  ref,
  thrownBy,
} from './openapi-support.ts'
import { until, useSandbox, withTools } from './support.ts'

const { run, result, failure } = useSandbox()
const SECRET = 'sk_live/0123456789'

/** A name that passes for public. Its look-up is mocked and its connections go to the loopback server, so nothing leaves. */
function asPublic(test, { port }) {
  const { request } = http
  test.mock.method(http, 'request', (options) => request({ ...options, host: '127.0.0.1', port }))
  const { mock } = test.mock.method(dns, 'lookup', async () => [{ address: '8.8.8.8', family: 4 }])
  syncBuiltinESMExports()
  test.after(() => {
    mock.restore()
    syncBuiltinESMExports()
  })
  return 'http://files.test'
}

describe("An operation's parameters", () => {
  const VALUES = ['blue', ['blue', 'black'], { R: 100, G: 200 }]
  // The table of styles in the OpenAPI specification.
  const TABLE = [
    ['path', 'simple', false, 'blue', 'blue,black', 'R,100,G,200'],
    ['path', 'simple', true, 'blue', 'blue,black', 'R=100,G=200'],
    ['path', 'label', false, '.blue', '.blue,black', '.R,100,G,200'],
    ['path', 'label', true, '.blue', '.blue.black', '.R=100.G=200'],
    ['path', 'matrix', false, ';c=blue', ';c=blue,black', ';c=R,100,G,200'],
    ['path', 'matrix', true, ';c=blue', ';c=blue;c=black', ';R=100;G=200'],
    ['query', undefined, undefined, '?c=blue', '?c=blue&c=black', '?R=100&G=200'],
    ['query', 'form', false, '?c=blue', '?c=blue,black', '?c=R,100,G,200'],
    ['query', 'spaceDelimited', undefined, '?c=blue', '?c=blue%20black', '?c=R%20100%20G%20200'],
    ['query', 'pipeDelimited', false, '?c=blue', '?c=blue%7Cblack', '?c=R%7C100%7CG%7C200'],
    ['query', 'deepObject', true, '?c=blue', '?c%5B0%5D=blue&c%5B1%5D=black', '?c%5BR%5D=100&c%5BG%5D=200'],
    ['header', undefined, undefined, 'blue', 'blue,black', 'R,100,G,200'],
    ['header', 'simple', true, 'blue', 'blue,black', 'R=100,G=200'],
    ['cookie', 'form', false, 'c=blue', 'c=blue,black', 'c=R,100,G,200'],
  ]

  it('are written in each style', async (t) => {
    const paths = TABLE.map(([place, style, explode], row) => [
      `/${row}/${place === 'path' ? '{c}' : ''}`,
      { get: { operationId: `row${row}`, parameters: [parameter('c', place, { style, explode, schema: {} })] } },
    ])
    const api = await mockApi(t, Object.fromEntries(paths))
    await result(
      `for (let row = 0; row < ${TABLE.length}; row++) for (const c of ${JSON.stringify(VALUES)}) await api['row' + row]({ c })`,
      api.granted,
    )
    const sent = api.requests.map(({ url, headers }) => headers.c ?? headers.cookie ?? url.replace(/^\/\d+\//, ''))
    assert.deepEqual(
      sent,
      TABLE.flatMap((row) => row.slice(3)),
    )
  })

  it('stay text, in one segment or one value', async (t) => {
    const api = await mockApi(
      t,
      getting('/files/{id}/meta', [parameter('q', 'query'), parameter('r', 'query', { allowReserved: true })]),
    )
    await result(
      `for (const id of ['../../admin', 'a?b#c', '%2e%2e', '..\\\\x', '{id}é']) await api.get({ id })
       await api.get({ id: 0, q: 'a&admin=1 +#', r: 'a/b:c&d=#' })`,
      api.granted,
    )
    assert.deepEqual(
      api.requests.map(({ url }) => url),
      [
        '/files/..%2F..%2Fadmin/meta',
        '/files/a%3Fb%23c/meta',
        '/files/%252e%252e/meta',
        '/files/..%5Cx/meta',
        '/files/%7Bid%7D%C3%A9/meta',
        '/files/0/meta?q=a%26admin%3D1%20%2B%23&r=a/b:c%26d%3D%23',
      ],
    )
  })

  it('are refused, before approval and with nothing sent, if they are missing, unknown or cannot be written', async (t) => {
    const api = await mockApi(t, {
      ...getting('/files/{id}', [
        parameter('q', 'query', { required: true, schema: {} }),
        parameter('X-Note', 'header'),
      ]),
      ...posting(json({}).content, { required: true }),
      '/pairs/{a}{b}': { delete: { operationId: 'pair' } },
      '/users/{id}.json': { delete: { operationId: 'user' } },
    })
    let asked = 0
    for (const [call, message] of [
      ['get()', 'id: is required; q: is required'],
      ["get({ id: null, q: '' })", 'id: is required'],
      ["get({ id: '..', q: 1 })", 'id: ".." cannot be a segment of a path'],
      ["get({ id: ['.'], q: 1 })", 'id: "." cannot be a segment of a path'],
      ["get({ id: '', q: 1 })", 'id: "" cannot be a segment of a path'],
      ["user({ id: '' })", 'id: cannot be empty in a path'],
      ['get({ id: 1, q: [] })', 'q: is required, and an empty one would be left out'],
      ['get({ id: 1, q: {} })', 'q: is required, and an empty one would be left out'],
      ["pair({ a: '.', b: '.' })", 'a: ".." cannot be a segment of a path'],
      ["get({ id: 1, q: 1, 'X-Note': 'a\\r\\nb: c' })", 'X-Note: has a character that a header cannot hold'],
      ["get({ id: '\\ud800', q: 1 })", 'id: holds half of a surrogate pair'],
      ['get({ id: 1, q: NaN })', 'q: JSON cannot hold the NaN. Send a finite number, or null.'],
      ['get({ id: 1, q: 1, page: 2 })', 'page: unknown. It takes id, q, X-Note'],
      ["get('7')", 'it must be one object, with the parameters by name'],
      [
        "post({ title: 'x' })",
        'title: unknown. It takes body, and the fields of the request go inside body; body: is required',
      ],
    ]) {
      const thrown = await result(thrownBy(`api.${call}`), { ...api.granted, approve: () => ++asked > 0 })
      assert.equal(thrown, `ToolInputError: Invalid input for api.${call.split('(')[0]}: ${message}`)
    }
    assert.deepEqual([asked, api.requests.length], [0, 0])
  })

  /** What one parameter `p` is sent as, or why it is refused. */
  async function written(t, cases, method = 'get') {
    const paths = cases.map(([path, more], row) => [
      `/${row}${path}`,
      {
        [method]: {
          operationId: `row${row}`,
          parameters: [parameter('p', path.includes('{') ? 'path' : 'query', more)],
        },
      },
    ])
    const handle = ({ url }, response) => answer(response, 200, 'text/plain', url.replace(/^\/\d+/, ''))
    const api = await mockApi(t, Object.fromEntries(paths), { handle })
    const calls = cases.map(
      ([, , input], row) => `api.row${row}(${input}).catch((error) => error.message.replace(/^.*?: /, ''))`,
    )
    assert.deepEqual(
      await result(`Promise.all([${calls}])`, api.granted),
      cases.map((each) => each[3]),
    )
    assert.equal(api.requests.length, cases.filter((each) => /^[/?]/.test(each[3])).length)
  }

  it('are refused by name if their schema cannot take their shape', (t) => {
    const list = { type: 'array', items: { type: 'string' } }
    const filter = { schema: { properties: { page: { type: 'integer' }, sort: list } } }
    return written(t, [
      ['', {}, '{ p: { id: 7, all: true } }', 'p: must be of type string, but got an object'],
      ['', {}, '{ p: new Map([["a", 1]]) }', 'p: must be of type string, but got an object'],
      ['', {}, '{ p: ["a", "b"] }', 'p: must be of type string, but got a list'],
      ['', { schema: { enum: ['a'] } }, '{ p: {} }', 'p: must be of type string, but got an object'],
      [
        '/{p}',
        { schema: { allOf: [{ type: 'integer' }] } },
        '{ p: { id: 7 } }',
        'p: must be of type integer, but got an object',
      ],
      ['', { schema: list }, '{ p: [{ id: 1 }] }', 'p: 0 must be of type string, but got an object'],
      ['', { schema: list }, '{ p: ["a", undefined] }', 'p: 1 is undefined'],
      ['', filter, '{ p: "page=1" }', 'p: must be of type object, but got a string'],
      ['', filter, '{ p: { page: [1, 2] } }', 'p: page must be of type integer, but got a list'],
      [
        '',
        { schema: undefined, ...json(list) },
        '{ p: "[1]" }',
        'p: must be of type array, but got a string. Give the value itself, and not its JSON',
      ],
      ['', {}, '{ p: ["a"] }', '?p=a'],
      ['', { schema: list }, '{ p: "a" }', '?p=a'],
      ['', { schema: { anyOf: [{ type: 'string' }, list] } }, '{ p: ["a", "b"] }', '?p=a&p=b'],
      ['', { schema: { anyOf: [{ type: 'string' }, {}] } }, '{ p: { a: 1 } }', '?a=1'],
      ['', filter, '{ p: { page: 0, sort: ["a,asc", "b"] } }', '?page=0&sort=a%2Casc&sort=b'],
    ])
  })

  it('are refused if a DELETE would lose them for being empty', (t) =>
    written(
      t,
      [
        [
          '',
          { schema: { type: 'array' } },
          '{ p: [] }',
          'p: is empty and would be left out, which may delete more than was meant',
        ],
      ],
      'delete',
    ))

  it('have their Dates and bytes written as the schema says, or refused', (t) =>
    written(t, [
      ['', { schema: { format: 'date' } }, '{ p: new Date(0) }', '?p=1970-01-01'],
      ['', { schema: { items: { format: 'date' } } }, '{ p: new Set([new Date(0)]) }', '?p=1970-01-01'],
      ['', {}, '{ p: new Date("soon") }', 'p: is an invalid Date'],
      ['', { schema: { type: 'integer' } }, '{ p: new Date(0) }', 'p: must be a number, but got a Date'],
      ['', { schema: { format: 'byte' } }, '{ p: new Uint8Array([104, 105]) }', '?p=aGk%3D'],
      ['', {}, '{ p: new Uint8Array(1) }', 'p: cannot be bytes. Give the text that the API asks for, such as base64'],
    ]))

  it('follow a boolean that the document writes as a string', (t) =>
    written(t, [
      ['', { required: 'true' }, '{}', 'p: is required'],
      ['', { required: 'yes' }, '{}', 'p: is required'],
      ['', { schema: {}, explode: 'True' }, '{ p: [1, 2] }', '?p=1&p=2'],
      ['', { schema: {}, explode: 'no' }, '{ p: [1, 2] }', '?p=1,2'],
      ['', { allowReserved: 'false' }, '{ p: "/" }', '?p=%2F'],
    ]))

  it('have several segments where the document marks them, and never leave their prefix', (t) => {
    const DOTS = 'p: cannot have "." or ".." as a segment'
    const pattern = (text) => ({ schema: { type: 'string', pattern: text } })
    return written(t, [
      ['/{+p}', {}, '{ p: "a/b c?#" }', '/a/b%20c%3F%23'],
      ['/{+p}', {}, '{ "+p": "a/b" }', '/a/b'],
      ['/{p+}', {}, '{ p: "/a//b/" }', '/%2Fa/%2Fb/'],
      ['/{p}/tags', { 'x-ms-skip-url-encoding': true }, '{ p: "/subscriptions/1" }', '/subscriptions/1/tags'],
      ['/{p=shelves/*}:move', {}, '{ p: "shelves/7" }', '/shelves/7:move'],
      ['/{p=shelves/*}', {}, '{ "p=shelves/*": "shelves/7" }', '/shelves/7'],
      ['/{p}', pattern('^projects/[^/]+/jobs/.*$'), '{ p: "projects/p/jobs/a/b" }', '/projects/p/jobs/a/b'],
      ['/{p}', pattern('^arn:.*role/.+$'), '{ p: "arn:role/a" }', '/arn%3Arole%2Fa'],
      ['/{p=shelves/*}', {}, '{ p: "shelves/7/keys" }', 'p: must have the form shelves/*'],
      ['/{p}', pattern('^projects/[^/]+$'), '{ p: "admin/p" }', 'p: must have the form projects/*'],
      ['/{+p}', {}, '{ p: "a/../../admin" }', DOTS],
      ['/{+p}', {}, '{ p: "/.." }', DOTS],
      ['/{+p}', {}, String.raw`{ p: "..\\admin" }`, DOTS],
      ['/{+p}', {}, '{ p: "%2e%2e/a" }', '/%252e%252e/a'],
      ['/{+p}..', {}, '{ p: "a/" }', 'p: "a/.." cannot be a segment of a path'],
      ['/{+p}', {}, '{ p: "" }', 'p: "" cannot be a segment of a path'],
      ['/{+p}', { in: 'query' }, '{ "+p": "a/b", p: 1 }', '/a/b?p=1'],
    ])
  })

  it("include the path's own, and are told apart where they share a name", async (t) => {
    const api = await mockApi(
      t,
      {
        '/things/{id}': {
          parameters: [{ $ref: '#/components/parameters/id' }, parameter('v', 'query', { required: true })],
          put: {
            operationId: 'put',
            parameters: [
              parameter('id', 'header'),
              parameter('id', 'query'),
              parameter('body', 'query'),
              parameter('v', 'query'),
              parameter('Host', 'header'),
            ],
            requestBody: json({}),
          },
        },
      },
      { more: { components: { parameters: { id: parameter('id', 'path') } } } },
    )
    const { properties, required } = api.provider.tools.put.inputSchema
    assert.deepEqual(
      [Object.keys(properties), required],
      [['id', 'v', 'query_id', 'query_body', 'header_id', 'body'], ['id']],
    )
    await result('await api.put({ id: 1, query_id: 2, header_id: 3, query_body: 4, body: 5 })', api.granted)
    const [{ url, headers, body }] = api.requests
    assert.deepEqual([url, headers.id, String(body)], ['/things/1?id=2&body=4', '3', '5'])
  })

  it('may be dates, sets, BigInts or JSON, and null leaves one out', async (t) => {
    const names = ['since', 'ids', 'after', 'none'].map((name) => parameter(name, 'query', { schema: {} }))
    const api = await mockApi(t, getting('/things', [...names, { name: 'filter', in: 'query', ...json({}) }]))
    await result(
      'await api.get({ since: new Date(0), ids: new Set([1, 2]), after: 2n ** 64n, none: null, filter: { a: [1] } })',
      api.granted,
    )
    assert.equal(
      decodeURIComponent(api.requests[0].url),
      '/things?since=1970-01-01T00:00:00.000Z&ids=1&ids=2&after=18446744073709551616&filter={"a":[1]}',
    )
  })
})

describe("An operation's server", () => {
  it('is the nearest that the document names, with its variables, unless there is a baseUrl', async (t) => {
    const [main, uploads] = [await listen(t), await listen(t)]
    const servers = [
      { url: 'http://127.0.0.1:{port}/{v}/', variables: { port: { default: main.port }, v: { default: 'v2' } } },
    ]
    const document = documentOf(
      { ...getting('/a'), '/b?acl#tag': { servers: [{ url: uploads.url }], put: { operationId: 'put' } } },
      { servers },
    )
    const providers = [
      openApiProvider('own', document),
      openApiProvider('my-mock', document, { baseUrl: `${main.url}/base?key=1` }),
    ]
    await result('await own.get(); await own.put(); await my_mock.put()', { providers })
    assert.deepEqual(
      [main, uploads].map(({ requests }) => requests.map(({ url }) => url)),
      [['/v2/a', '/base/b?key=1&acl'], ['/b?acl']],
    )
  })
})

describe("A request's body", () => {
  async function sent(t, content, body) {
    const api = await mockApi(t, posting(content))
    await result(`await api.post({ body: ${body} })`, api.granted)
    return { type: api.requests[0].headers['content-type'], body: api.requests[0].body }
  }

  it('is JSON where it may be, with all that it holds', async (t) => {
    const { type, body } = await sent(
      t,
      { 'application/xml': {}, 'application/merge-patch+json': {} },
      "{ id: 2n ** 64n, tags: new Set(['é']), note: null }",
    )
    assert.deepEqual(
      [type, String(body)],
      ['application/merge-patch+json', '{"id":18446744073709551616,"tags":["é"],"note":null}'],
    )
  })

  it("keeps a large integer's digits both ways, with only the JSON functions that Node 20 has", async (t) => {
    const { parse, rawJSON } = JSON
    delete JSON.rawJSON
    t.after(() => Object.assign(JSON, { rawJSON }))
    t.mock.method(JSON, 'parse', (text, revive) => parse(text, revive && ((key, value) => revive(key, value))))
    const handle = (_, response, body) => answer(response, 200, 'application/json', body)
    const api = await mockApi(t, posting(json({}).content), { handle })
    const text = '\\"18446744073709551616\\'
    const echoed = await result(`api.post({ body: [${JSON.stringify(text)}, -(2n ** 64n), 1e21, 7n] })`, api.granted)
    assert.equal(String(api.requests[0].body), `[${JSON.stringify(text)},-18446744073709551616,1e+21,7]`)
    assert.deepEqual(echoed, [text, '-18446744073709551616', 1e21, 7])
  })

  it("is a form, in each field's encoding", async (t) => {
    const encoding = {
      items: { style: 'deepObject', explode: true },
      none: { style: 'deepObject' },
      ids: { explode: false },
    }
    const { type, body } = await sent(
      t,
      { 'application/x-www-form-urlencoded': { encoding } },
      "{ name: 'a&b', tags: [1, 2], ids: [1, 2], items: [{ price: { n: 5 } }], none: [], address: { zip: 1 }, skip: undefined }",
    )
    assert.equal(type, 'application/x-www-form-urlencoded')
    assert.deepEqual(
      [...new URLSearchParams(String(body))].map((pair) => pair.join(' ')),
      ['name a&b', 'tags 1', 'tags 2', 'ids 1,2', 'items[0][price][n] 5', 'none ', 'address {"zip":1}'],
    )
  })

  it('is a multipart form, with files', async (t) => {
    const file = { type: 'string', format: 'binary' }
    const schema = { allOf: [{ properties: { photo: file, notes: { type: 'array', items: file } } }] }
    const { type, body } = await sent(
      t,
      {
        'multipart/form-data': {
          schema,
          encoding: { photo: { contentType: 'image/png' }, link: { style: 'deepObject' } },
        },
      },
      "{ photo: new Uint8Array([0, 255]), notes: ['one', { data: 'two', filename: 'b.md', type: 'text/markdown' }], n: 1, meta: { a: 1 }, link: { to: 'a+b' } }",
    )
    const parts = [...(await new Response(body, { headers: { 'content-type': type } }).formData())].map(
      async ([name, part]) =>
        typeof part === 'string'
          ? [name, part]
          : [name, part.name, part.type, Buffer.from(await part.bytes()).toString('latin1')],
    )
    assert.deepEqual(await Promise.all(parts), [
      ['photo', 'photo', 'image/png', '\0\xff'],
      ['notes', 'notes', 'application/octet-stream', 'one'],
      ['notes', 'b.md', 'text/markdown', 'two'],
      ['n', '1'],
      ['meta', '{"a":1}'],
      ['link[to]', 'a+b'],
    ])
  })

  it('has the media type that can carry its bytes, where JSON is offered too', async (t) => {
    const schema = { properties: { file: { type: 'string', format: 'binary' } } }
    const content = { 'application/json': { schema }, 'multipart/form-data': { schema }, 'image/png': {} }
    for (const [body, type] of [
      ['{ title: "a", file: null }', 'application/json'],
      ['{ file: "AB" }', 'multipart/form-data'],
      ['{ more: [{ data: new Uint8Array(1) }] }', 'multipart/form-data'],
      ['new Uint8Array(1)', 'image/png'],
    ])
      assert.equal((await sent(t, content, body)).type.split(';')[0], type)
  })

  const [object, list, text] = ['object', 'array', 'string'].map((type) => ({ type }))
  const file = { type: 'string', format: 'binary' }

  it('has the media type that suits it', async (t) => {
    const patches = Object.fromEntries(
      ['apply-patch+yaml', 'json-patch+json', 'merge-patch+json', 'strategic-merge-patch+json'].map((each) => [
        `application/${each}`,
        object,
      ]),
    )
    const steps = "[{ op: 'remove', path: '/a' }]"
    const jpeg = 'new Uint8Array([255, 216, 255])'
    for (const [schemas, body, type, bytes] of [
      [patches, '{ a: 1 }', 'application/merge-patch+json', '{"a":1}'],
      [patches, steps, 'application/json-patch+json', '[{"op":"remove","path":"/a"}]'],
      [patches, "'a: 1'", 'application/apply-patch+yaml', 'a: 1'],
      [{ 'application/json': list, 'application/json-patch+json': list }, steps, 'application/json-patch+json'],
      [{ 'application/json': list, 'application/json-patch+json': list }, '[1]', 'application/json'],
      [{ 'application/json': list, 'text/csv': text }, "'a,b'", 'text/csv', 'a,b'],
      [{ 'application/json': list, 'application/x-ndjson': list }, "'{}\\n'", 'application/x-ndjson', '{}\n'],
      [{ 'application/json': text, 'text/plain': text }, "'a'", 'application/json', '"a"'],
      [{ 'application/x-amz-json-1.1': object }, '{}', 'application/x-amz-json-1.1', '{}'],
      [{ 'application/x-amz-json-1.1': object }, "'{}'", 'application/x-amz-json-1.1', '{}'],
      [{ 'application/json': object, 'application/xml': { $ref: 'pet.xsd' } }, "'<a/>'", 'application/xml', '<a/>'],
      [{ '*/*': {} }, '{}', 'application/json', '{}'],
      [{ '*/*': {} }, 'new Uint8Array([104])', 'application/octet-stream', 'h'],
      [{ 'image/*': { format: 'binary' } }, jpeg, 'image/jpeg', '\xff\xd8\xff'],
      [{ 'image/png': file, 'image/jpeg': file }, jpeg, 'image/jpeg'],
    ]) {
      const got = await sent(t, contentOf(schemas), body)
      assert.deepEqual([got.type, bytes && got.body.toString('latin1')], [type, bytes], body)
    }
  })

  it('may have an object where a form takes that or a file', async (t) => {
    const schema = { properties: { video: { oneOf: [file, object] } } }
    const { body } = await sent(t, contentOf({ 'multipart/form-data': schema }), "{ video: { id: 'v1' } }")
    assert.match(String(body), /name="video"\r\nContent-Type: application\/json\r\n\r\n\{"id":"v1"\}/)
  })

  it('has the media type that a Content-Type parameter names', async (t) => {
    const paths = posting(contentOf({ 'application/json': object, 'application/x-www-form-urlencoded': object }))
    paths['/things'].post.parameters = [parameter('Content-Type', 'header')]
    const api = await mockApi(t, paths)
    await result("api.post({ 'Content-Type': 'application/x-www-form-urlencoded', body: { a: 1 } })", api.granted)
    assert.equal(String(api.requests[0].body), 'a=1')
  })

  it('has its Dates and bytes written as the schema says, at any depth', async (t) => {
    const item = {
      properties: { day: { format: 'date' }, content: { format: 'byte' }, list },
      additionalProperties: { contentEncoding: 'base64url' },
    }
    const api = await mockApi(t, posting(contentOf({ 'application/json': { items: ref('Item') } })), {
      more: { components: { schemas: { Item: { allOf: [item] } } } },
    })
    const code = `const bytes = new Uint8Array([0, 255, 254]).subarray(1)
      await api.post({ body: [{ day: new Date(0), content: bytes, list: bytes, other: bytes, floats: new Float32Array([0.5]) }] })`
    await result(code, api.granted)
    assert.deepEqual(JSON.parse(api.requests[0].body), [
      { day: '1970-01-01', content: '//4=', list: [255, 254], other: '__4', floats: [0.5] },
    ])
  })

  it('is refused by name if it would be sent as something else', async (t) => {
    const form = { properties: { doc: file, name: text } }
    for (const [schemas, body, message] of [
      [{ 'application/json': object }, "'{}'", /must be of type object, but got a string\. Give the value itself/],
      [{ 'application/json': object, 'application/xml': {} }, "'{}'", /must be of type object, but got a string/],
      [{ 'application/json': list }, '{}', /must be of type array, but got an object/],
      [{ 'application/json': object }, 'new Uint8Array(1)', /body: cannot be bytes/],
      [{ 'application/json': object }, '{ a: [new ArrayBuffer(1)] }', /body: a\.0 cannot be bytes/],
      [{ 'application/json': object }, '{ at: new Date(NaN) }', /body: at is an invalid Date/],
      [
        { 'application/x-www-form-urlencoded': form },
        '{ name: [1, 2] }',
        /name must be of type string, but got a list/,
      ],
      [{ 'multipart/form-data': form }, "{ doc: { content: 'a', filename: 'b' } }", /doc must be a file/],
      [{ 'multipart/form-data': form }, "{ doc: { data: 'a', name: 'b' } }", /doc must be a file/],
    ]) {
      const api = await mockApi(t, posting(contentOf(schemas)))
      assert.match(await result(thrownBy(`api.post({ body: ${body} })`), api.granted), message)
      assert.equal(api.requests.length, 0)
    }
  })

  it('is bytes or text as they are, and nothing else, for any other type', async (t) => {
    const bytes = await sent(t, { 'image/*': {} }, 'new Uint8Array([9, 0, 255]).subarray(1)')
    assert.deepEqual([bytes.type, [...bytes.body]], ['application/octet-stream', [0, 255]])
    const text = await sent(t, { 'text/csv': {} }, "'é,1\\n'")
    assert.deepEqual([text.type, String(text.body)], ['text/csv; charset=utf-8', 'é,1\n'])
    const api = await mockApi(t, posting({ 'application/xml': {} }))
    assert.match(
      await result(thrownBy('api.post({ body: { a: 1 } })'), api.granted),
      /^ToolInputError: .*body: must be a string or a Uint8Array, which is sent as application\/xml$/,
    )
  })
})

describe("An API's answer", () => {
  it('is parsed by its type', async (t) => {
    const cases = [
      [200, 'application/json', '\ufeff{"id":1234567890123456789,"n":1.5}', { id: '1234567890123456789', n: 1.5 }],
      [201, 'application/hal+json; charset=utf-8', '[1]', [1]],
      [200, undefined, '{"a":1}', { a: 1 }],
      [200, 'application/json', '<html>', '<html>'],
      [200, 'text/plain', '1.10', '1.10'],
      [200, 'text/csv; charset=iso-8859-1', Buffer.from([0xe9]), 'é'],
      [200, 'application/xml', '<a/>', '<a/>'],
      [200, 'image/png', Buffer.from([0x89, 0]), new Uint8Array([0x89, 0])],
      [200, 'text/plain', Buffer.from([0xff]), new Uint8Array([0xff])],
      [200, 'text/plain', '', ''],
      [200, 'application/json', '', null],
      [204, undefined, '', null],
    ]
    const handle = ({ url }, response) => answer(response, ...cases[url.slice(1)])
    const api = await mockApi(t, getting('/{n}'), { handle })
    const answers = await result(
      `Promise.all(Array.from({ length: ${cases.length} }, (_, n) => api.get({ n })))`,
      api.granted,
    )
    assert.deepEqual(
      answers,
      cases.map((each) => each[3]),
    )
  })

  it('follows the type that the document declares for its status', async (t) => {
    const [object, text, file] = [{ type: 'object' }, { type: 'string' }, { type: 'string', format: 'binary' }]
    for (const [schemas, type, body, expected] of [
      [{ 'application/json': object }, 'text/plain', '{"a":1}', { a: 1 }],
      [{ 'application/json': object }, 'application/octet-stream', '{"a":1}', { a: 1 }],
      [{ 'application/json': object }, 'text/html', '<p>', '<p>'],
      [{ 'application/json': text }, 'text/plain', '1.10', '1.10'],
      [{ 'application/json': object, 'text/plain': text }, 'text/plain', '{}', '{}'],
      [{ 'application/x-amz-json-1.1': object }, 'application/x-amz-json-1.1', '{"a":1}', { a: 1 }],
      [{ 'application/csv': text }, 'application/csv', 'a,b', 'a,b'],
      [{ 'text/plain': text }, undefined, '1.10', '1.10'],
      [{ 'application/octet-stream': file }, 'application/json', '1', new Uint8Array([49])],
    ]) {
      const responses = { 200: json({ type: 'number' }), '2XX': { content: contentOf(schemas) } }
      const api = await mockApi(t, getting('/a', [], { responses }), {
        handle: (_, response) => answer(response, 201, type, body),
      })
      assert.deepEqual(await result('api.get()', api.granted), expected)
    }
  })

  it('is asked for and declared as a download, if JSON is listed beside that only as a string', async (t) => {
    const content = contentOf({
      'application/json': { type: 'string' },
      'video/mp4': { type: 'string', format: 'binary' },
    })
    const api = await mockApi(t, getting('/a', [], { responses: { 200: { content } } }))
    await result('api.get()', api.granted)
    assert.equal(api.requests[0].headers.accept, 'video/mp4, application/json')
    assert.equal(api.provider.tools.get.outputSchema.description, 'video/mp4, as a Uint8Array')
  })

  it('has its status and headers for $response, and when it is thrown, without cookies or secrets', async (t) => {
    function handle({ url, headers }, response) {
      const sent = { 'Retry-After': '3', 'Set-Cookie': 'a=1', 'X-Seen': `${headers['x-api-key']} ${url}`, $isolet: 'x' }
      response.writeHead(Number(url.slice(1, 4)), sent).end('[1]')
    }
    const server = await listen(t, handle)
    const api = openApiProvider('api', documentOf(getting('/{status}')), {
      baseUrl: `${server.url}?appid=0123456789`,
      headers: { 'x-api-key': SECRET },
    })
    const [answered, thrown, refused] = await result(
      `[await api.get({ status: 201, $response: true }), await api.get({ status: 429 }).catch(({ status, headers }) => ({ status, headers })),
        await api.get({ status: 200, $response: 'yes' }).catch((error) => error.message)]`,
      { providers: [api] },
    )
    assert.deepEqual([answered.status, answered.body, thrown.status], [201, [1], 429])
    for (const { status, headers } of [answered, thrown])
      assert.deepEqual(
        [headers['retry-after'], headers['set-cookie'], headers['x-seen'], headers.$isolet],
        ['3', undefined, `${'*'.repeat(SECRET.length)} /${status}?appid=**********`, 'x'],
      )
    assert.match(refused, /\$response: must be true or false$/)
    const tools = { fail: () => Promise.reject(Object.assign(new Error(), { status: 401, headers: { key: SECRET } })) }
    assert.equal(await result("tools.fail().catch((error) => 'headers' in error)", withTools(tools)), false)
  })

  it('warns once of a next page, unless the program fetched it or asked for the headers', async (t) => {
    function handle({ url }, response) {
      const page = Number(/[?&]page=(\d)/.exec(url)?.[1] ?? 1)
      // As on GitHub, a link has another path than the request, and a cursor of its own.
      const links = [
        '</lists/9?page=1>; rel="first"',
        ...(page < 3 ? [`</lists/9?after=c,${page}&page=${page + 1}>; rel="next"`] : []),
      ]
      response.writeHead(200, { link: links.join(', ') }).end(page > 3 ? '[]' : `[${page}]`)
    }
    const api = await mockApi(t, getting('/{list}', [parameter('page', 'query'), parameter('state', 'query')]), {
      handle,
    })
    const get = (more = '') => `api.get({ list: 'a', ${more} })`
    for (const [code, count] of [
      [`await ${get()}; await ${get()}`, 1],
      [`await ${get('page: 1')}; await ${get('page: 2')}`, 1],
      [`await ${get()}; throw 1`, 1],
      [`await ${get()}; await api.get({ list: 'b', page: 2, $response: true })`, 1],
      [`for (const page of [1, 2, 3]) await ${get('page, state: 1')}; await ${get('state: 2')}`, 1],
      [`await ${get('$response: true')}`, 0],
      [`await ${get('state: 1')}; for (const page of [2, 3]) await ${get('page, state: 1')}`, 0],
      [`for (let page = 1; (await ${get('page')}).length; page++);`, 0],
      [`await Promise.all([3, 2, undefined].map((page) => ${get('page')}))`, 0],
    ]) {
      const { logs } = await run(code, api.granted)
      assert.equal(logs.length, count, code)
      for (const { level, text } of logs)
        assert.match(
          `${level} ${text}`,
          /^warn api\.get answered with one page.*next after and page, or with \$response: true/,
        )
    }
    assert.equal(await result(`__dispatch('api', 'get', '[{"list":"a"}]')`, api.granted), '{"result":[1]}')
  })

  it('counts a next page as fetched when its link replaces the filters with a cursor', async (t) => {
    const handle = ({ url }, response) =>
      response.writeHead(200, url.includes('cursor') ? {} : { link: '<?cursor=c>; rel="next"' }).end('[]')
    const parameters = [parameter('state', 'query'), parameter('cursor', 'query')]
    const { granted } = await mockApi(t, getting('/things', parameters), { handle })
    assert.equal((await run(`await api.get({ state: 'open' })`, granted)).logs.length, 1)
    assert.deepEqual((await run(`await api.get({ state: 'open' }); await api.get({ cursor: 'c' })`, granted)).logs, [])
  })

  it('is an unknown outcome if it was lost after a request that may change something was sent', async (t) => {
    function handle({ url, socket }, response) {
      if (url === '/moved') response.writeHead(303, { location: '/lost' }).end()
      else if (url === '/lost') socket.destroy()
      else response.writeHead(Number(url.slice(1))).write('[', () => socket.destroy())
    }
    const paths = { '/{to}': { post: { operationId: 'post' }, get: { operationId: 'get' } } }
    const api = await mockApi(t, paths, { handle })
    const thrown = (call, granted = api.granted) => result(thrownBy(`api.${call}`), granted)
    for (const to of ['lost', 'moved', '200']) {
      assert.match(await thrown(`post({ to: '${to}' })`), /^ToolOutcomeUnknownError: POST .* may have had its effect/)
      assert.match(await thrown(`get({ to: '${to}' })`), /^Error: GET/)
    }
    assert.match(await thrown('post({ to: 409 })'), /^HttpError: .*409 Conflict: a body that was cut short$/)
    const closed = await listen(t)
    await closed.close()
    for (const baseUrl of [closed.url, `http://localhost:${closed.port}`, `https://${api.host}`]) {
      const providers = [openApiProvider('api', documentOf(paths), { baseUrl })]
      assert.match(await thrown('post({ to: 1 })', { providers }), /^Error: POST \/\{to\} failed(?!.*effect)/s)
    }
  })

  it("throws from 400 on, with the status and the body's text", async (t) => {
    const api = await mockApi(t, getting('/things'), {
      handle: (_, response) => answer(response, 422, 'application/json', '{"message":"No é"}'),
    })
    assert.deepEqual(
      await result('api.get().catch(({ name, status, message }) => [name, status, message])', api.granted),
      ['HttpError', 422, 'GET /things answered 422 Unprocessable Entity: {"message":"No é"}'],
    )
  })

  it('names the cause when there is none', async (t) => {
    const api = await mockApi(t, getting('/things'), { handle: ({ socket }) => socket.destroy() })
    assert.match(
      await result(thrownBy('api.get()'), api.granted),
      /^Error: GET \/things failed: (other side closed|read ECONNRESET)/,
    )
  })

  it("is dropped once it passes the run's payloadLimit, endless or compressed", async (t) => {
    let closed = 0
    function handle({ url }, response) {
      if (url === '/zip')
        return response.writeHead(200, { 'content-encoding': 'gzip' }).end(gzipSync(Buffer.alloc(1e6)))
      response.statusCode = Number(url.slice(1))
      const timer = setInterval(() => response.write('x'.repeat(8000)), 1)
      response.on('close', () => clearInterval(timer, closed++))
    }
    const api = await mockApi(t, getting('/{kind}'), { handle })
    const options = { ...api.granted, payloadLimit: 20_000 }
    for (const kind of [200, 'zip']) {
      const { code, error } = await failure(`await api.get({ kind: '${kind}' })`, options)
      assert.equal(code, 'PAYLOAD_TOO_LARGE')
      assert.match(error, /^The answer of GET \/\{kind\} is larger than the payloadLimit of 20000 bytes/)
    }
    assert.equal(await result('api.get({ kind: 500 }).catch((error) => error.status)', options), 500)
    await until(() => closed === 2)
  })

  it('says that a write was accepted when it has too many bytes or members', async (t) => {
    const handle = ({ url }, response) =>
      response.end(JSON.stringify(url === '/bytes' ? 'x'.repeat(30_000) : Array(5000).fill(1)))
    const paths = { '/{kind}': { post: { operationId: 'post' }, get: { operationId: 'get' } } }
    const options = { ...(await mockApi(t, paths, { handle })).granted, payloadLimit: 20_000 }
    for (const kind of ['bytes', 'members']) {
      const { code, error } = await failure(`await api.post({ kind: '${kind}' })`, options)
      assert.equal(code, 'PAYLOAD_TOO_LARGE')
      assert.match(error, /payloadLimit of 20000 bytes.*The API accepted the request/)
      assert.doesNotMatch((await failure(`await api.get({ kind: '${kind}' })`, options)).error, /accepted/)
    }
  })

  it('says so to a tool that wraps it too, and only of a write that was accepted', async (t) => {
    const handle = ({ url }, response) =>
      response.writeHead(url === '/taken' ? 409 : 200).end(JSON.stringify('x'.repeat(30_000)))
    const paths = { '/{kind}': { post: { operationId: 'post' }, get: { operationId: 'get' } } }
    const { post, get } = (await mockApi(t, paths, { handle })).granted.providers[0].tools
    const call = async ({ inputSchema, execute }, kind) =>
      execute((await inputSchema['~standard'].validate({ kind })).value)
    const tools = {
      reworded: () => call(post, 'new').catch(({ message }) => Promise.reject(new Error(`No luck: ${message}`))),
      readInstead: () => call(post, 'taken').catch(() => call(get, 'taken-already')),
    }
    const options = { providers: [{ name: 'own', tools }], payloadLimit: 20_000 }
    assert.match((await failure('await own.reworded()', options)).error, /^No luck: .*The API accepted the request/)
    assert.match((await failure('await own.readInstead()', options)).error, /^The answer of GET .* at a time\.$/)
  })

  it('is given up when the run ends', async (t) => {
    const controller = new AbortController()
    let closed = false
    function handle(_request, response) {
      response
        .on('close', () => {
          closed = true
        })
        .write('[', () => controller.abort())
    }
    const api = await mockApi(t, getting('/slow'), { handle })
    assert.equal((await failure('await api.get()', { ...api.granted, signal: controller.signal })).code, 'ABORTED')
    await until(() => closed)
  })
})

describe("An API's credentials", () => {
  const declared = [
    parameter('X-API-Key', 'header', { required: true }),
    parameter('sid', 'cookie'),
    parameter('theme', 'cookie'),
  ]
  const credentials = { 'x-api-key': `${SECRET}\r\n`, Cookie: 'sid=ours' }

  it("replace the program's own, and are not asked of it or shown to it", async (t) => {
    for (const headers of [credentials, new Headers(credentials), async () => credentials]) {
      const api = await mockApi(t, getting('/me', declared), { headers })
      await result("await api.get(); await api.get({ 'X-API-Key': 'mine', sid: 'mine', theme: 'dark' })", api.granted)
      assert.deepEqual(
        api.requests.map(({ headers }) => [headers['x-api-key'], headers.cookie]),
        [
          [SECRET, 'sid=ours'],
          [SECRET, 'sid=ours; theme=dark'],
        ],
      )
      assert.doesNotMatch(describeProviders([api.provider]) + JSON.stringify(api.provider), /sk_live|ours/)
    }
    const { tools } = (await mockApi(t, getting('/me', declared), { headers: credentials })).provider
    assert.deepEqual(Object.keys(tools.get.inputSchema.properties), ['theme'])
  })

  it('are asked of a function for each call, whose failures quote nothing to the program', async (t) => {
    const turns = [
      () => ({ 'x-api-key': 'a' }),
      () => ({ 'x-api-key': 'b' }),
      () => ({}),
      () => ({ 'x-api-key': `${SECRET}\nx` }),
      () => Promise.reject(new Error(SECRET)),
    ]
    const api = await mockApi(t, getting('/me', declared), { headers: () => turns.shift()() })
    const heard = []
    const outcomes = []
    while (turns.length > 0)
      outcomes.push(await result(thrownBy('api.get()'), { ...api.granted, onToolCall: (event) => heard.push(event) }))
    assert.deepEqual(
      api.requests.map(({ headers }) => headers['x-api-key']),
      ['a', 'b'],
    )
    assert.deepEqual(outcomes.slice(2), [
      'ToolInputError: Invalid input for api.get: X-API-Key: is required',
      'InvalidRequestError: The answer of the headers function gives x-api-key a line break or another character that a header cannot hold.',
      "Error: The API's credentials could not be had, so nothing was sent.",
    ])
    assert.equal(heard.at(-1).cause.cause.message, SECRET)
  })

  it('are masked where an answer or an error repeats them, and other headers are not', async (t) => {
    function handle({ url, headers }, response) {
      const echo = JSON.stringify([headers.authorization.slice(7), headers['x-version']]).replace('/', '\\/')
      answer(response, Number(url.slice(1)), 'application/json', echo)
    }
    const api = await mockApi(t, getting('/{status}'), {
      handle,
      headers: { authorization: `Bearer ${SECRET}`, 'x-version': '2022-11-28' },
    })
    assert.deepEqual(await result('api.get({ status: 200 })', api.granted), ['*'.repeat(19), '2022-11-28'])
    assert.match(
      (await run('await api.get({ status: 401 })', api.granted)).error,
      /401 Unauthorized: \["\*+","2022-11-28"\]$/,
    )
  })

  it("are masked too when they are in the baseUrl's query", async (t) => {
    const server = await listen(t, ({ url }, response) => answer(response, 404, 'text/plain', `No ${url}`))
    const api = openApiProvider('api', documentOf(getting('/me')), {
      baseUrl: `${server.url}?${new URLSearchParams({ apiKey: SECRET })}`,
    })
    assert.match((await run('await api.get()', { providers: [api] })).error, /No \/me\?apiKey=\*+$/)
  })

  it("in the baseUrl's query replace the program's own, and are not copied to another origin", async (t) => {
    const other = await listen(t)
    const elsewhere = asPublic(t, other)
    const server = await listen(t, ({ url }, response) => response.writeHead(302, { location: elsewhere + url }).end())
    const parameters = [parameter('key', 'query', { required: true }), parameter('more', 'query', { schema: {} })]
    const api = openApiProvider('api', documentOf(getting('/me', parameters)), { baseUrl: `${server.url}?key=ours` })
    await result("await api.get(); await api.get({ key: 'mine', more: { key: 'mine', a: 1 } })", { providers: [api] })
    assert.deepEqual(
      [...server.requests, ...other.requests].map(({ url }) => url),
      ['/me?key=ours', '/me?key=ours&a=1', '/me', '/me?a=1'],
    )
    assert.deepEqual(Object.keys(api.tools.get.inputSchema.properties), ['more'])
  })

  it('follow a redirect within the origin, and never one that leaves it, even to come back', async (t) => {
    const other = await listen(t, (_, response) => response.writeHead(302, { location: `${api.url}/back` }).end())
    const hops = { '/things': [307, '/moved'], '/moved': [303, asPublic(t, other)] }
    const handle = ({ url }, response) =>
      hops[url] ? response.writeHead(hops[url][0], { location: hops[url][1] }).end() : response.end('7')
    const api = await mockApi(t, posting(json({}).content), { handle, headers: credentials })
    assert.equal(await result('api.post({ body: [1] })', api.granted), 7)
    const seen = [...api.requests, ...other.requests].map(({ method, url, headers, body }) => [
      method,
      url,
      String(body),
      headers['x-api-key'],
      headers.cookie,
    ])
    assert.deepEqual(seen, [
      ['POST', '/things', '[1]', SECRET, 'sid=ours'],
      ['POST', '/moved', '[1]', SECRET, 'sid=ours'],
      ['GET', '/back', '', undefined, undefined],
      ['GET', '/', '', undefined, undefined],
    ])
  })

  it('do not go with a body to a public host, whose answer is decoded and bounded', async (t) => {
    const other = await listen(t, (_, response, body) =>
      response.writeHead(200, { 'content-encoding': 'gzip' }).end(gzipSync(JSON.stringify('x'.repeat(Number(body))))),
    )
    const location = asPublic(t, other)
    const handle = (_, response) => response.writeHead(307, { location }).end()
    const api = await mockApi(t, posting(json({}).content), { handle, headers: credentials })
    assert.equal(await result('api.post({ body: 3 })', api.granted), 'xxx')
    const { headers } = other.requests[0]
    assert.deepEqual([headers['content-type'], headers['x-api-key']], ['application/json', undefined])
    assert.match(
      await result(thrownBy('api.post({ body: 200_000 })'), { ...api.granted, payloadLimit: 100_000 }),
      /^PayloadTooLargeError: The answer of POST \/things/,
    )
  })

  it('go with no redirect to a private address of another origin, or one that never ends', async (t) => {
    const other = await listen(t)
    const places = { '/port': other.url, '/name': `https://localhost:${other.port}`, '/scheme': 'data:,7' }
    const handle = ({ url }, response) => response.writeHead(302, { location: places[url] ?? url }).end()
    const api = await mockApi(t, getting('/{to}'), { handle })
    const thrown = (to) => result(thrownBy(`api.get({ to: '${to}' })`), api.granted)
    assert.equal(await thrown('port'), 'Error: GET /{to} failed: 127.0.0.1 is not a public address')
    assert.equal(await thrown('name'), 'Error: GET /{to} failed: localhost is not a public address')
    assert.match(await thrown('scheme'), /Only http: and https: URLs can be fetched, not data:$/)
    assert.match(await thrown('loop'), /failed: more than 20 redirects$/)
    assert.equal(other.connections(), 0)
  })
})
