import assert from 'node:assert/strict'
import { execFile } from 'node:child_process'
import { dirname, join } from 'node:path'
import { describe, it } from 'node:test'
import { promisify } from 'node:util'
import { CLI, overStdio, remote, save, upstream } from './gateway.ts'
import { listen } from './loopback.ts'
import { until } from './support.ts'

const {
  command,
  args: [script],
} = upstream()
const ALL = ['about', 'get-row', 'delete_row', 'delete_table', 'crash']

describe('isolet mcp reads', () => {
  const HOME = dirname(save('home/key.txt', 'from$file\r\n'))

  async function open(t, path, serving) {
    const gateway = await overStdio([path], { env: { HOME, TOKEN: 'tok-12345', TEAM: 'blue' } })
    t.after(() => gateway.client.close())
    await until(() => gateway.said().match(/Serving/g)?.length === serving)
    return gateway
  }

  it("Codex's file, as Windows saves it, and a leading ~", async (t) => {
    const { url, requests } = await listen(t, remote({}))
    const toml = `\ufeffmodel = "gpt-5"
      [mcp_servers.rows] # Mine
      command = '${command}'
      args = ['${script}', "~/notes", "a~/b", "$HOME", "\${TOKEN}"]
      cwd = "~"
      env_vars = ["TOKEN", { name = "TEAM" }, "NOT_SET"]
      enabled_tools = ["about", "delete_row", "get-row"]
      disabled_tools = ["delete_row"]
      tool_timeout_sec = 60.5
      env = { NOTES = "~/notes" }
      tools.about = { approval_mode = "approve", output_token_limit = 3000 }
      [mcp_servers."my.api"]
      url = "${url}"
      bearer_token_env_var = "TOKEN"
      http_headers = { X-Region = "eu" }
      env_http_headers = { X-Team = "TEAM", X-None = "NOT_SET" }
      [mcp_servers.off]
      command = "absent"
      enabled = false
      [mcp_servers.unset]
      url = "${url}"
      bearer_token_env_var = "NOT_SET"
      [mcp_servers.unsure]
      command = "absent"
      tools.crash.enabled = false`
    save('home/.codex/config.toml', toml.replaceAll('\n', '\r\n'))
    const gateway = await open(t, '~/.codex/config.toml', 2)
    const [{ args, env, cwd }, ...rest] = await gateway.result(
      '[await rows.about(), Object.keys(rows), Object.keys(my_api), typeof off]',
    )
    assert.deepEqual([args, cwd], [[join(HOME, 'notes'), 'a~/b', '$HOME', '${TOKEN}'], HOME])
    assert.deepEqual(
      [env.TOKEN, env.TEAM, env.NOT_SET, env.NOTES],
      ['tok-12345', 'blue', undefined, join(HOME, 'notes')],
    )
    assert.deepEqual(rest, [['about', 'get-row'], ['work'], 'undefined'])
    const { authorization, 'x-region': region, 'x-team': team, 'x-none': none } = requests[0].headers
    assert.deepEqual([authorization, region, team, none], ['Bearer tok-12345', 'eu', 'blue', undefined])
    assert.match(await gateway.error('unset.work()'), /needs the environment variable NOT_SET/)
    assert.match(
      await gateway.error('unsure.crash()'),
      /"tools.crash.enabled" is unknown, and may be meant to withhold/,
    )
    assert.match(gateway.said(), /"tool_timeout_sec" has no effect.*args\[4\] has a \$\{…\}, which is sent as it is/s)
  })

  it("opencode's file, with its variables, switches and permissions", async (t) => {
    const { url, requests } = await listen(t, remote({}))
    const config = {
      mcp: {
        'my rows': {
          type: 'local',
          command: [command, script, '{env:TEAM}', '$1'],
          environment: { KEY: '{file:~/key.txt}' },
        },
        api: { type: 'remote', url, oauth: false, headers: { 'X-Key': '{env:TOKEN}' } },
        off: { type: 'local', command: ['absent'], enabled: false },
      },
      tools: { 'my_rows_delete_*': false, 'MY_ROWS_*': false },
      permission: { '*': 'ask', 'my_rows_c?ash': 'deny', bash: { '*': 'deny' } },
      agent: { build: { tools: { my_rows_delete_row: true } }, plan: { tools: { '*': false } } },
    }
    const gateway = await open(t, save('one/any-name.json', config), 2)
    const [{ args, env }, ...rest] = await gateway.result(
      '[await my_rows.about(), Object.keys(my_rows), Object.keys(api), typeof off]',
    )
    assert.deepEqual([args, env.KEY, requests[0].headers['x-key']], [['blue', '$1'], 'from$file', 'tok-12345'])
    assert.deepEqual(rest, [['about', 'get-row', 'delete_row'], ['work'], 'undefined'])
    assert.doesNotMatch(gateway.said(), /no effect/)
  })

  it("the file of opencode's version 2", async (t) => {
    const permissions = [
      { action: 'rows_*', resource: '*', effect: 'deny' },
      { action: 'rows_get-row', resource: '*', effect: 'allow' },
    ]
    const servers = { rows: { type: 'local', command: [command, script] } }
    const gateway = await open(
      t,
      save('two/opencode.jsonc', { mcp: { servers, timeout: { startup: 1 } }, permissions }),
      1,
    )
    assert.deepEqual(await gateway.result('Object.keys(rows)'), ['get-row'])
    assert.match(gateway.said(), /no effect: mcp\.timeout.*permissions withhold about, /s)
  })

  const context_servers = {
    rows: { source: 'custom', command, args: [script, '$1'], env: null },
    older: { command: { path: command, args: [script], env: { A: 'b' } }, settings: {} },
    extension: { settings: { key: 'a' } },
  }
  const rows = { tools: { about: true, crash: false } }
  const PROFILES = {
    'with no profile': [undefined, ALL, ALL],
    'over the defaults of the profile write': [
      {
        profiles: { write: { context_servers: { rows } } },
        tool_permissions: { tools: { 'mcp:older:crash': { default: 'deny' } } },
      },
      ALL.slice(0, -1),
      ALL.slice(0, -1),
    ],
    'with a profile that has servers off by default': [
      { default_profile: 'ask', profiles: { ask: { context_servers: { rows } } } },
      ['about'],
      [],
    ],
  }
  for (const [title, [agent, ...expected]] of Object.entries(PROFILES))
    it(`Zed's file, ${title}`, async (t) => {
      const path = save(`${title}/.zed/settings.json`, { theme: 'One', context_servers, agent })
      const gateway = await open(t, path, 2)
      assert.deepEqual(await gateway.result('[Object.keys(rows), Object.keys(older)]'), expected)
      const { args, cwd } = await gateway.result('rows.about()')
      assert.deepEqual([args, cwd], [['$1'], dirname(dirname(path))])
      assert.match(await gateway.error('extension.any()'), /comes from a Zed extension/)
    })

  it('bad TOML up to the fault, and does not quote it', () =>
    assert.rejects(promisify(execFile)(CLI, ['mcp', save('bad.toml', '[mcp_servers.a]\nkey = s3cret')]), {
      code: 1,
      stderr: /^isolet: Could not read \S*bad\.toml: line 2, column \d+: (?!.*s3cret).*\n$/,
    }))
})
