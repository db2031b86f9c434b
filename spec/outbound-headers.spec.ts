import assert from 'node:assert/strict'
import { describe, it } from 'node:test'
import { inspect } from 'node:util'
import { codeTool, createSandbox } from '../src/index.ts'
import { listedHosts } from '../src/outbound-grant.ts'
import { listen, rejectionOf } from './loopback.ts'
import { useSandbox, withTools } from './support.ts'

const SECRET = 'sk_0123456789'
const credentials = { Authorization: `Bearer ${SECRET}`, 'x-api-key': SECRET }

describe('outbound.headers', () => {
  const { sandbox, result, failure } = useSandbox()

  it("go to their own entry on every hop, in place of the program's, and to no other", async (t) => {
    const redirect = (response, location) => response.writeHead(302, { location }).end()
    const other = await listen(t, (_, response) => redirect(response, `${api.url}/back`))
    const api = await listen(t, ({ url }, response) => (url === '/' ? redirect(response, other.url) : response.end()))
    const outbound = { hosts: [api.host, other.host], headers: { [api.host]: credentials } }
    await result(`await fetch('${api.url}', { headers: { AUTHORIZATION: 'mine', 'X-Api-Key': 'mine' } }); 0`, {
      outbound,
    })
    const seen = ({ requests }) => requests.map(({ headers }) => [headers.authorization, headers['x-api-key']])
    assert.deepEqual(seen(api), [Object.values(credentials), Object.values(credentials)])
    assert.deepEqual(seen(other), [[undefined, 'mine']])
  })

  it('are in nothing that a program, a model, an observer or a store is given, even if the server repeats them', async (t) => {
    const api = await listen(t, ({ url, headers }, response) =>
      url === '/'
        ? response.writeHead(302, { location: `/${headers['x-api-key']}` }).end()
        : response
            .writeHead(401, headers['x-api-key'], { 'x-seen': headers.authorization })
            .end(`No ${headers['x-api-key']}!`),
    )
    const heard = []
    const entries = []
    const hear = (event) => heard.push(event)
    await using stored = createSandbox({
      outbound: { hosts: [api.host], headers: { [api.host]: credentials } },
      store: {
        read: async () => entries,
        append: async (_id, _at, entry) => entries.push(entry) > 0,
        delete: async () => {},
      },
      ...withTools({ pay() {} }, { approve: () => 'suspend', onLog: hear, onToolCall: hear, onExecutionSettled: hear }),
    })
    const tool = codeTool({ sandbox: stored })
    const { text, outcome } = await tool.run({
      code: `const request = new Request('${api.url}'), response = await fetch(request)
             console.log(await response.text(), response.url, response.statusText, [...response.headers], [...request.headers])
             await tools.pay()`,
    })
    assert.match(outcome.logs[0].text, /^No \*{13}! /)
    assert.match(Buffer.concat(entries).toString(), /No \*{13}!/)
    assert.doesNotMatch(
      inspect([tool.description, text, outcome, heard], { depth: null }) + Buffer.concat(entries),
      /sk_0/,
    )
  })

  it('come from each entry that covers the host, the narrowest winning, and never in the clear to port 443', async () => {
    const headers = {
      'API.eu.example.test:443': { a: 'port' },
      'api.eu.example.test': { a: 'name', b: 'name' },
      '*.eu.example.test': { b: 'eu', c: 'eu' },
      '*.example.test': { c: 'all', d: 'all' },
    }
    const { credentialsFor } = listedHosts({
      hosts: [...Object.keys(headers).map((key) => key.toLowerCase()), 'example.test'],
      headers,
    })
    const sentTo = async (url) => Object.fromEntries((await credentialsFor(new URL(url))).headers)
    assert.deepEqual(await sentTo('https://api.eu.example.test./'), { a: 'port', b: 'name', c: 'eu', d: 'all' })
    assert.deepEqual(await sentTo('https://xeu.example.test/'), { c: 'all', d: 'all' })
    assert.deepEqual(await sentTo('https://example.test/'), {})
    await assert.rejects(sentTo('http://api.eu.example.test:443/'), /is for https only/)
  })

  it('are refused with the reason, which quotes no value', async () => {
    for (const [headers, message] of [
      [SECRET, /must have headers for each entry of hosts/],
      [new Headers(credentials), /must have headers for each entry of hosts/],
      [credentials, /\["Authorization"\] is not an entry of outbound\.hosts/],
      [{ 'a.test:8080': credentials }, /\["a\.test:8080"\] is not an entry of outbound\.hosts/],
      [{ 'a.test': SECRET }, /\["a\.test"\] must be an object of headers/],
      [{ 'a.test': { [`key: ${SECRET}`]: '' } }, /has a name that no header can have/],
      [{ 'a.test': { key: `${SECRET}\r\nx: y` } }, /gives key a line break/],
      [{ 'a.test': { key: undefined } }, /must give key a string, but got undefined/],
      [{ 'a.test': { key: SECRET, Key: SECRET } }, /has Key twice/],
      [{ 'a.test': { Host: SECRET } }, /cannot set Host/],
    ]) {
      const options = { outbound: { hosts: ['a.test'], headers } }
      const { code, error } = await failure('1', options)
      assert.equal(code, 'INVALID_REQUEST')
      assert.match(error, message)
      assert.doesNotMatch(error, /sk_0/)
      assert.throws(() => createSandbox(options), { message })
    }
    assert.equal(sandbox.stats().running, 0)
  })
})

