// Resolves specifiers against a run's module map, and compiles its entries.
import type IsolatedVM from 'isolated-vm'
import { compileCached, importCall } from './engine-compile.ts'
import type { Inbox } from './engine-inbox.ts'
import type { Guest } from './engine-isolate.ts'
import { parseAllowance, scriptText } from './engine-parse.ts'
import { IMPORT_CALL } from './program-body.ts'
import type { Asks, Takes } from './shared-bridge.ts'
import { encode } from './shared-codec-encode.ts'
import { describeError, type Fault, fault } from './shared-errors.ts'
import { suggest } from './shared-names.ts'
import type { ModuleKind, ModuleSpec, Resolution } from './shared-protocol.ts'
import { builtInOf, FILE_PREFIX, INPUT_NAME, isAttachment, isListed, resolveSpecifier } from './shared-specifier.ts'

export type Modules = ReturnType<typeof createModules>
export type Recorded = (fields: Takes<Asks['resolve']>, resolve: () => Resolution) => Resolution

type ModuleSource = { kind: ModuleKind; source: string }

const quote = JSON.stringify
const entriesOf = (specs: ModuleSpec[]): Map<string, ModuleSource> =>
  new Map(specs.filter((spec) => !isAttachment(spec)).map(([name, kind, source]) => [name, { kind, source }]))

/** Hands the guest the input and the files that are listed among a run's modules. */
export function tellAttachments(guest: Guest, specs: ModuleSpec[]): void {
  let files: [path: string, bytes: Uint8Array][] | undefined
  for (const [name, kind, text] of specs) {
    if (name === INPUT_NAME) guest.tell('input', { text, bytes: undefined })
    else if (name === FILE_PREFIX) files = []
    else if (name.startsWith(FILE_PREFIX))
      files?.push([name.slice(FILE_PREFIX.length), Buffer.from(text, kind === 'data' ? 'base64' : 'utf8')])
  }
  if (!files) return
  guest.hasFiles = true
  guest.tell('files', { bytes: undefined, ...encode(files, { what: 'The files', limit: Infinity }) })
}

