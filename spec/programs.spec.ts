import assert from 'node:assert/strict'
import { it } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { runInNewContext } from 'node:vm'
import * as fc from 'fast-check'
import { createSandbox } from '../src/index.ts'
// Model-written samples of the shapes that models send.
import cases from './cases/programs.json' with { type: 'json' }
import { inBothModes, withTools } from './support.ts'

const tools = {
  echo: (x) => x,
  add: (a, b) => a + b,
  list: () => [
    { id: 1, tag: 'a' },
    { id: 2, tag: 'b' },
    { id: 3, tag: 'a' },
  ],
  nothing() {},
  bytes: () => Uint8Array.of(1, 2, 255),
  when: () => new Date(0),
  big: () => 9007199254740993n,
  fail: () =>
    Promise.reject(Object.assign(new Error('rate limited'), { name: 'HttpError', code: 'E_RATE', status: 429 })),
  failEmpty: () => Promise.reject(new Error('')),
  slow: (ms) => sleep(ms, 'done'),
  'get-user.v2': () => 'u',
}
const options = withTools(tools, { modules: { two: 'export default 2; export const one = 1' } })
const F = '```'

const SAVED_AS = {
  windows: (code) => `\uFEFF${code.replaceAll('\n', '\r\n')}\r\n`,
  'old Mac': (code) => code.replaceAll('\n', '\r'),
  padded: (code) => `${code.replaceAll('\n', ' \t\n')}\n\n`,
}

const FORMS = {
  'an anonymous function': 'async function () { return 3 }',
  'a function expression in parentheses': '(function () { return 3 });',
  'a plain arrow': '() => 3;;',
  'a function in a constant': 'const run = async () => 3',
  'a function named last': 'const run = () => 3\nrun',
  'helpers before an arrow': 'const n = 3;\nasync () => n',
  'helpers around main':
    'function one() { return 1 }\nasync function main() { return one() + two() }\nfunction two() { return 2 }',
  'a recursive lone function': 'function count(n = 3) { return n && 1 + count(n - 1) }',
  'a call before its declaration': 'main()\nfunction main() { return 3 }',
  'a call with a catch': 'let runs = 2; async function main() { return ++runs }\nmain().catch(console.error)',
  'an export that is also called': 'let runs = 2; export default async function main() { return ++runs }\nawait main()',
  'a default value': 'export default (1 + 2)',
  'a default before its helper': 'export default () => three\nconst three = 3',
  'a default by name': 'const f = () => 3; export { f as default }',
  'an exported main': 'export const n = 3\nexport async function main() { return n }',
  'a final if': 'if (false) 1\nelse if (true) { 3 } else 2',
  'a final try': 'try { await tools.fail() } catch { 3 } finally { 4 }',
  'imports before an arrow': "import two, { one } from 'two'\nasync () => one + two",
  'imports among statements': "const a = one\nimport {\n  one\n} from 'two'\n;[a + 2][0]",
  'import.meta': 'Object.keys(import.meta).length + 3',
  'a shebang': '#!/usr/bin/env node\nreturn 3',
  'a shadowed provider': 'const tools = 3; tools',
  'a type-only import': "import type { T } from 'nowhere'\nimport two from 'two'\nconst n: T = two + 1; n",
  'type arguments that also parse as comparisons':
    'const all = new Set<number>([1, 2, 3]); await tools.echo<number>(all.size)',
  'comparisons that look like type arguments': 'const a = 1, b = 2; a<b && b>(a) ? 3 : 0',
  'a const enum and an abstract class': 'const enum E { A = 3 } abstract class B { abstract x: number } E.A',
  'a bare fence': `${F}\nreturn 3\n${F}`,
  'a tilde fence': '~~~js\n3\n~~~',
  'a one-line fence': `${F}js return 3${F}`,
  'a fence that closes on the last line': `${F}js\nreturn 3${F}`,
  'a fence that never closes': `${F}js\nreturn 3`,
  'an indented fence with a title': `1. Do this:\n   ${F}JavaScript title="a.js"\n   3\n   ${F}`,
  'a fence after prose that parses': `Answer:\n${F}js\n3\n${F}`,
  'a fence after prose with code in it': `Use \`tools.add\` on src/*.ts, it's quick:\n${F}ts\n/** Doc */\nconst n: number = 3; n\n${F}`,
  'a fence with its output': `${F}js\n3\n${F}\nprints\n${F}text\n3\n${F}`,
  'a longer fence around a shorter': `${F}\`js\n/*\n${F}\n*/ 3\n${F}\``,
  'a fence in a comment': `/*\n${F}js\nreturn 1\n${F}\n*/\nreturn 3`,
  'a fence in a comment of TypeScript': `const n: number = 3\n/*\n${F}js\nreturn 1\n${F}\n*/\nn`,
  'a fence in a template': 'const text = `\n~~~js\n1\n~~~`; text.split("\\n").length - 1',
  'an import in a template': 'const text = `\nimport x from "y"\nimport("z")`; text.split("\\n").length',
  'an enum before its function': 'enum E { A = 3 }\nexport async function run() { return E.A }',
  'statements before main': 'const all = []\nall.push(await tools.add(1, 2))\nasync function main() { return all[0] }',
  'a default whose method is called': 'const n = 3; n.valueOf(); export default n',
  'an export that is called indirectly':
    'let runs = 2; const main = async () => (++runs)\nexport default main\nPromise.resolve().then(main)',
  'an export whose call is never reached': 'export default function main() { return 3 }\nif (import.meta.main) main()',
  'types between statements without semicolons':
    'const n = 1\ntype A = 1\n;[n].length\nexport interface B { type: A }\n(async () => n + 2)()',
  'types in an import': "import {\n  type T,\n  one,\n} from 'two'\ndeclare const x: T\none + 2",
  'type arguments on their own lines': 'await tools.echo<\n  Result\n>(3)',
  'several type arguments': 'await tools.echo(new Map<string, Date | null>([[1], [2], [3]]).size)',
  'comparisons as arguments': 'const [lo, hi, x] = [1, 9, 3]; 2 + Math.max(lo<x, hi>(x + 1))',
  'an anonymous function with types': 'async function (): Promise<number> { const n: number = 3; return n }',
  'a fence between prose on its own lines': `Sure! ${F}js\n3\n${F} Done!`,
  'a fence whose first line is code': `${F}js const a = 1\na + 2\n${F}`,
  'code before a stray closing marker': `return 3\n${F}\n`,
  'a long program': `${'void 0;\n'.repeat(5000)}3`,
}

