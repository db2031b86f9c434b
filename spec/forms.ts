import { tools } from './sample-tools.ts'
import { withTools } from './support.ts'

export const options = withTools(tools, { modules: { two: 'export default 2; export const one = 1' } })
export const F = '```'

/** Each gives 3. */
export const FORMS = {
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
