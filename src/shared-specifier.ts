/** Tried in turn, as Node's `require` and bundlers do. */
const SUFFIXES = ['', '.js', '.mjs', '.cjs', '.json', '/index.js', '/index.json']

/** A module's one name: `./a.js`, `/a.js` and `lib/../a.js` are all `a.js`. Not a URL, which would percent-encode it. */
export function normalizeSpecifier(specifier: string): string {
  const segments: string[] = []
  for (const segment of specifier.split('/')) {
    if (segment === '..') segments.pop()
    else if (segment !== '.' && segment !== '') segments.push(segment)
  }
  return segments.join('/')
}

/** The one rule for `import`, `import()` and `require`. The program's own name is the empty string. */
export function resolveSpecifier(
  specifier: string,
  importer: string,
  has: (name: string) => boolean,
): string | undefined {
  const beside = `${importer}/../${specifier}`
  const relative = /^\.{0,2}\/|^\.{1,2}$/.test(specifier)
  const complete = (path: string, suffixes: string[]): string | undefined =>
    suffixes.map((suffix) => normalizeSpecifier(path + suffix)).find(has)
  // A sibling wins only by its exact name, so that `lib/zod.js` can import the package `zod`.
  return relative ? complete(beside, SUFFIXES) : (complete(beside, ['']) ?? complete(specifier, SUFFIXES))
}