describe('outbound.query', () => {
  const { result, failure } = useSandbox()
  const urls = ({ requests }) => requests.map(({ url }) => url)

  it("replaces the program's parameters of the same name, and is masked whatever its name", async (t) => {
    const api = await listen(t, ({ url }, response) => response.writeHead(200, { link: url }).end(url))
    const outbound = { hosts: [api.host], query: { [api.host]: { appid: `${SECRET} &é\n`, v: '2' } } }
    const seen = await result(
      `const response = await fetch('${api.url}/?q=a%20b,c&app%69d=mine&flag')
       return [response.url, response.headers.get('link'), await response.text()]`,
      { outbound },
    )
    assert.deepEqual(urls(api), [`/?q=a%20b,c&flag&appid=${SECRET}+%26%C3%A9&v=2`])
    const masked = `/?q=a%20b,c&flag&appid=${'*'.repeat(23)}&v=2`
    assert.deepEqual(seen, [`${api.url}/?q=a%20b,c&app%69d=mine&flag`, masked, masked])
  })

  it('is masked when a server repeats it decoded, whatever its characters', async (t) => {
    const api = await listen(t, ({ url }, response) => response.end(`No ${decodeURIComponent(url)}!`))
    const outbound = { hosts: [api.host], query: { [api.host]: { appid: `${SECRET}é€` } } }
    assert.equal(await result(`(await fetch('${api.url}')).text()`, { outbound }), `No /?appid=${'*'.repeat(18)}!`)
  })

  it('is masked in a header that repeats it as UTF-8', async (t) => {
    const asSent = (url) => Buffer.from(decodeURIComponent(url)).toString('latin1')
    const api = await listen(t, ({ url }, response) => response.setHeader('x-seen', asSent(url)).end())
    const outbound = { hosts: [api.host], query: { [api.host]: { appid: `${SECRET}é€` } } }
    assert.match(await result(`(await fetch('${api.url}')).headers.get('x-seen')`, { outbound }), /^\/\?appid=\*+$/)
  })

  it('is not carried to another host by a redirect that copies it', async (t) => {
    const other = await listen(t)
    const api = await listen(t, ({ url }, response) => {
      const location = url.startsWith('/a')
        ? url.replace('/a', '/b')
        : `${other.url}${url}&from=${encodeURIComponent(url)}`
      response.writeHead(302, { location }).end()
    })
    const outbound = { hosts: [api.host, other.host], query: { [api.host]: { appid: SECRET, k: 'pin' } } }
    assert.equal(await result(`(await fetch('${api.url}/a?q=1')).url`, { outbound }), `${other.url}/b?q=1`)
    assert.deepEqual(
      [urls(api), urls(other)],
      [[`/a?q=1&appid=${SECRET}&k=pin`, `/b?q=1&appid=${SECRET}&k=pin`], ['/b?q=1']],
    )
  })

  it('is refused with the reason, which quotes no value', async () => {
    for (const [query, message] of [
      [`key=${SECRET}`, /outbound\.query must have parameters for each entry of hosts/],
      [{ key: SECRET }, /query\["key"\] is not an entry of outbound\.hosts/],
      [{ 'a.test': `key=${SECRET}` }, /\["a\.test"\] must be an object of parameters/],
      [{ 'a.test': { key: undefined } }, /must give key a string, but got undefined/],
    ]) {
      const { code, error } = await failure('1', { outbound: { hosts: ['a.test'], query } })
      assert.deepEqual([code, message.test(error), error.includes(SECRET)], ['INVALID_REQUEST', true, false], error)
    }
  })
})

