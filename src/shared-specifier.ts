// Resolves module specifiers, to an entry of the module map or to one of Node's modules.
import { slice } from './shared-intrinsics.ts'

/** Tried in turn, as Node's `require` and bundlers do. */
const SUFFIXES = ['', '.js', '.mjs', '.cjs', '.json', '/index.js', '/index.json']

/** A module's canonical name: `./a.js`, `/a.js` and `lib/../a.js` are all `a.js`. Not a URL, which would percent-encode it. */
export function normalizeSpecifier(specifier: string): string {
  const segments: string[] = []
  for (const segment of specifier.split('/')) {
    if (segment === '..') segments.pop()
    else if (segment !== '.' && segment !== '') segments.push(segment)
  }
  return segments.join('/')
}

/** Why a program's file may not have this name, if it may not. Without these, a path is safe to join to a folder. */
export const fileNameProblem = (name: string): string | undefined =>
  /[\\:\0]/.test(name) ? 'cannot hold a backslash, a colon or a NUL' : undefined

/** Whether the module map has this name. */
type Has = (name: string) => boolean

function resolveInMap(specifier: string, importer: string, has: Has): string | undefined {
  const beside = `${importer}/../${specifier}`
  const relative = /^\.{0,2}\/|^\.{1,2}$/.test(specifier)
  const complete = (path: string, suffixes: string[]): string | undefined =>
    suffixes.map((suffix) => normalizeSpecifier(path + suffix)).find(has)
  // A sibling wins only by its exact name, so that `lib/zod.js` can import the package `zod`.
  return relative ? complete(beside, SUFFIXES) : (complete(beside, ['']) ?? complete(specifier, SUFFIXES))
}

/** The modules of Node's that a program has without a grant, with or without `node:`. */
export const BUILT_IN_MODULES: readonly string[] =
  'assert buffer crypto events os path querystring readline stream string_decoder timers url util zlib'.split(' ')

/** Members of a built-in module that can also be imported by themselves. */
const PARTS = ['assert/strict', 'path/posix', 'readline/promises', 'stream/promises', 'timers/promises', 'util/types']

/** Starts a built-in module's resolved name, which stored runs hold. No key of a module map has two slashes in a row. */
const PREFIX = 'node://'

/** The names under which a run's input and files are listed among its modules. No import can reach them. */
export const INPUT_NAME = 'input://'
export const FILE_PREFIX = 'file://'
export const isAttachment = ([name]: [string, ...unknown[]]): boolean => name.includes('//')

/** A key that starts with a dot, such as the one that bundled packages share, is not offered to a model. */
export const isListed = (name: string): boolean => name[0] !== '.'

/** Which built-in module a resolved name stands for, if any. */
export const builtInOf = (name: string): string | undefined =>
  slice(name, 0, PREFIX.length) === PREFIX ? slice(name, PREFIX.length) : undefined

/** The module map's `node:x` overrides `x`, and the reverse, except for that module's own import of the built-in. */
export function resolveBuiltIn(specifier: string, importer: string, has: Has, hasFiles: boolean): string | undefined {
  const id = specifier.replace(/^node:/, '')
  if (!(/^fs(?:\/promises)?$/.test(id) ? hasFiles : BUILT_IN_MODULES.includes(id) || PARTS.includes(id)))
    return undefined
  const other = id === specifier ? `node:${id}` : id
  return has(other) && other !== importer ? other : PREFIX + id
}

/** The one rule for `import`, `import()` and `require`. The program's own name is the empty string. */
export const resolveSpecifier = (specifier: string, importer: string, has: Has, hasFiles: boolean) =>
  resolveInMap(specifier, importer, has) ?? resolveBuiltIn(specifier, importer, has, hasFiles)
