// What to change in a program that has failed, where its error and its text together show a known mistake.
import { ENTRY_GUARD } from './program-ending.ts'
import { globalsSentence, missingModuleHint, toolHint, unknownNameHint } from './program-hint-names.ts'
import { templateHint } from './program-hint-templates.ts'
import { findMissingAwait } from './program-missing-await.ts'
import { normalizeText, offsetAt } from './program-positions.ts'
import type { Fault } from './shared-errors.ts'
import { MAX_ADVISED } from './shared-limits.ts'
import type { ProviderSpec } from './shared-request.ts'

/** Characters of a message, and of the text on either side of a failure, that are read. */
const NEARBY = 300

export interface Evidence {
  /** As it was sent. */
  code: string
  /** As it ran, if it did. */
  source: string | undefined
  providers: ProviderSpec[]
  /** The start of the function that was called as the program. */
  entry: string | undefined
}

/** The text on either side of the place where it failed. */
interface Place {
  before: string
  after: string
}

/** The name that was `undefined`, where the error says that one was. */
function undefinedName(message: string, { before }: Place): string | undefined {
  if (message.startsWith('Cannot read properties of undefined')) return /(?<![\w$.])([\w$]+)\s*[.[]?$/.exec(before)?.[1]
  const [, field, from] = /^Cannot destructure property '(.+?)' of '(.+?)' as it is undefined/.exec(message) ?? []
  return from === 'undefined' ? field : from
}

function parameterHint(message: string, place: Place, { entry = '', providers }: Evidence): string | undefined {
  const parameters: string[] =
    /^(?:async\b)?[^(=]*\(([^)]*)|([\w$]+)\s*=>/
      .exec(entry)
      ?.slice(1)
      .join()
      .match(/[\w$]+/g) ?? []
  const name = undefinedName(message, place)
  const missing = name ?? /^([\w$]+) is not (?:a function|iterable)/.exec(message)?.[1] ?? ''
  if (parameters.includes(missing))
    return `The program's function is called with no arguments, so remove its parameters. ${globalsSentence(providers)}`
  return providers.some((each) => each.name === name)
    ? `A parameter or variable named ${name} hides the global of that name. Remove it.`
    : undefined
}

function referenceHint(name: string, { before, after }: Place, { providers }: Evidence): string | undefined {
  const line = before.slice(before.lastIndexOf('\n') + 1) + after.split('\n', 1)[0]
  if (ENTRY_GUARD.test(line)) return 'A program needs no test for being the main module. Call its function directly.'
  // V8 may place the error at the start of the statement.
  const use = [...after.matchAll(/[\w$]+/g)].find(([word]) => word === name)
  return unknownNameHint(name, use ? after.slice(use.index + name.length) : '', providers)
}

function misplacedToolHint({ name }: Fault, message: string, providers: ProviderSpec[]): string | undefined {
  const pattern = name === 'ToolNotFoundError' ? /^Tool (\S+) was not found/ : /^([\w$.]+) is not a function/
  const path = pattern.exec(message)?.[1] ?? ''
  const [root, ...members] = path.split('.')
  const isOurs =
    providers.some((each) => each.name === root) || (/^(?:globalThis|self)$/.test(root ?? '') && members[0])
  return isOurs ? toolHint(path, providers) : undefined
}

export function hintFor(failure: Fault, evidence: Evidence): string | undefined {
  const { code, name, line, column = 1 } = failure
  const { source, providers } = evidence
  const message = failure.message.slice(0, NEARBY)
  // Of a long text, only the start is read.
  const text = normalizeText(evidence.code.slice(0, MAX_ADVISED))
  const offset = line === undefined ? undefined : offsetAt(text, { line, column })
  const at = offset !== undefined && offset <= text.length ? offset : undefined
  const place: Place =
    at === undefined
      ? { before: '', after: '' }
      : { before: text.slice(Math.max(0, at - NEARBY), at), after: text.slice(at, at + NEARBY) }
  const inTemplate = (): string | undefined => (at === undefined ? undefined : templateHint(name, message, text, at))

  if (name === 'ModuleNotFoundError') {
    // One that a module asks for is not the program's to change.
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
  if (unknown) return inTemplate() ?? referenceHint(unknown, place, evidence)
  const direct =
    misplacedToolHint(failure, message, providers) ??
    (name === 'TypeError' ? (parameterHint(message, place, evidence) ?? inTemplate()) : undefined)
  return direct ?? (source && source.length <= MAX_ADVISED ? findMissingAwait(source, providers, line) : undefined)
}