describe('A function among outbound.headers or outbound.query', () => {
  const { result } = useSandbox()

  it('is asked for each request to its own host, and what it gives is masked', async (t) => {
    const api = await listen(t, ({ url, headers }, response) => response.end(`${headers.authorization} ${url}`))
    const other = await listen(t)
    let asked = 0
    const outbound = {
      hosts: [api.host, other.host],
      headers: { [api.host]: async () => ({ authorization: `Bearer ${SECRET}${++asked}` }) },
      query: { [api.host]: async () => ({ sig: `${asked}-of-the-query` }) },
    }
    const code = `const texts = []
      for (const url of ['${api.url}', '${other.url}', '${api.url}']) texts.push(await (await fetch(url)).text())
      return texts`
    const masked = `${'*'.repeat(21)} /?sig=${'*'.repeat(14)}`
    assert.deepEqual(await result(code, { outbound }), [masked, 'ok', masked])
    assert.deepEqual(
      api.requests.map(({ url, headers }) => [url, headers.authorization]),
      [1, 2].map((turn) => [`/?sig=${turn}-of-the-query`, `Bearer ${SECRET}${turn}`]),
    )
  })

  it('fails the fetch, with nothing sent or quoted, if it throws or gives what cannot be sent', async (t) => {
    const api = await listen(t)
    for (const [source, message] of [
      [
        () => Promise.reject(new Error(SECRET)),
        /^TypeError: fetch failed: the credentials for [\d.:]+ could not be had$/,
      ],
      [() => SECRET, /^TypeError: fetch failed: The answer of the headers function must be an object(?!.*sk_0)/],
    ])
      assert.match(
        await result(rejectionOf(api.url), { outbound: { hosts: [api.host], headers: { [api.host]: source } } }),
        message,
      )
    assert.equal(api.connections(), 0)
  })
})

describe('A key that an outbound function adds to the URL', () => {
  const { result } = useSandbox()

  it('is not in response.url, even after a redirect that copies it', async (t) => {
    const api = await listen(t, ({ url }, response) =>
      url.startsWith('/old') ? response.writeHead(302, { location: url.replace('old', 'new') }).end() : response.end(),
    )
    const outbound = ({ url }) => fetch(`${url}&appid=${SECRET}`)
    for (const path of ['new', 'old'])
      assert.equal(await result(`(await fetch('${api.url}/${path}?q=1')).url`, { outbound }), `${api.url}/new?q=1`)
  })
})

describe('A fetch that times out', () => {
  const { failure } = useSandbox()
  const FACT = /The response from http:\/\/[\d.:]+\/events had begun but not ended, and may be endless\./

  it('says so if its response has begun and does not end, whichever bound it meets', async (t) => {
    const server = await listen(t, ({ url }, response) => url === '/silent' || response.write('data: 1\n\n'))
    const outbound = { hosts: [server.host] }
    const url = `'${server.url}/events?key=1'`
    const [counted, wall, own, silent] = await Promise.all([
      failure(`await fetch(${url})`, { outbound, timeout: 1500 }),
      failure(`await fetch(${url})`, { outbound: () => new Response(new ReadableStream()), wallTimeout: 3000 }),
      failure(`await fetch(${url}, { signal: AbortSignal.timeout(1500) })`, { outbound }),
      failure(`await fetch('${server.url}/silent')`, { outbound, timeout: 1500 }),
    ])
    assert.deepEqual(
      [counted, wall, own, silent].map(({ code }) => code),
      ['TIMEOUT', 'TIMEOUT', 'THROWN', 'TIMEOUT'],
    )
    for (const text of [counted.error, wall.error, own.hint]) assert.match(text, FACT)
    for (const { hint } of [counted, wall, own]) assert.match(hint, /cannot read a stream that stays open/)
    assert.doesNotMatch(`${silent.error} ${silent.hint}`, /endless|stream/)
  })
})
