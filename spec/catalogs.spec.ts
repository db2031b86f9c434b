import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { describe, it } from 'node:test'
import { codeTool } from '../src/index.ts'
import { openApiProvider } from '../src/openapi.ts'
import { overStdio, pathOf, save } from './gateway.ts'
import { runScript, useSandbox } from './support.ts'

const execute = () => {}
const readJson = (url) => JSON.parse(readFileSync(new URL(url, import.meta.url), 'utf8'))
const object = (properties) => ({ type: 'object', properties })
const methodsIn = (text) => [...text.matchAll(/^ {2}([\p{L}\d_]+)\((?:input|\.\.\.)/gmu)].map(([, name]) => name)
const GITHUB = pathOf('../node_modules/@octokit/openapi/generated/api.github.com.json')
const isFound = ({ operationId }, text) =>
  [operationId].flat().some((id) => methodsIn(text).includes(id.replace(/\W/g, '_')))
const described = (descriptions) =>
  Object.fromEntries(Object.entries(descriptions).map(([name, description]) => [name, { execute, description }]))

describe('A large catalog', () => {
  const { sandbox } = useSandbox({ isolation: 'inline' })

  /** Runs the queries in one program. */
  function searcher(providers, options) {
    const { run } = codeTool({ sandbox, providers, describeLimit: 0, ...options })
    return async (queries, limit = 5) => {
      const code = `Promise.all(${JSON.stringify(queries)}.map((query) => searchTools(query, ${limit})))`
      const { outcome } = await run({ code })
      assert.equal(outcome.error, undefined)
      return outcome.result
    }
  }

  async function findsFirst(tools, wanted) {
    const answers = await searcher([{ name: 'api', tools }])(Object.keys(wanted))
    assert.deepEqual(
      answers.map((text) => methodsIn(text)[0]),
      Object.values(wanted),
    )
  }

  describe("of GitHub's operations", () => {
    const github = openApiProvider('github', readJson(GITHUB))
    const search = searcher([github])

    // The cases are model-labelled. The held-out ones are gated loosely, so that nobody tunes the ranking to them.
    for (const [set, least] of [
      ['tuning', 350],
      ['plain', 110],
      ['reworded', 80],
    ])
      it(`declares a wanted one for at least ${least} of the ${set} cases`, async () => {
        const cases = readJson('./cases/searches-more.json').filter((each) => each.set === set)
        const answers = await search(cases.map(({ query }) => query))
        const found = cases.filter((each, at) => isFound(each, answers[at]))
        assert.ok(found.length >= least, `${found.length} of ${cases.length} are found`)
      })

    it('answers in few characters through the gateway, and finds what is wanted', async (t) => {
      const config = save('github.json', { mcpServers: { github: { openapi: GITHUB } } })
      const gateway = await overStdio([config])
      t.after(() => gateway.client.close())
      const cases = readJson('./cases/searches.json')
      const answers = await Promise.all(cases.map(({ query }) => gateway.search(query)))
      const lengths = answers.map(({ length }) => length).sort((a, b) => a - b)
      t.diagnostic(`Characters: ${lengths}`)
      assert.ok(lengths[8] <= 3500 && lengths[15] <= 8000, `${lengths}`)
      assert.ok(cases.filter((each, at) => isFound(each, answers[at])).length >= 15)
      assert.ok((await gateway.search('')).length < 1000)
    })

    it("shows a tool's input and one level of its output, and says nothing twice", async () => {
      const [text, one] = await search(['list issues in a repository', 'issues_get issues_list_comments'])
      assert.match(text, /\/\*\* .*@default "open" \*\/\n +state\?: "open" \| "closed" \| "all";/)
      assert.match(text, /\ntype github_issue = { id: number;.* user: github_nullable_simple_user;/)
      assert.doesNotMatch(text, /avatar_url|= unknown|A tool takes|https:/)
      assert.deepEqual([one.match(/The account owner/g).length, one.match(/owner: string/g).length], [1, 2])
    })

    it('gives a type for its name, and all of a tool in pages', async () => {
      const [type, first, second] = await search(['github_nullable_simple_user', 'pulls_get#1', 'pulls_get#2'])
      assert.match(type, /type github_nullable_simple_user = {.* avatar_url: string/s)
      assert.match(first, /Lists details of a pull request.*Search for pulls_get#2 to read on\.$/s)
      assert.ok(first.length <= 12_000 && second.length <= 12_000)
    })

    it('finds each need that a query lists, and names those that nothing meets', async () => {
      const wanted = {
        'get the latest release, list branches, merge a pull request':
          'repos_get_latest_release repos_list_branches pulls_merge',
        'create an issue and add labels to an issue': 'issues_create issues_add_labels',
        'create, update and delete a milestone':
          'issues_create_milestone issues_update_milestone issues_delete_milestone',
        'list branches create gist': 'repos_list_branches gists_create',
        'merge a pull request; order a pizza': 'pulls_merge',
      }
      const answers = await search(Object.keys(wanted))
      for (const [at, names] of Object.values(wanted).entries())
        for (const name of names.split(' ')) assert.ok(methodsIn(answers[at]).includes(name), name)
      assert.match(answers[4], /No tool matches "order a pizza"/)
      assert.match((await search(['weather, merge a pull request, list branches']))[0], /No tool matches "weather"\./)
    })

    it('lists too many names by their first word, and those under a word when asked', async () => {
      const [all, some, own] = await search(['', 'github.gists_*', 'github'])
      assert.match(all, /^github \(\d+ tools\): .* gists_\*, /)
      assert.match(some, /^github \(\d+ tools\): gists_list, gists_create, /)
      assert.equal(own, `${own.match(/^.*A tool takes one object.*\*\/\n/s)}${all}`)
    })

    it('gives a tool for its name, however that is spelled', async () => {
      const names = ['pulls/list', 'pulls_list', 'github.pulls/list', 'github.pulls_list', '`github.pulls_list()`']
      for (const text of await search(names)) assert.deepEqual(methodsIn(text), ['pulls_list'])
      const [mixed] = await search(['create an issue, or emojis_get'])
      assert.deepEqual(methodsIn(mixed).slice(0, 2), ['emojis_get', 'issues_create'])
    })

    it('counts stop words for nothing, and matches plurals and abbreviations', async () => {
      const [first, ...rest] = await search(['delete repository', 'delete the repos', 'please delete all of a repo'])
      for (const text of rest) assert.equal(text, first)
    })

    it('finds nothing for what no operation does', async () => {
      const queries = ['send an email', 'send emails', 'order a pizza', 'the weather in Paris', 'book a flight']
      for (const text of await search([...queries, 'reserve a table', 'translate this text']))
        assert.match(text, /^No tool matches/)
    })
  })

  it('puts a name first that is also a common word, or a stop word', () =>
    findsFirst(
      described({ search_all: 'Search, search', search: 'Looks around', about: 'The version', find_files: '' }),
      {
        search: 'search',
        about: 'about',
        'search for files': 'find_files',
      },
    ))

  it('puts a tool first whose name the query spells, however long its summary', () =>
    findsFirst(
      described({
        write_file: 'Create a new file or completely overwrite an existing one with new content',
        put_file: 'Write a file',
        edit_file: 'Edit a file',
      }),
      { 'write file': 'write_file' },
    ))

  it('reads derived words, prefixes and phrases', () =>
    findsFirst(
      described({
        get_page: '',
        set_page_protection: '',
        delete_page_protection: '',
        request_page_build: '',
        create_invitation: '',
        enable_alerts: '',
        disable_alerts: '',
        list_users: '',
        get_current_user: '',
      }),
      {
        'protect a page': 'set_page_protection',
        'unprotect a page': 'delete_page_protection',
        'rebuild a page': 'request_page_build',
        'send an invite': 'create_invitation',
        'turn off alerts': 'disable_alerts',
        'turn on alerts': 'enable_alerts',
        'who am I': 'get_current_user',
      },
    ))

  it("reads a tool's parameters: their names, values and descriptions, through a $ref too", () => {
    const page = object({ title: {}, state: { enum: ['archived'] }, cname: { description: 'A custom domain' } })
    const inputSchema = { ...object({ body: { $ref: '#/$defs/Page' } }), $defs: { Page: page } }
    return findsFirst(
      { update_page_owner: { execute }, update_page_site: { execute, inputSchema }, get_page: { execute } },
      {
        'change the title of a page': 'update_page_site',
        'mark a page as archived': 'update_page_site',
        'set the domain of a page': 'update_page_site',
      },
    )
  })

  it('answers a question with a tool that reads, and a wish with one that does not', () => {
    const tool = (readOnlyHint) => ({ execute, annotations: { readOnlyHint } })
    return findsFirst(
      { lock_order: tool(false), lock_state: tool(true), lock_again: tool(false) },
      { 'is it locked': 'lock_state', 'how do I lock the door': 'lock_order' },
    )
  })

  it('puts a deprecated tool after its like, however it is labelled', async () => {
    const first = (label, name) =>
      findsFirst(described({ red: `Lists teams. ${label}`, tan: 'Lists teams' }), { 'list teams': name })
    for (const label of ['@deprecated', 'DEPRECATED: use tan', 'Deprecated.', '(deprecated)', '**Deprecated**'])
      await first(label, 'tan')
    await first('Deprecated ones too', 'red')
  })

  it('answers an unknown verb with a tool or a provider that is about its object', async () => {
    await findsFirst(described({ reserve_flight: 'Reserves a seat on a flight' }), {
      'book a flight': 'reserve_flight',
    })
    const [text] = await searcher([{ name: 'weather', tools: described({ forecast: '' }) }])(['check the weather'])
    assert.deepEqual(methodsIn(text), ['forecast'])
  })

  it('splits camelCase names', () =>
    findsFirst(described({ getHTTPStatus: '', listUserAccounts: '', deleteUserAccount: '', createDir: '' }), {
      'http status': 'getHTTPStatus',
      'remove an account': 'deleteUserAccount',
      accounts: 'listUserAccounts',
      'make a folder': 'createDir',
      gethttpstatus: 'getHTTPStatus',
    }))

  it('matches descriptions in other languages', () =>
    findsFirst(
      described({
        a: 'Erstellt eine Kundenrechnung',
        b: 'Crée un événement dans le calendrier',
        c: '指定した都市の天気を取得します',
        d: 'Отправляет сообщение пользователю',
        e: '查询订单状态',
        f: '파일을 삭제합니다',
      }),
      {
        'Rechnung erstellen': 'a',
        evenements: 'b',
        天気: 'c',
        'отправить сообщения': 'd',
        订单: 'e',
        '파일 삭제': 'f',
      },
    ))

  describe('whose one operation reaches hundreds of types', () => {
    const note = (name) => `The ${name} of this very thing. ${'It has much more to say. '.repeat(8)}The end.`
    const fields = (name, count) =>
      Object.fromEntries(
        Array.from({ length: count }, (_, at) => [name + at, { type: 'string', description: note(name) }]),
      )
    const ref = (at) => ({ $ref: `#/$defs/T${at % 400}` })
    const types = Array.from({ length: 400 }, (_, at) => [
      `T${at}`,
      object({ ...fields(`own${at}_`, 3), left: ref(2 * at + 1), right: ref(2 * at + 2) }),
    ])
    const outputSchema = { ...ref(0), $defs: Object.fromEntries(types) }
    const shop = () => [
      {
        name: 'shop',
        tools: {
          pay: { execute, inputSchema: object(fields('amount', 6)), outputSchema },
          wide: { execute, inputSchema: object(fields('field', 200)) },
        },
      },
    ]
    const ask = async (query) => {
      // Each time of another copy, as in another process.
      const [text] = await searcher(shop(), { outputLimit: 6000 })([query])
      assert.ok(JSON.stringify({ result: text }).length <= 6000)
      return text
    }

    it('keeps the input whole, and names the types that it leaves out', async () => {
      const text = await ask('pay')
      assert.equal(text.match(/The end\. \*\/\n +amount\d\?: string/g).length, 6)
      assert.match(text, /\ntype shop_T0 = { own0_0\?: string;.*\n\/\/ Search for the name of a tool or type/s)
      const [name, at] = [...text.matchAll(/shop_T(\d+)/g)].find(([name]) => !text.includes(`type ${name} `))
      assert.match(await ask(name), new RegExp(`type ${name} = {\\n.*very thing\\..*\\*/\\n {2}own${at}_0\\?`))
    })

    it('gives a type that is too large alone in pages, which lose nothing', async () => {
      assert.match(await ask('wide'), /wide\(input\?: shop_wide_input\)/)
      let [text, next] = ['', 'shop_wide_input#1']
      while (next) {
        const page = await ask(next)
        text += page
        next = /Search for (\S+) to read on/.exec(page)?.[1]
      }
      assert.equal(new Set(text.match(/field\d+(?=\?)/g)).size, 200)
      assert.match(await ask('shop.wide#1'), /^declare const shop: {\n {2}wide\(/)
      assert.match(await ask('shop.wide#99'), /no such page/)
    })
  })

  describe('of 10,000 tools', () => {
    function counted() {
      const reads = { tools: 0, schemas: 0 }
      const input = () => {
        reads.schemas++
        return object({ id: { type: 'string' } })
      }
      const inputSchema = { '~standard': { validate: (value) => ({ value }), jsonSchema: { input } } }
      const counting = {
        get(tool, key) {
          reads.tools++
          return tool[key]
        },
      }
      const tool = (at) =>
        new Proxy(Object.freeze({ execute, inputSchema, description: `Reads report ${at}` }), counting)
      const tools = Object.fromEntries(Array.from({ length: 10_000 }, (_, at) => [`report${at}`, tool(at)]))
      return { reads, provider: { name: 'archive', description: 'Old. '.repeat(999), tools: Object.freeze(tools) } }
    }

    it('reads few of many large schemas to learn that they pass describeLimit, and declares those that are equal', () => {
      const read = new Set()
      function descriptionOf(keyOf) {
        const tools = Array.from({ length: 128 }, (_, at) => {
          const fields = Array.from({ length: 200 }, (_, field) => [keyOf(at, field), { type: 'string' }])
          const get = () => read.add(at) && Object.fromEntries(fields)
          return [`t${at}`, { execute, inputSchema: Object.defineProperty({ type: 'object' }, 'properties', { get }) }]
        })
        const providers = [{ name: 'api', tools: Object.fromEntries(tools) }]
        return codeTool({ sandbox, providers, describeLimit: 20_000 }).description
      }
      assert.doesNotMatch(
        descriptionOf((at, field) => `field_${at}_${field}`),
        /t127\(/,
      )
      assert.equal(read.size, 16)
      assert.match(
        descriptionOf((_, field) => `field_${field}`),
        /t127\(/,
      )
    })

    it('reads no schema to learn that they pass describeLimit, and no frozen tool twice', async () => {
      const { reads, provider } = counted()
      const tool = codeTool({ sandbox, providers: [provider] })
      assert.match(
        tool.description,
        /\n- archive: "(Old\. ){120}\[4395 characters left out\]"\nSearch for a global's name/,
      )
      assert.equal(reads.schemas, 0)
      await tool.run({ code: 'searchTools("report 1", 1)' })
      reads.tools = reads.schemas = 0
      assert.match((await tool.run({ code: 'searchTools("report 731", 1)' })).text, /report731\(/)
      assert.match(tool.description, /searchTools/)
      assert.deepEqual(reads, { tools: 0, schemas: 1 })
    })
  })

  it('describes the tool that a getter of a frozen object gives now, which is the one that runs', async () => {
    let version = 1
    const current = () => Object.freeze({ description: `Version ${version}`, execute: () => version })
    const tools = Object.freeze(Object.defineProperty({}, 'get', { get: current, enumerable: true }))
    const tool = codeTool({ sandbox, providers: [{ name: 'api', tools }] })
    for (version of [1, 2]) {
      assert.equal((await tool.run({ code: 'api.get()' })).outcome.result, version)
      assert.ok(tool.description.includes(`Version ${version}`))
    }
  })

  it('is searched for a caller without groupBy, which Node 20 lacks', async () => {
    const { stdout } = await runScript(`delete Map.groupBy, delete Object.groupBy
      const { codeTool } = await import(${JSON.stringify(import.meta.resolve('../dist/index.js'))})
      const sandbox = createSandbox()
      const { run } = codeTool({ sandbox, providers: [{ name: 'api', tools: { pears() {} } }], describeLimit: 0 })
      console.log((await run({ code: 'searchTools("pear")' })).outcome.result)
      await sandbox.close()`)
    assert.deepEqual(methodsIn(stdout), ['pears'])
  })

  it('follows tools that are replaced, added, removed or described anew', async () => {
    const provider = { name: 'api', tools: Object.freeze(described({ a: 'Apples' })) }
    const search = searcher([provider])
    const found = async () => methodsIn((await search(['apple']))[0])
    assert.deepEqual(await found(), ['a'])
    provider.tools.a.description = 'Pears'
    assert.deepEqual(await found(), [])
    provider.tools.a.inputSchema = object({ apple: { type: 'string' } })
    provider.tools.a.description = 'Apples'
    assert.deepEqual(await found(), ['a'])
    provider.tools.a.inputSchema = object({ plum: { type: 'string' } })
    assert.deepEqual(methodsIn((await search(['apple plum']))[0]), ['a'])
    assert.deepEqual(methodsIn((await search(['plum']))[0]), ['a'])
    provider.tools = described({ b: 'Apples', c: 'Pears' })
    assert.deepEqual(await found(), ['b'])
    provider.tools.c.description = 'Apples'
    assert.deepEqual(await found(), ['b', 'c'])
    delete provider.tools.b
    provider.tools.apples = execute
    assert.deepEqual((await found()).sort(), ['apples', 'c'])
  })
})