/** `recorded` wraps each resolution, so that a replay resolves as the first run did, even with another module map. */
export function createModules(guest: Guest, inbox: Inbox, first: ModuleSpec[], recorded: Recorded) {
  const { isolate, context } = guest
  let entries = entriesOf(first)
  let allowance = parseAllowance()
  /** The source that each module had when it was first resolved. */
  const used = new Map<string, ModuleSource | undefined>()
  /** The source of each CommonJS module that is defined in the guest. Absent until the program needs one. */
  let definedSources: Map<string, string> | undefined
  /** The messages of the CommonJS modules that do not parse. */
  const syntaxErrors = new Set<string>()
  const exported = new Map<string, Promise<string[] | Fault>>()
  let defined: Promise<unknown> | undefined

  /** A built-in module is linked as a CommonJS one is, and the guest has its source. */
  const kindOf = (name: string): ModuleKind | undefined => (builtInOf(name) ? 'cjs' : entries.get(name)?.kind)

  function resolve(specifier: string, importer: string, requiring: boolean): Resolution {
    const name = resolveSpecifier(specifier, importer, (candidate) => entries.has(candidate), guest.hasFiles)
    const kind = name === undefined ? undefined : kindOf(name)
    if (name !== undefined && kind && !(requiring && kind === 'js')) return { name, kind }
    const advice = kind
      ? 'It is an ES module, so import it.'
      : suggest(specifier, [...entries.keys()].filter(isListed), 'modules')
    const from = importer && ` from '${importer}'`
    const message = `Cannot ${kind ? 'require' : 'find'} module '${specifier}'${from}. ${advice}`
    return { missing: fault('MODULE_NOT_FOUND', message) }
  }

  /** Resolves to the function that defines the module in the guest. */
  async function prepare(name: string, source: string): Promise<() => void> {
    const parameters = `exports,require,module,__filename,__dirname,${IMPORT_CALL}`
    // The inner parentheses tell V8 to compile the function now, which puts it in the code cache.
    const wrap = (body: string): string =>
      `{const global=globalThis;__isolet.define(${quote(name)},(function(${parameters}){\n${body}\n}))}`
    try {
      const text = wrap(await scriptText(guest, source, allowance))
      const script = await compileCached(isolate, text, { filename: `./${name}`, lineOffset: -1 })
      return () => script.runIgnored(context, { release: true })
    } catch (error) {
      // As in Node, a module that does not parse fails only whoever requires it.
      const { message } = describeError(error)
      syntaxErrors.add(message)
      return () => context.evalIgnored(wrap(`throw new SyntaxError(${quote(message)})`))
    }
  }

  async function defineAll(): Promise<void> {
    definedSources ??= new Map()
    const known = definedSources
    const fresh = [...entries].filter(([name, { kind, source }]) => kind === 'cjs' && known.get(name) !== source)
    for (const [name, { source }] of fresh) known.set(name, source)
    const definitions = await Promise.all(fresh.map(([name, { source }]) => prepare(name, source)))
    await inbox.run(['define'], async () => {
      for (const define of definitions) define()
    })
  }

  /** Defines every CommonJS module in the guest as a function, since `require` cannot wait for one to compile. */
  const defineCommonJs = (): Promise<unknown> => (defined ??= defineAll())

  /** Asking the module itself finds the names that Node's static scan misses, such as lodash's. */
  async function namedExports(name: string): Promise<string[]> {
    if (!builtInOf(name)) await defineCommonJs()
    // Cached, so that the number of queries does not depend on timing, which would break replay.
    const asked = exported.get(name) ?? inbox.run(['export-names', name], () => guest.query('export-names', { name }))
    exported.set(name, asked)
    const names = await asked
    if (!Array.isArray(names))
      throw { ...names, code: syntaxErrors.has(names.message) ? 'SYNTAX_ERROR' : names.code, culprit: name }
    return [...new Set(names)].filter((key) => key.isWellFormed())
  }

  /** For a CommonJS module this runs it, to learn its exports. Throws a fault. */
  async function compile(name: string): Promise<IsolatedVM.Module> {
    const kind = kindOf(name)
    if (kind !== 'js') {
      const names = kind === 'cjs' ? await namedExports(name) : ['default']
      const exports = names.map((key, at) => `const $${at}=read(${quote(key)});export{$${at} as ${quote(key)}}`)
      const facade = `const read=__isolet.exportReader(${quote(name)},${quote(kind)});${exports.join(';')}`
      return isolate.compileModule(facade, { filename: 'isolet:facade' })
    }
    const { source } = entries.get(name) as ModuleSource
    const text = await scriptText(guest, source, allowance)
    const complete = text.includes(IMPORT_CALL) ? `${text}\n${importCall(name)}` : text
    return guest.ahead.compile({ name, source, text: complete }).catch((error) => {
      throw fault('SYNTAX_ERROR', `Syntax error in module '${name}': ${describeError(error).message}`)
    })
  }

  return {
    resolve(specifier: string, importer: string, requiring: boolean): Resolution {
      const found = recorded({ specifier, importer, requiring }, () => resolve(specifier, importer, requiring))
      if ('name' in found && !used.has(found.name)) used.set(found.name, entries.get(found.name))
      return found
    },
    kindOf,
    usedBuiltIns: () => [...used.keys()].flatMap((name) => builtInOf(name) ?? []),
    sourceOf: (name: string) => entries.get(name)?.source,
    defineCommonJs,
    usesCommonJs: () => definedSources !== undefined,
    /** Whether a new module map changes a module that has been loaded. */
    isOutdatedBy: (specs: ModuleSpec[]) =>
      specs.some(([name, kind, source]) => {
        const old = used.get(name)
        return old && (old.kind !== kind || old.source !== source)
      }),
    /** Takes the map of a session's next program. With `forget`, no module counts as loaded any more. */
    renew(specs: ModuleSpec[], forget: boolean): void {
      entries = entriesOf(specs)
      allowance = parseAllowance()
      defined = undefined
      exported.clear()
      if (forget) used.clear()
    },
    compile,
  }
}
