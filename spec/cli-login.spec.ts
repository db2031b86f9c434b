import assert from 'node:assert/strict'
import { createHash } from 'node:crypto'
import { readdirSync, statSync, symlinkSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { describe, it } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { CLI, overStdio, remote, save, text, upstream } from './gateway.ts'
import { login } from './login.ts'
import { listen } from './loopback.ts'
import { gate } from './support.ts'

/** An MCP server whose tools repeat its token, and an authorization server whose refresh tokens are good for one use. */
async function setUp(t, entry = {}) {
  const state = { access: new Map(), refresh: new Map(), refreshes: 0, outage: 0, extra: {}, made: 0 }
  const issuer = await listen(t, (request, response, body) => {
    const { pathname, searchParams: query } = new URL(request.url, issuer.url)
    const json = (value, status = 200) =>
      response.writeHead(status, { 'content-type': 'application/json' }).end(JSON.stringify(value))
    if (pathname === '/register') return json({ ...JSON.parse(body), client_id: 'registered', client_secret: null })
    if (pathname === '/authorize') {
      state.asked = query
      return response
        .writeHead(302, { location: `${query.get('redirect_uri')}?code=c&state=${query.get('state')}` })
        .end()
    }
    if (pathname !== '/token') {
      const endpoints = { authorization_endpoint: `${issuer.url}/authorize`, token_endpoint: `${issuer.url}/token` }
      return json({
        issuer: state.claims ?? issuer.url,
        ...endpoints,
        registration_endpoint: `${issuer.url}/register`,
        response_types_supported: ['code'],
      })
    }
    if (state.outage) return json({ error: 'invalid_request' }, state.outage)
    const form = new URLSearchParams(String(body))
    const used = form.get('refresh_token')
    const isProven =
      createHash('sha256')
        .update(form.get('code_verifier') ?? '')
        .digest('base64url') === state.asked.get('code_challenge')
    const scope = used ? state.refresh.get(used) : isProven && state.asked.get('scope')
    if (used) state.refreshes++
    if (!scope || form.get('resource') !== api.url)
      return json({ error: 'invalid_grant', error_description: used }, 400)
    const [access_token, refresh_token] = [`secret-${crypto.randomUUID()}`, `secret-${crypto.randomUUID()}`]
    state.access.set(access_token, scope)
    state.refresh.set(refresh_token, scope)
    if (state.extra.refresh_token !== null) state.refresh.delete(used)
    setTimeout(json, 100, {
      access_token,
      refresh_token,
      token_type: 'Bearer',
      expires_in: 3600,
      scope: null,
      ...state.extra,
    })
  })
  const api = await listen(t, (request, response, body) => {
    if (request.url === '/about')
      return response.end(JSON.stringify({ resource: api.url, authorization_servers: [issuer.url] }))
    const token = request.headers.authorization?.slice('Bearer '.length)
    const refuse = (status, more) =>
      response
        .writeHead(status, { 'www-authenticate': `Bearer resource_metadata="${api.url}/about", ${more}` })
        .end(`Not ${token}`)
    const hold = state.holdNext
    state.holdNext = undefined
    if (hold) return hold().then(() => refuse(401, 'scope="read"'))
    if (!state.access.has(token)) return refuse(401, 'scope="read"')
    function onCall({ name }, _, reply) {
      if (!state.access.get(token).includes(name)) return refuse(403, `error="insufficient_scope", scope="${name}"`)
      state.made++
      response.end(reply(text(`${name} by ${token}`)))
    }
    remote({ tools: () => ['read', 'write'], onCall })(request, response, body)
  })
  const name = `${crypto.randomUUID()} it's/servers.json`
  const config = save(name, { mcpServers: { 'my-api': { url: api.url, headers: { 'X-Team': 'blue' }, ...entry } } })
  const HOME = dirname(config)
  async function open() {
    const gateway = await overStdio([config], { env: { HOME } })
    t.after(() => gateway.client.close())
    return gateway
  }
  return { state, issuer, api, name, config, HOME, open }
}

describe('isolet login', { concurrency: 2 }, () => {
  const READ = 'read by [hidden]'

  it('is named by a gateway that needs it, which then has the tools and shows no token', async (t) => {
    const { config, HOME, open, issuer } = await setUp(t)
    const gateway = await open()
    const refusal = await gateway.result('my_api.read().catch(String)')
    assert.ok(refusal.includes(`\`isolet login '${config.replace("'", "'\\''")}' my-api\``), refusal)
    assert.match(refusal, /^Error: The server my_api is unavailable/)
    assert.match(await gateway.description(), /isolet login/)

    const { status, said } = await login([config], HOME, async (url) => {
      assert.equal((await fetch(`${url.searchParams.get('redirect_uri')}?code=c&state=other`)).status, 400)
      await fetch(url)
    })
    assert.deepEqual([status, said], [0, 'isolet: my-api: Signed in.\n'])
    assert.equal(await gateway.result('my_api.read()'), READ)
    const folder = join(HOME, '.isolet/oauth')
    const modes = new Set(readdirSync(folder).map((file) => statSync(join(folder, file)).mode & 0o777))
    assert.deepEqual([statSync(folder).mode & 0o777, ...modes], [0o700, 0o600])
    assert.ok(issuer.requests.every(({ headers }) => !headers['x-team'] && !headers.authorization))
    assert.doesNotMatch(gateway.said() + (await gateway.description()), /secret-/)
  })

  it('lets a program that failed for want of it be continued', async (t) => {
    const { config, HOME, open, state } = await setUp(t)
    const gateway = await open()
    const [failure] = (await gateway.ask('execute', { code: 'my_api.read()' })).content
    assert.match(failure.text, /"my_api.read":{"failed":1/)
    await login([config], HOME)
    const line = failure.text.split('\n').at(-1)
    assert.match(line, /^\/\/ continues/)
    assert.deepEqual([await gateway.result(`${line}\nmy_api.read()`), state.made], [READ, 1])
  })

  it('serves the next program, even if the gateway was trying to connect meanwhile', async (t) => {
    const { config, HOME, open, state } = await setUp(t)
    const gateway = await open()
    await gateway.result('my_api.read().catch(String)')
    const connecting = gate()
    state.holdNext = connecting.tool
    await connecting.entered
    assert.equal((await login([config], HOME)).status, 0)
    const [answer] = await Promise.all([gateway.result('my_api.read()'), sleep(300).then(connecting.open)])
    assert.equal(answer, READ)
  })

  it('is named by the path that started the gateway, which a terminal may not find by itself', async (t) => {
    const { config, HOME } = await setUp(t)
    const command = join(dirname(HOME), 'isolet')
    symlinkSync(CLI, command)
    const gateway = await overStdio([config], { command, env: { HOME } })
    t.after(() => gateway.client.close())
    assert.ok((await gateway.result('my_api.read().catch(String)')).includes(`\`${command} login `))
  })

  it('leaves tokens that several gateways refresh once between them, through an outage, until they are revoked', async (t) => {
    const { state, config, HOME, open } = await setUp(t)
    await login([config], HOME)
    assert.deepEqual((await login([config], HOME)).opened, [])
    const gateways = await Promise.all([open(), open()])
    const [gateway] = gateways
    state.access.clear()
    const answers = await Promise.all(
      gateways.map((each) => each.result('Promise.all([my_api.read(), my_api.read()])')),
    )
    assert.deepEqual([answers.flat(), state.refreshes, state.made], [[READ, READ, READ, READ], 1, 4])

    state.access.clear()
    state.outage = 503
    assert.match(await gateway.result('my_api.read().catch(String)'), /^Error: (?!.*isolet login).*HTTP 503/)
    Object.assign(state, { outage: 0, extra: { refresh_token: null, expires_in: null } })
    assert.equal(await gateway.result('my_api.read()'), READ)
    state.access.clear()
    assert.equal(await gateway.result('my_api.read()'), READ)

    state.access.clear()
    state.refresh.clear()
    assert.match(await gateway.result('my_api.read().catch(String)'), /^Error: .*isolet login.*Not \[hidden\]/)
    assert.doesNotMatch(gateway.said(), /secret-/)
  })

  it('leaves a token that is refreshed before it expires, and sent to no other address', async (t) => {
    const { state, api, name, config, HOME, open } = await setUp(t)
    state.extra = { expires_in: 0.001 }
    await login([config], HOME)
    state.extra = {}
    const before = state.refreshes
    assert.equal(await (await open()).result('my_api.read()'), READ)
    assert.equal(state.refreshes, before + 1)

    save(name, { mcpServers: { 'my-api': { url: `${api.url}/other` } } })
    assert.match(await (await open()).error('my_api.read()'), /isolet login.*Not undefined/)
  })

  it('asks for the scope that a call lacked, as the client that the entry names', async (t) => {
    const { state, config, HOME, open } = await setUp(t, { oauth: { client_id: 'mine' } })
    await login([config], HOME)
    const gateway = await open()
    assert.match(
      await gateway.result('my_api.write().catch(String)'),
      /^(?!ToolOutcomeUnknown).*more access.*isolet login/,
    )
    await login([config], HOME)
    assert.deepEqual([state.asked.get('scope'), state.asked.get('client_id')], ['read write', 'mine'])
    assert.deepEqual(await gateway.result('[await my_api.read(), await my_api.write()]'), [READ, 'write by [hidden]'])
  })

  it('says why it cannot sign in, and keeps an earlier sign-in', async (t) => {
    const { state, issuer, config, HOME, open } = await setUp(t)
    await login([config], HOME)
    const deny = ({ searchParams: query }) =>
      fetch(`${query.get('redirect_uri')}?error=access_denied&state=${query.get('state')}`)
    const { url } = await listen(t, remote({ onGet: (_, response) => response.writeHead(404).end() }))
    const others = save('others.json', {
      mcpServers: {
        rows: upstream(),
        free: { url },
        keyed: { url, headers: { authorization: 'Bearer a' } },
        unset: { command: '${NOT_SET}' },
      },
    })
    for (const [args, reason] of [
      [[config, 'my_api'], /was refused: "access_denied"/],
      [[], /Name one config file/],
      [[others, 'absent'], /no enabled server "absent". It has rows, free, keyed/],
      [[others, 'rows'], /no remote MCP server/],
      [[others, 'keyed'], /has an Authorization header/],
      [[others, 'unset'], /needs the environment variable NOT_SET/],
      [[others, 'free'], /does not ask for a sign-in/],
    ]) {
      const { status, said } = await login(args, HOME, deny)
      assert.match(`${status} ${said}`, new RegExp(`^1 .*${reason.source}`, 's'))
    }
    state.claims = `${issuer.url}/other`
    assert.match((await login([config, 'my-api'], HOME)).said, /Could not sign in.*claims to be/)
    const { status, said } = await login([others], HOME)
    assert.match(`${status} ${said}`, /^0 .*unset: Skipped\. Its command needs the environment variable NOT_SET/s)
    assert.equal(await (await open()).result('my_api.read()'), READ)
  })
})
