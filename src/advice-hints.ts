// The hint for a program that has failed, where its error and its text together show a known mistake.
import { findMissingAwait } from './advice-await.ts'
import { ENTRY_GUARD } from './program-ending.ts'
import { normalizeText, offsetAt } from './program-positions.ts'
import type { Fault } from './shared-errors.ts'
import { MAX_ADVISED } from './shared-limits.ts'
import { isBare, type ProviderSpec } from './shared-protocol.ts'

/** Characters of a message, and of the text on either side of a failure, that are read. */
const NEARBY = 300
const PROVIDERS_SHOWN = 20
const ABSENT_MODULES =
  /^(?:node:.*|(?:child_process|cluster|dgram|dns|fs|http|http2|https|module|net|process|tls|tty|v8|vm|worker_threads)(?:\/.*)?)$/
const ABSENT_GLOBALS =
  /^(?:process|__dirname|__filename|fs|os|child_process|(?:read|write)File(?:Sync)?|(?:exec|spawn)Sync|Deno|Bun|window|document|localStorage|XMLHttpRequest|WebSocket)$/
const FILE_GLOBALS = /^(?:fs|path|process|__dirname|__filename|(?:read|write)File(?:Sync)?|Deno|Bun)$/
const USE_FS = "Import 'node:fs' and 'node:path' to use files. There is no process, and the working directory is /."
/** What other sandboxes and prompts call the object that holds the tools. */
const OTHER_NAMESPACES = /^(?:codemode|tools?|functions|api|mcp|sdk|client|providers?|servers?|env|ctx|context)$/

/** The text on either side of the place where a program failed. */
type Place = { before: string; after: string }

const fold = (name: string): string => name.toLowerCase().replace(/[^\p{L}\p{N}]/gu, '')
const partsOf = (path: string): string[] => path.split(/[./:]|__/)

function globalsSentence(providers: ProviderSpec[]): string {
  const all = providers.flatMap((each) => (isBare(each) ? [] : each.name))
  const names = all.slice(0, PROVIDERS_SHOWN)
  if (names.length === 0) return providers.length > 0 ? 'The tools are global functions.' : 'No tools were granted.'
  const more = all.length > names.length ? ' and more' : ''
  return `The tools are methods of the global${names.length > 1 ? 's' : ''} ${names.join(', ')}${more}.`
}

const absentHint = (name: string, providers: ProviderSpec[]): string =>
  `This sandbox has no ${name}. Files, processes and the environment can be reached only through tools. ${globalsSentence(providers)}`

/** How to call the tool that `path` may have meant, whatever stands before its name. */
function toolHint(path: string, providers: ProviderSpec[]): string | undefined {
  const parts = partsOf(path.replace(/^external_/, '')).slice(-4)
  for (const wanted of parts.map((_, index) => fold(parts.slice(index).join('')))) {
    const calls = providers.flatMap((each) =>
      (each.tools ?? []).flatMap(([, alias]) => {
        const spellings = [alias, each.name + alias, alias.replace(/^external_/, '')].map(fold)
        return spellings.includes(wanted) ? (isBare(each) ? alias : `${each.name}.${alias}`) : []
      }),
    )
    const others = calls.filter((call) => call !== path).slice(0, 3)
    const how = others[0]?.includes('.') ? 'is called on its provider, which is a global' : 'is a global function'
    if (wanted && others.length > 0) return `A tool ${how}: await ${others.join('(...) or ')}(...).`
  }
  return undefined
}