/** Each takes statements and an expression, and puts them on lines of their own after `above` others. */
const WRAPPERS = [
  [0, (body, last) => `${body}\n${last}`],
  [0, (body, last) => `${body}\nreturn ${last};`],
  [1, (body, last) => `async () => {\n${body}\nreturn ${last}\n}; // end`],
  [1, (body, last) => `async function main() {\n${body}\nreturn ${last}\n}`],
  [1, (body, last) => `(async () => {\n${body}\nreturn ${last}\n})()`],
  [2, (body, last) => `import two from 'two'\nexport default async function () {\n${body}\nreturn ${last}\n}`],
  [3, (body, last) => `enum E {\nA }\nasync (): Promise<unknown> => {\n${body}\nreturn ${last} as unknown\n}`],
]
const SURROUNDINGS = [
  [0, (code) => code],
  [1, (code) => `#!/usr/bin/env node\n${code}`],
  [3, (code) => `Here's my plan.\n\n${F}ts\n${code}\n${F}\nDone.`],
  [0, SAVED_AS.windows],
]

inBothModes('A program', ({ isolation, run, result, failure }) => {
  for (const { id, code, expect } of cases) {
    it(`sample: ${id}`, async () => {
      const outcome = await run(code, options)
      if (expect.errorMatches) assert.match(outcome.error, new RegExp(expect.errorMatches, 'i'))
      else assert.equal(outcome.error, undefined)
      if ('result' in expect) assert.deepEqual(outcome.result, expect.result)
      if (expect.logsMatch) assert.match(outcome.logs.map(({ text }) => text).join('\n'), new RegExp(expect.logsMatch))
      for (const save of Object.values(SAVED_AS)) assert.deepEqual(await run(save(code), options), outcome)
    })
  }

  for (const [form, code] of Object.entries(FORMS)) {
    it(`may be ${form}`, async () => assert.equal(await result(code, options), 3))
  }

  it('may end in an object literal', async () => {
    assert.deepEqual(await result('const a = 1;\n{ a, b: 2 } // done'), { a: 1, b: 2 })
  })

  it('keeps a function runnable elsewhere as text', async () => {
    const source = await result('String((reason) => { throw reason })')
    assert.throws(() => runInNewContext(source)('why'), /^why$/)
  })

  it('does not have a helper called for it', async () => {
    const code = 'const rows = await tools.list()\nfunction show(row) { throw new Error("called") }'
    assert.equal(await result(code, options), undefined)
    assert.equal(
      await result('const n = await tools.add(1, 2)\nconst cleanUp = () => tools.fail()', options),
      undefined,
    )
    assert.equal(await result('function unused() { throw 1 }\nfor (const x of []) ;'), undefined)
  })

  it('is refused with the cause where it is ambiguous', async () => {
    for (const [code, pattern, line] of [
      ['', /empty/, 1],
      [' // nothing\n;', /empty/, 1],
      [`${F}js\n${F}`, /empty/, 1],
      [`${F}js\n1\n${F}\nor\n${F}js\n2\n${F}`, /more than one code fence/, 5],
      [`${F}python\nprint(1)\n${F}`, /marked python/, 1],
      ['function a() {}\nfunction b() {}', /declares a and b but calls neither/, 2],
      ["export * from 'two'", /re-export/, 1],
      [`/*\n${F}js\n1\n${F}\n*/ return (`, /Unexpected token/, 5],
      ['}); 1; (() => {', /Unexpected token/, 1],
      ['['.repeat(100_000), /nested too deeply|stack/, 1],
    ]) {
      const refused = await failure(code, options)
      assert.deepEqual([refused.code, refused.line], ['SYNTAX_ERROR', line], code.slice(0, 50))
      assert.match(refused.error, pattern)
    }
  })

  it('spends its own time on a slow parse, while other runs on its worker go on', async () => {
    await using shared = createSandbox({ isolation, workers: 1 })
    const generics = `const f = ${'async <T>(a = '.repeat(40)}1${')'.repeat(40)}`
    const slow = shared.execute({ code: generics, timeout: 700 })
    const quick = shared.execute({ code: 'await new Promise((r) => setTimeout(r, 150, "quick"))' })
    assert.equal((await Promise.race([slow, quick])).result, 'quick')
    assert.equal((await slow).failure.code, 'TIMEOUT')
  })

  it('spends its own memory on a large parse', async () => {
    assert.equal((await failure(`[${'{a:1},'.repeat(300_000)}]`, { memoryLimit: 16 })).code, 'MEMORY_LIMIT')
  })

  it('has the same result and line in every form', async () => {
    const step = fc.oneof(
      fc.integer({ min: -9, max: 9 }).map((n) => [`n += await tools.add(${n}, 1);`, n + 1]),
      fc
        .constantFrom(`'${F}js'`, '"import x from \'y\'"', '`export default ${1}`', '/[/*]`/.source')
        .map((text) => [`void ${text};`, 0]),
      fc.constantFrom(['// return 0', 0], ['', 0], ['for (const x of [1, 2]) n += x;', 3]),
    )
    const forms = [fc.constantFrom(...WRAPPERS), fc.constantFrom(...SURROUNDINGS)]
    const property = fc.asyncProperty(
      fc.array(step, { maxLength: 6 }),
      ...forms,
      async (steps, [inner, wrap], [outer, surround]) => {
        const lines = ['let n = 0;', ...steps.map(([line]) => line)]
        assert.equal(
          await result(surround(wrap(lines.join('\n'), 'n')), options),
          steps.reduce((sum, [, n]) => sum + n, 0),
        )
        const { line, column } = await failure(
          surround(wrap([...lines, '  throw new Error("here");'].join('\n'), 'n')),
          options,
        )
        assert.deepEqual([line, column], [outer + inner + lines.length + 1, 9])
      },
    )
    await fc.assert(property, { seed: 3, numRuns: 40 })
  })

  it('gets an envelope, whatever string it is', async () => {
    const pieces = fc.constantFrom(
      F,
      '~~~',
      '\n',
      'import ',
      'export ',
      'default ',
      'async ',
      '()',
      '=>',
      '{',
      '}',
      '`',
      '/*',
      '<T>',
      'x',
      ';',
      ':',
      'return ',
      'function ',
      '\u2028',
      '#!',
      '\0',
    )
    const code = fc.oneof(fc.string({ unit: 'binary' }), fc.string({ unit: pieces }))
    const property = fc.asyncProperty(code, async (text) => {
      const { logs, error, failure: failed } = await run(text)
      assert.ok(Array.isArray(logs))
      if (failed) assert.ok(error && ['SYNTAX_ERROR', 'THROWN', 'MODULE_NOT_FOUND'].includes(failed.code), error)
    })
    await fc.assert(property, { seed: 4, numRuns: 60 })
  })
})
