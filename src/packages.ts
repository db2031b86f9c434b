/**
 * Bundles installed npm packages for the `modules` option. It needs `esbuild`.
 *
 * @module isolet/packages
 */
import { existsSync } from 'node:fs'
import { delimiter, resolve } from 'node:path'
import type { BuildFailure, PluginBuild } from 'esbuild'
import { LARGEST_PAYLOAD } from './options-read.ts'
import { checked, checkFields, rule } from './options-rules.ts'
import { createSandbox } from './sandbox-core.ts'
import { describeError, invalid, toError } from './shared-errors.ts'
import { normalizeSpecifier, resolveBuiltIn } from './shared-specifier.ts'
import type { ModuleEntry } from './types-core.ts'

/** Where the imports of the packages' browser builds lead, by `importKey`. An empty path is an empty module. */
type Redirects = Map<string, string>

const PACKAGE_NAME = /^(?:@[\w~-][\w.~-]*\/)?[\w~-][\w.~-]*(?:\/.+)?$/
const ENTRY = 'isolet:packages'
const LOAD_MEMORY_MB = 512

/** Enough of `process` for the packages that read it in passing. Programs still have none. */
const PROCESS = `const process={env:{NODE_ENV:'production'},argv:[],version:'v24.0.0',versions:{node:'24.0.0'},platform:'linux',cwd:()=>'/',
nextTick:(task,...args)=>queueMicrotask(()=>task(...args)),emitWarning(){},on(){},once(){},off(){}},__isoletProcess=process;`

const quote = JSON.stringify
const importKey = (importer: string, specifier: string, kind: string): string => quote([importer, specifier, kind])

/** Each package is loaded on first use, and apart for `import` and `require`, which may lead to different files. */
const entryLine = (name: string): string =>
  `exports[${quote(name)}]=[()=>require(${quote(name)}),()=>require(${quote(`${ENTRY}/${name}`)})]`

function linkSandbox({ onResolve, onLoad, resolve: resolveImport }: PluginBuild, from: string, redirects: Redirects) {
  onResolve({ filter: /./ }, async ({ path, importer, kind, namespace, pluginData }) => {
    if (pluginData) return undefined
    if (path.startsWith(ENTRY)) return { path: `${path.slice(ENTRY.length + 1)}.mjs`, namespace: 'import' }
    if (/^(?:node:)?process\/?$/.test(path)) return { path: 'module.exports=__isoletProcess', namespace: 'source' }
    const target = redirects.get(importKey(namespace === 'file' ? importer : '', path, kind))
    if (target !== undefined) return target ? { path: target } : { path: ';', namespace: 'source' }
    if (resolveBuiltIn(path, '', () => false, true)) return { path, external: true }
    if (importer !== '<stdin>') return undefined
    // A package that exports nothing for `require` gives it what it gives `import`.
    const options = { kind, resolveDir: from, pluginData: true }
    const { errors } = await resolveImport(path, options)
    return errors.length > 0 ? resolveImport(path, { ...options, kind: 'import-statement' }) : undefined
  })
  onLoad({ filter: /./, namespace: 'source' }, ({ path }) => ({ contents: path }))
  onLoad({ filter: /./, namespace: 'import' }, ({ path }) => ({
    contents: `export * as namespace from ${quote(path.replace(/\.mjs$/, ''))}`,
    resolveDir: from,
  }))
}

/** Rejects with esbuild's errors. One is a module of Node's that the sandbox lacks, unless it is required in a `try`. */
async function bundle(names: string[], from: string, builds: 'browser' | Redirects) {
  const { build } = await import('esbuild').catch((error) => {
    throw refused(`bundlePackages needs esbuild. Run: npm install esbuild (${describeError(error).message})`)
  })
  const forBrowser = builds === 'browser'
  return build({
    stdin: { contents: names.map(entryLine).join('\n'), resolveDir: from },
    absWorkingDir: from,
    nodePaths: process.env.NODE_PATH?.split(delimiter).filter(Boolean) ?? [],
    platform: forBrowser ? 'browser' : 'neutral',
    conditions: forBrowser ? ['worker'] : ['node', 'module-sync'],
    mainFields: forBrowser ? ['browser', 'main'] : ['main'],
    plugins: [{ name: 'isolet', setup: (plugin) => linkSandbox(plugin, from, forBrowser ? new Map() : builds) }],
    define: { 'import.meta.url': '"file:///"', 'import.meta.dirname': '"/"' },
    banner: { js: PROCESS },
    bundle: true,
    format: 'cjs',
    target: 'es2024',
    supported: { 'dynamic-import': false },
    // Names stay, since packages show those of their classes and errors.
    minifyWhitespace: true,
    legalComments: 'none',
    tsconfigRaw: {},
    logLevel: 'silent',
    metafile: true,
    write: false,
  })
}

const refused = (message: string): Error => toError(invalid(message))
const cannotRun = (name: string, why: string): Error => refused(`The package ${name} cannot run in the sandbox: ${why}`)