function unknownNameHint(name: string, { before, after }: Place, providers: ProviderSpec[]): string | undefined {
  const line = before.slice(before.lastIndexOf('\n') + 1) + after.split('\n', 1)[0]
  if (ENTRY_GUARD.test(line)) return 'A program needs no test for being the main module. Call its function directly.'
  // V8 may place the error at the start of the statement.
  const use = [...after.matchAll(/[\w$]+/g)].find(([word]) => word === name)
  const following = use ? after.slice(use.index + name.length) : ''
  const [, members, called] = /^((?:\??\.[\w$]+){0,4})\s?([(<])?/.exec(following) as string[]
  const tool = called && toolHint(name + members?.replaceAll('?', ''), providers)
  if (tool) return tool
  if (ABSENT_GLOBALS.test(name)) return absentHint(name, providers)
  if (name === 'module' || name === 'exports') return 'A program exports nothing. Return its result instead.'
  const isNear = providers.some((each) => fold(each.name).replace(/s$/, '') === fold(name).replace(/s$/, ''))
  // Tools that `dispatch` serves are not listed, so `toolHint` cannot find them.
  return isNear || (members && called && OTHER_NAMESPACES.test(name)) ? globalsSentence(providers) : undefined
}

/** `statement` is the text around the import. */
function missingModuleHint(specifier: string, statement: string, providers: ProviderSpec[]): string | undefined {
  const parts = partsOf(specifier.replace(/\.[cm]?[jt]s$/, '').replace('@', ''))
  const isProvider = (word: string): boolean => providers.some(({ name }) => name === word)
  if (ABSENT_MODULES.test(specifier)) return absentHint(`${specifier.slice(0, 80)} module`, providers)
  const imported = statement.split(/\bfrom\b|\brequire\b|\bimport\(/)[0]?.match(/[\w$]+/g) ?? []
  const namesTools = parts.some((part) => isProvider(part) || /^(?:codemode|tools|servers)$/.test(part))
  if (providers.length === 0 || !(namesTools || imported.some(isProvider))) return undefined
  const [tool] = imported.slice(1, 4).flatMap((word) => toolHint(word, providers) ?? [])
  return `Tools are not imported. ${tool ?? globalsSentence(providers)}`
}

const BACKTICK = 'A backtick in the text ends the template early. Escape each one as \\`, or use a quoted string.'
const PLACEHOLDER = 'In a template, ${ starts JavaScript. Where it is meant as text, escape it as \\${.'
const BACKSLASH = 'In a template, a backslash starts an escape. Write each one that is meant as text as \\\\.'
/** What the shell and other template languages put after `${`. */
const FOREIGN_PLACEHOLDER = /^(?:[{#!@*]|\d+[:}]|[\w.]+(?:\[[@*]\]|[:#%^]|,,|\/\/?[^\s\w]|\/[^\s/]*\/|-\}))/
/** The wrapper that a model may put around its whole program. */
const OPENING_FENCE = /^[^`]*?(?:^|\n) *`{3,}/

/** Where the unescaped backticks are. Those of a fence around the program do not count. */
function backticksIn(text: string): number[] {
  const start = OPENING_FENCE.exec(text)?.[0].length ?? 0
  const tokens = [...text.matchAll(/\\[\s\S]|`/g)]
  return tokens.flatMap(({ 0: token, index }) => (token === '`' && index >= start ? index : []))
}

/** Whether the place lies between a backtick that ended a template in mid-sentence and the one that was to match it. */
function isInInlineCode(text: string, at: number, ticks: number[]): boolean {
  const index = ticks.findLastIndex((tick, nth) => nth % 2 === 1 && tick <= at)
  const [closed, reopened] = [ticks[index], ticks[index + 1]]
  if (closed === undefined || reopened === undefined || at > reopened + 1) return false
  if (text.slice(closed - 2, closed + 3).includes('```')) return true
  return /^[\s(]`[^\s;,)\]}][^\n]*$/.test(text.slice(closed - 1, reopened))
}

/** The text from the `${` that is open at this place. */
function placeholderAt(text: string, at: number, ticks: number[]): string | undefined {
  const opens = text.lastIndexOf('${', at)
  const inTemplate = ticks.filter((tick) => tick < opens).length % 2 === 1
  return inTemplate && !/[}\n]/.test(text.slice(opens, at)) ? text.slice(opens + 2, opens + 200) : undefined
}

/** For text that was put in a template unescaped, so that part of it was read as code. It failed at offset `at`. */
function templateHint(name: string, message: string, text: string, at: number): string | undefined {
  const ticks = backticksIn(text)
  if (ticks.length === 0) return undefined
  const placeholder = placeholderAt(text, at, ticks)
  if (name === 'SyntaxError') {
    const inTemplate = ticks.filter((tick) => tick < at).length % 2 === 1
    if (inTemplate && /escape|octal/i.test(message)) return BACKSLASH
    if (placeholder !== undefined && FOREIGN_PLACEHOLDER.test(placeholder)) return PLACEHOLDER
    if (message.includes('Unterminated template'))
      return 'A template is never closed. Close it, and escape each backtick in its text as \\`.'
  } else if (name === 'ReferenceError' && placeholder !== undefined) {
    const opened = ticks.findLast((tick) => tick < at)
    const closed = ticks.find((tick) => tick > at)
    const template = text.slice(opened, closed)
    // A variable of the shell's, or of a script that the template holds.
    const isScript = /#!\/|\\`|\$[A-Z(]/.test(template)
    const interpolates = /\$\{[a-z]/.test(template)
    if (isScript || placeholder[0] === '{' || (!interpolates && /^[A-Z][A-Z\d_]*[}\-/%]/.test(placeholder)))
      return PLACEHOLDER
  }
  return isInInlineCode(text, at, ticks) ? BACKTICK : undefined
}

/** The name that was `undefined`, where the error says that one was. */
function undefinedName(message: string, { before }: Place): string | undefined {
  if (message.startsWith('Cannot read properties of undefined')) return /(?<![\w$.])([\w$]+)\s*[.[]?$/.exec(before)?.[1]
  const [, field, from] = /^Cannot destructure property '(.+?)' of '(.+?)' as it is undefined/.exec(message) ?? []
  return from === 'undefined' ? field : from
}

function parameterHint(message: string, place: Place, providers: ProviderSpec[], entry = ''): string | undefined {
  const [, list, lone] = /^(?:async\b)?[^(=]*\(([^)]*)|([\w$]+)\s*=>/.exec(entry) ?? []
  const parameters: string[] = (list ?? lone)?.match(/[\w$]+/g) ?? []
  const name = undefinedName(message, place)
  const missing = name ?? /^([\w$]+) is not (?:a function|iterable)/.exec(message)?.[1] ?? ''
  if (parameters.includes(missing))
    return `The program's function is called with no arguments, so remove its parameters. ${globalsSentence(providers)}`
  return providers.some((each) => each.name === name)
    ? `A parameter or variable named ${name} hides the global of that name. Remove it.`
    : undefined
}

function misplacedToolHint({ name }: Fault, message: string, providers: ProviderSpec[]): string | undefined {
  const pattern = name === 'ToolNotFoundError' ? /^Tool (\S+) was not found/ : /^([\w$.]+) is not a function/
  const path = pattern.exec(message)?.[1] ?? ''
  const [root, ...members] = path.split('.')
  const isOurs =
    providers.some((each) => each.name === root) || (/^(?:globalThis|self)$/.test(root ?? '') && members[0])
  return isOurs ? toolHint(path, providers) : undefined
}

/** What to use in place of a member that Node's module has and ours lacks. */
const INSTEAD: Record<string, string> = {
  assert: 'Use assert.ok, equal, deepStrictEqual, match, throws or rejects.',
  buffer: 'Use Buffer, TextEncoder or TextDecoder.',
  crypto: 'It has hashes, HMACs, pbkdf2 and random values. For ciphers, keys, signatures and HKDF, use crypto.subtle.',
  events: 'Use EventEmitter, once or on.',
  fs: 'There are no descriptors, links, permissions or watchers. Use readFile, writeFile, appendFile, readdir, stat, or a stream.',
  os: 'It says nothing of the machine. Ask a tool for that.',
  path: 'Use join, resolve, relative, parse or a regular expression.',
  readline: 'There is no terminal. Use createInterface({ input }) to read lines, and console.log to write.',
  stream: 'Use pipeline, finished, Readable.from or for await.',
  url: 'Use URL or URLSearchParams.',
  util: 'Use format, inspect, promisify, types or isDeepStrictEqual, or write it in plain JavaScript.',
  zlib: 'Use gzip, deflate or brotli, through a function such as gzipSync or createGunzip.',
}

/** `code` is the start of the program. */
function explainMissingMember(failure: Fault, suspects: string[], code: string): Fault | undefined {
  const message = failure.message.slice(0, NEARBY)
  const [, from, name] =
    /^The requested module '(?:node:)?(.+)' does not provide an export named '(\w+)'/.exec(message) ?? []
  const [, called] = /^([\w.() ]+) is not a (?:function|constructor)/.exec(message) ?? []
  const [root, ...members] = called?.match(/\w+/g) ?? []
  const member = name ?? members.at(-1) ?? root ?? ''
  const id = suspects.find((each) => {
    const binding = new RegExp(`\\b${root}\\b(?:[^;\\n}]{0,200}|[^;}]{0,400}\\}[^;\\n]{0,40})['"](?:node:)?${each}['"]`)
    const isMeant = from ? from === each : root && (root === each || root === 'intermediate' || binding.test(code))
    return isMeant && member in process.getBuiltinModule(each as 'os') && !(member in Object.prototype)
  })
  if (!id) return undefined
  const lack = `This sandbox's node:${id} has no ${member}.`
  const instead = INSTEAD[id.split('/')[0] as string] ?? 'Write it in plain JavaScript.'
  return { ...failure, message: from ? failure.message : lack, hint: `${lack} ${instead}` }
}

interface FailedProgram {
  /** As it was sent. */
  code: string
  /** As it ran, if it did. */
  source: string | undefined
  providers: ProviderSpec[]
  /** The start of the function that was called as the program. */
  entry: string | undefined
  hasFiles: boolean
  /** The built-in modules that may lack a member, if it has used any module. */
  suspects: string[] | undefined
}

function hintFor(failure: Fault, { code: sent, source, providers, entry, hasFiles }: FailedProgram) {
  const { code, name, line, column = 1 } = failure
  const message = failure.message.slice(0, NEARBY)
  // Of a long text, only the start is read.
  const text = normalizeText(sent.slice(0, MAX_ADVISED))
  const offset = line === undefined ? undefined : offsetAt(text, { line, column })
  const at = offset !== undefined && offset <= text.length ? offset : undefined
  const around = (from: number, to: number) => (at === undefined ? '' : text.slice(Math.max(0, at + from), at + to))
  const place = { before: around(-NEARBY, 0), after: around(0, NEARBY) }
  const inTemplate = (): string | undefined => (at === undefined ? undefined : templateHint(name, message, text, at))

  if (name === 'ModuleNotFoundError') {
    // The pattern leaves out an import of a module's own, which the program cannot change.
    const specifier = /^Cannot find module '([^']*)'\./.exec(message)?.[1]
    const statement = place.before.split(/;|\n(?=\s*(?:import|const|let|var)\b)/).at(-1) ?? ''
    return specifier === undefined ? undefined : missingModuleHint(specifier, statement, providers)
  }
  if (code === 'SYNTAX_ERROR') {
    if (message.includes("'await' outside an async function"))
      return 'Mark the function around this await as async, and await its calls too, or use a for...of loop.'
    return inTemplate()
  }
  if (code !== 'THROWN') return undefined
  const unknown = name === 'ReferenceError' && /^(\S+) is not defined$/.exec(message)?.[1]
  if (unknown && hasFiles && FILE_GLOBALS.test(unknown)) return inTemplate() ?? USE_FS
  if (unknown) return inTemplate() ?? unknownNameHint(unknown, place, providers)
  const direct =
    misplacedToolHint(failure, message, providers) ??
    (name === 'TypeError' ? (parameterHint(message, place, providers, entry) ?? inTemplate()) : undefined)
  return direct ?? (source && source.length <= MAX_ADVISED ? findMissingAwait(source, providers, line) : undefined)
}

/** Adds a hint to a fault that has been placed. */
export function withHint(failure: Fault, program: FailedProgram): Fault {
  const { code, suspects } = program
  const explained = suspects && explainMissingMember(failure, suspects, code.slice(0, MAX_ADVISED))
  if (explained) return explained
  const hint = hintFor(failure, program)
  return hint ? { ...failure, hint } : failure
}
