// The modules of Node's that a program has without a grant.
import { slice } from './shared-intrinsics.ts'

/** Each answers with or without `node:`. */
export const BUILT_IN_MODULES: readonly string[] = [
  'assert',
  'buffer',
  'crypto',
  'events',
  'path',
  'querystring',
  'timers/promises',
  'url',
  'util',
]

/** Members of those that Node also offers as modules. */
const PARTS = ['assert/strict', 'path/posix', 'util/types']

/** Starts a built-in module's resolved name, which stored runs hold. No key of a module map has two slashes in a row. */
const PREFIX = 'node://'

/** Which built-in module a resolved name stands for, if any. */
export const builtInOf = (name: string): string | undefined =>
  slice(name, 0, PREFIX.length) === PREFIX ? slice(name, PREFIX.length) : undefined

/** For a specifier that the module map does not have. A key in the other spelling still wins, unless it is what asks. */
export function resolveBuiltIn(
  specifier: string,
  importer: string,
  has: (name: string) => boolean,
): string | undefined {
  const id = specifier.replace(/^node:/, '')
  if (!BUILT_IN_MODULES.includes(id) && !PARTS.includes(id)) return undefined
  const other = id === specifier ? `node:${id}` : id
  return has(other) && other !== importer ? other : PREFIX + id
}