function refusal(name: string, from: string, { errors }: BuildFailure): Error {
  const missing = [...new Set(errors.flatMap(({ text }) => /^Could not resolve "(.*)"/.exec(text)?.[1] ?? []))]
  if (missing.includes(name))
    return refused(`The package ${name} was not found from ${from}. Install it, or check its name.`)
  return cannotRun(name, missing.length > 0 ? `it needs ${missing.join(', ')}.` : `${errors[0]?.text}.`)
}

/** A package's build for Node is preferred. Where that needs more than the sandbox has, its browser build may not. */
async function redirectsFor(name: string, from: string): Promise<[string, string][]> {
  let isForNode = true
  const { metafile, outputFiles } = await bundle([name], from, new Map()).catch((failure: BuildFailure) => {
    if (!failure.errors) throw failure
    isForNode = false
    return bundle([name], from, 'browser').catch(() => Promise.reject(refusal(name, from, failure)))
  })
  // WebAssembly is usually compiled later than a package loads, from a file beside its code.
  for (const [, file = ''] of outputFiles[0]?.text.matchAll(/["'/]([\w.-]{1,99}\.wasm)["']/g) ?? []) {
    if (Object.keys(metafile.inputs).some((input) => existsSync(resolve(from, input, '..', file))))
      throw cannotRun(name, `it needs WebAssembly, for ${file}.`)
  }
  if (isForNode) return []
  const fileOf = (path: string): string =>
    /^(?:<stdin>|import:|source:|\(disabled\):)/.test(path) ? '' : resolve(from, path)
  return Object.entries(metafile.inputs).flatMap(([importer, { imports }]) =>
    imports.flatMap(({ path, original = path, kind, external }): [string, string][] =>
      external ? [] : [[importKey(fileOf(importer), original, kind), fileOf(path)]],
    ),
  )
}

/** Loading each one finds what no import shows, such as a need for a DOM or a native addon. */
async function checkLoading(names: string[], modules: Record<string, ModuleEntry>): Promise<void> {
  const limits = { payloadLimit: LARGEST_PAYLOAD, memoryLimit: LOAD_MEMORY_MB, workers: 1 }
  const sandbox = createSandbox({ ...limits, modules, files: {} })
  const code = `for (const name of input) { console.log(name); await import(name) }`
  const { failure, error, logs } = await sandbox.execute({ code, input: names }).finally(sandbox.close)
  // A caller whose workers are remote may have no engine of its own.
  if (!failure || failure.code === 'ENGINE_UNAVAILABLE') return
  const culprit = logs.findLast(({ text }) => names.includes(text))?.text ?? names.join(', ')
  throw cannotRun(culprit, `loading it failed. ${error}`)
}

/**
 * Resolves to a module map of installed packages, or of files in them, looked up from the folder `from` (by default the
 * working directory). `import` and `require` give what they give in Node, and a shared dependency is loaded once. It
 * rejects for a package that cannot run in the sandbox, and says what that needs. Call it once, and reuse the map.
 *
 * @example
 * ```ts
 * import { bundlePackages } from 'isolet/packages'
 *
 * const modules = await bundlePackages(['papaparse', 'dayjs', 'dayjs/locale/de.js'])
 * ```
 */
export async function bundlePackages(
  names: readonly string[],
  options: { from?: string | undefined } = {},
): Promise<Record<string, ModuleEntry>> {
  const from = resolve(checked(() => checkFields(options, { from: rule.text }, 'option')).from ?? '.')
  if (!Array.isArray(names)) throw refused("bundlePackages takes a list of names, such as ['lodash'].")
  const unique = [...new Set<string>(names)]
  for (const name of unique) {
    if (typeof name !== 'string' || !PACKAGE_NAME.test(name) || name !== normalizeSpecifier(name))
      throw refused(`${quote(name)} is not the name of a package, or of a file in one.`)
    if (resolveBuiltIn(name, '', () => false, true))
      throw refused(`${name} is one of the sandbox's own Node modules. Leave it out of the list.`)
  }
  if (unique.length === 0) return {}
  const redirects = await Promise.all(unique.map((name) => redirectsFor(name, from)))
  const { outputFiles } = await bundle(unique, from, new Map(redirects.flat()))
  const cjs = outputFiles.map(({ text }) => text).join('')
  // Named by its contents, so that the maps of several calls can be merged.
  const shared = `.packages-${process.getBuiltinModule('node:crypto').hash('sha256', cjs).slice(0, 8)}`
  const facade = (name: string): string => `const [required,imported]=require(${quote(shared)})[${quote(name)}]
Object.defineProperty(module,'exports',{get:required});module[Symbol.for('isolet.namespace')]=()=>imported().namespace`
  const modules = Object.fromEntries([...unique.map((name) => [name, { cjs: facade(name) }]), [shared, { cjs }]])
  await checkLoading(unique, modules)
  return modules
}
