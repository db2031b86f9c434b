// Wraps a program in the source that V8 runs, and caches what is costly to compile.
import type { ExternalCopy, Isolate, Module, Script, ScriptOrigin } from 'isolated-vm'
import { IMPORT_CALL, type Program } from './program-body.ts'
import { createCache } from './shared-cache.ts'
import type { ModuleSpec, ProviderSpec } from './shared-protocol.ts'

/** The size of the process's cache of compiled scripts. */
const CODE_CACHE_BYTES = 32 * 1024 * 1024
/** Below this, compiling is as quick as loading from the cache. */
const MIN_CACHED_CHARS = 2048
/** The smallest ES module that is worth compiling before its run comes. */
const MIN_AHEAD_CHARS = 32_768
/** A run that does not import such modules after all holds at most this much of them for each MB of its limit. */
const AHEAD_CHARS_PER_MB = 16_384

type Blob = ExternalCopy<ArrayBuffer>
type Compiled = Script & { cachedData?: Blob; cachedDataRejected?: boolean }

const blobs = createCache<string, Blob>(CODE_CACHE_BYTES, (blob) => blob.release())

/** Compiles a script that runs share. What is cached is V8's compiled form, which holds no state of any run. */
export async function compileCached(isolate: Isolate, source: string, origin: ScriptOrigin): Promise<Script> {
  if (source.length < MIN_CACHED_CHARS) return isolate.compileScript(source, origin)
  // V8 checks only a source's length against a blob, so the key is the whole of it.
  const cachedData = blobs.get(source)
  const options = cachedData ? { cachedData } : { produceCachedData: true }
  const script: Compiled = await isolate.compileScript(source, { ...origin, ...options })
  if (script.cachedDataRejected) blobs.delete(source)
  else if (script.cachedData) blobs.set(source, script.cachedData, source.length + script.cachedData.copy().byteLength)
  return script
}

export interface ModuleText {
  name: string
  source: string
  /** The source, as it is compiled. */
  text: string
}

export const isAmong = (modules: ModuleText[], { name, source }: ModuleText): boolean =>
  modules.some((each) => each.name === name && each.source === source)

/** Compiles large ES modules before their run comes, since the addon has no code cache for modules. */
export function compileAhead(isolate: Isolate, memoryLimit: number) {
  /** The large modules that this isolate's own run has compiled. */
  const wanted: ModuleText[] = []
  // Held for the whole run, since the addon must not collect a module while the isolate is at work.
  const prepared: (ModuleText & { module: Promise<Module>; taken?: boolean })[] = []
  const start = async ({ name, text }: ModuleText): Promise<Module> =>
    isolate.compileModule(text, { filename: `./${name}` })
  const sizeOf = (modules: ModuleText[]): number => modules.reduce((sum, { text }) => sum + text.length, 0)

  return {
    wanted,
    prepare(likely: ModuleText[]): void {
      for (const each of likely) {
        if (isAmong(prepared, each)) continue
        const module = start(each)
        module.catch(() => {})
        prepared.push({ ...each, module })
      }
    },
    /** Whether this map has each prepared module. A run's isolate never holds what only another run was granted. */
    isWithin: (specs: ModuleSpec[]): boolean =>
      prepared.every((each) =>
        specs.some(([name, kind, source]) => kind === 'js' && name === each.name && source === each.source),
      ),
    compile(module: ModuleText): Promise<Module> {
      if (module.text.length >= MIN_AHEAD_CHARS && sizeOf([...wanted, module]) <= AHEAD_CHARS_PER_MB * memoryLimit)
        wanted.push(module)
      const ready = prepared.find((each) => !each.taken && isAmong([each], module))
      if (!ready) return start(module)
      ready.taken = true
      return ready.module
    },
  }
}

/** Our first line comes before the program's, and the offset hides it. A session's programs count from 1. */
export const entryOrigin = (number: number): { filename: string; lineOffset: number } => ({
  filename: number === 1 ? 'program.js' : `program-${number}.js`,
  lineOffset: -1,
})

export const importCall = (importer: string): string =>
  `function ${IMPORT_CALL}(specifier){return __isolet.import(specifier,${JSON.stringify(importer)})}`

const proxyOf = ({ name, proxySource }: ProviderSpec): string | undefined =>
  proxySource && `${proxySource}\n;if(typeof ${name}!=="undefined")globalThis.${name}=${name}`

/** `offered` is given in a session: the names that the providers' source declares. */
function providersSource(providers: ProviderSpec[], offered: string[] | undefined): string {
  // Every namespace exists before any prelude runs, since a prelude may use any of them.
  const source = [...providers.map(proxyOf), ...providers.map(({ prelude }) => prelude)].filter(Boolean).join('\n;')
  if (!source || !offered) return source
  const accessors = offered.map((name) => `get ${name}(){return ${name}},set ${name}($__value){${name}=$__value}`)
  return `await __isolet.setUp(async function(){${source}\n;return{${accessors}}})`
}

/** The source that actually runs: the program as a function, then the providers' own source, in one scope. */
export function entrySource(program: Program, providers: ProviderSpec[], mayHandleLate: boolean, offered?: string[]) {
  const extras = [
    providersSource(providers, offered),
    program.callsRequire && '__isolet.provideRequire()',
    program.importsDynamically && importCall(''),
  ]
  const setUp = extras.filter(Boolean).join('\n;')
  const [open, close] = setUp
    ? ['const $__program=(async function(){', `});${setUp}\n;return await $__program()`]
    : ['', '']
  const meta = program.isModule ? '__isolet.markMain(import.meta);' : ''
  const returns = offered && program.returns ? '__isolet.returns();' : ''
  // V8 compiles a function in parentheses at once, and so parses it once. Imports are hoisted, so they can stand
  // last, where they move no line.
  return `"use strict";${meta}${returns}void __isolet.main((async function(){${open}
${program.source}
${close}}),${mayHandleLate});${program.imports.map(({ declaration }) => declaration).join('\n;')}`
}
