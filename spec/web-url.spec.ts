import assert from 'node:assert/strict'
import { describe, it } from 'node:test'
import { useNodeAsReference } from './like-node.ts'

describe('URLs in a program', () => {
  const { likeNode, inGuest, result, run } = useNodeAsReference()

  it('have the same parts as in Node', async () => {
    const inputs = [
      'https://user:p@ss@EXAMPLE.com:8443/a/../b c?q=1 2#top?#',
      'http://münchen.example:80/?',
      'http://[::1]:3000/#',
      'http://0x7f.1/',
      'https://:secret@example.com',
      'file:///C:/notes.txt',
      'mailto:someone@example.com?subject=Hi',
      'blob:https://example.com:444/id',
      'web+demo:/.//not-a-host/',
      'web+demo:///path',
      '../up?x',
      '//other.example\\path',
    ]
    const parts = await likeNode(
      (_, inputs) =>
        inputs.map((input) => {
          const url = new URL(input, 'https://base.example/a/b/c')
          const names = 'href origin protocol username password host hostname port pathname search hash'.split(' ')
          return names.map((name) => url[name])
        }),
      inputs,
    )
    assert.equal(parts[1][0], 'http://xn--mnchen-3ya.example/?')
  })

  it('change through their setters, which ignore what does not fit', async () => {
    const steps = await likeNode(() => {
      const url = new URL('http://example.com/a?b#c')
      const changes = { protocol: 'https', username: 'é', password: 'x:y', host: 'a.example:81', port: 'none' }
      const more = { hostname: 'bad host', pathname: 'p q', search: 'k=v w', hash: '', href: 'ws://z.example' }
      return Object.entries({ ...changes, ...more }).map(([name, value]) => Object.assign(url, { [name]: value }).href)
    })
    assert.equal(steps.at(-2), 'https://%C3%A9:x%3Ay@a.example:81/p%20q?k=v%20w')
  })

  it('refuse what is no URL', async () => {
    const outcomes = await likeNode((attempt) => [
      attempt(() => new URL('/relative')),
      attempt(() => new URL('a', 'not a base')),
      attempt(() => Object.assign(new URL('http://a/'), { href: '::' })),
      URL.parse('nope'),
      URL.canParse('x', 'http://a/'),
      URL.parse('x', 'http://a/').href,
    ])
    assert.deepEqual(outcomes, ['TypeError', 'TypeError', 'TypeError', null, true, 'http://a/x'])
  })

  it('stay in step with their searchParams, in both directions', async () => {
    const seen = await likeNode(() => {
      const url = new URL('https://example.com/?a=1&b=~#h')
      const { searchParams } = url
      const seen = [url.href]
      searchParams.append('c', 'x y&')
      seen.push(url.href)
      url.pathname = '/moved'
      url.search = '?z=9'
      seen.push([...searchParams])
      searchParams.delete('z')
      seen.push(url.href)
      url.href = 'https://example.com/??q=1'
      return [...seen, [...searchParams], url.searchParams === searchParams]
    })
    assert.equal(seen[1], 'https://example.com/?a=1&b=%7E&c=x+y%26#h')
  })

  it('have URLSearchParams that parse, edit and serialize as in Node', async () => {
    const [decoded] = await likeNode((attempt) => {
      const params = new URLSearchParams('?b=2&a=%E2%82%AC+1&b=1&bad=%FF%zz&&flag')
      const before = [params.get('a'), params.getAll('b'), params.has('b', '3'), params.size, [...params.keys()]]
      params.sort()
      const sorted = `${params}`
      params.set('b', "!'()*")
      params.delete('flag', 'other')
      const visited = []
      params.forEach((value, name) => {
        visited.push([name, value])
      })
      const made = [{ a: 1 }, [['a', '\ud800']], new Map([['k', 'v']]), params, [['one']]]
      return [...before, sorted, visited, made.map((init) => attempt(() => `${new URLSearchParams(init)}`))]
    })
    assert.equal(decoded, '€ 1')
  })

  it('are matched by URLPattern', async () => {
    const [groups] = await likeNode(() => {
      const pattern = new URLPattern({ pathname: '/books/:id(\\d+)' })
      return [{ ...pattern.exec('https://example.com/books/42').pathname.groups }, pattern.test('https://a/books/x')]
    })
    assert.deepEqual(groups, { id: '42' })
  })

  it('are invalid past the bounds on a host and on the whole, however the host is written', async () => {
    const outcomes = await inGuest((attempt) => {
      const host = 'é'.repeat(5000)
      const edited = Object.assign(new URL('http://a/'), { hostname: host })
      return {
        hosts: [`http://${host}`, ` ht\ttp:\\${host}\\@a`, `//${host}`].map((url) => URL.canParse(url, 'https://a/')),
        others: [`http://${host}@a/`, `http://a/${host}`, `data:,${host}`].map((url) => URL.canParse(url)),
        edited: edited.href,
        whole: attempt(() => new URL(`http://a/${'x'.repeat(5_000_000)}`)),
      }
    })
    assert.deepEqual(outcomes, {
      hosts: [false, false, false],
      others: [true, true, true],
      edited: 'http://a/',
      whole: 'TypeError',
    })
  })

  it('cross as their text and log readably', async () => {
    const { result, logs } = await run(`const url = new URL('https://a.example/p?q=1')
      console.log(url.searchParams)
      console.log(url)
      return { url }`)
    assert.deepEqual(result, { url: 'https://a.example/p?q=1' })
    assert.equal(logs[0].text, "URLSearchParams { 'q' => '1' }")
    assert.match(logs[1].text, /^URL \{ href: 'https:\/\/a\.example\/p\?q=1', /)
  })

  it('still serve URLPattern when a provider has taken the name URL', async () => {
    const providers = [{ name: 'URL', tools: { ping: () => 'pong' } }]
    const code = `return [await URL.ping(), new URLPattern('https://*.example/:page').test('https://a.example/b')]`
    assert.deepEqual(await result(code, { providers }), ['pong', true])
  })
})
