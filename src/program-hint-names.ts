// Hints for a name that is not there: a tool in the wrong place, or a part of Node.
import { isBare, type ProviderSpec } from './shared-request.ts'

const PROVIDERS_SHOWN = 20
const ABSENT_MODULES =
  /^(?:node:.*|(?:child_process|cluster|dgram|dns|fs|http|http2|https|module|net|os|process|readline|stream|tls|tty|v8|vm|worker_threads|zlib)(?:\/.*)?)$/
const ABSENT_GLOBALS =
  /^(?:process|__dirname|__filename|fs|os|child_process|(?:read|write)File(?:Sync)?|(?:exec|spawn)Sync|Deno|Bun|window|document|localStorage|XMLHttpRequest|WebSocket)$/
/** What other sandboxes and prompts call the object that holds the tools. */
const DIALECTS = /^(?:codemode|tools?|functions|api|mcp|sdk|client|providers?|servers?|env|ctx|context)$/

const fold = (name: string): string => name.toLowerCase().replace(/[^\p{L}\p{N}]/gu, '')
const partsOf = (path: string): string[] => path.split(/[./:]|__/)

export function globalsSentence(providers: ProviderSpec[]): string {
  const all = providers.flatMap((each) => (isBare(each) ? [] : each.name))
  const names = all.slice(0, PROVIDERS_SHOWN)
  if (names.length === 0) return providers.length > 0 ? 'The tools are global functions.' : 'No tools were granted.'
  const more = all.length > names.length ? ' and more' : ''
  return `The tools are methods of the global${names.length > 1 ? 's' : ''} ${names.join(', ')}${more}.`
}

const absent = (name: string, providers: ProviderSpec[]): string =>
  `This sandbox has no ${name}. Files, processes and the environment can be reached only through tools. ${globalsSentence(providers)}`

/** How to call the tool that `path` may have meant, whatever stands before its name. */
export function toolHint(path: string, providers: ProviderSpec[]): string | undefined {
  const parts = partsOf(path.replace(/^external_/, '')).slice(-4)
  for (const wanted of parts.map((_, index) => fold(parts.slice(index).join('')))) {
    const calls = providers.flatMap((each) =>
      (each.tools ?? []).flatMap(([, alias]) => {
        const matches = [alias, each.name + alias, alias.replace(/^external_/, '')].some(
          (name) => fold(name) === wanted,
        )
        return matches ? (isBare(each) ? alias : `${each.name}.${alias}`) : []
      }),
    )
    const others = calls.filter((call) => call !== path).slice(0, 3)
    const how = others[0]?.includes('.') ? 'is called on its provider, which is a global' : 'is a global function'
    if (wanted && others.length > 0) return `A tool ${how}: await ${others.join('(...) or ')}(...).`
  }
  return undefined
}

/** `after` is the text that follows the name where it was used. */
export function unknownNameHint(name: string, after: string, providers: ProviderSpec[]): string | undefined {
  const [, members, called] = /^((?:\??\.[\w$]+){0,4})\s?([(<])?/.exec(after) as string[]
  const path = name + members?.replaceAll('?', '')
  const tool = called && toolHint(path, providers)
  if (tool) return tool
  if (ABSENT_GLOBALS.test(name)) return absent(name, providers)
  if (name === 'module' || name === 'exports') return 'A program exports nothing. Return its result instead.'
  const isNear = providers.some((each) => fold(each.name).replace(/s$/, '') === fold(name).replace(/s$/, ''))
  // A dispatch's tools have no list to look in.
  return isNear || (members && called && DIALECTS.test(name)) ? globalsSentence(providers) : undefined
}

/** `statement` is the text around the import. */
export function missingModuleHint(specifier: string, statement: string, providers: ProviderSpec[]): string | undefined {
  const parts = partsOf(specifier.replace(/\.[cm]?[jt]s$/, '').replace('@', ''))
  const isProvider = (word: string): boolean => providers.some(({ name }) => name === word)
  if (/^(?:node:)?timers$/.test(specifier)) return "The timers are globals. For promises, import 'timers/promises'."
  if (ABSENT_MODULES.test(specifier)) return absent(`${specifier.slice(0, 80)} module`, providers)
  const imported = statement.split(/\bfrom\b|\brequire\b|\bimport\(/)[0]?.match(/[\w$]+/g) ?? []
  const namesTools = parts.some((part) => isProvider(part) || /^(?:codemode|tools|servers)$/.test(part))
  if (providers.length === 0 || !(namesTools || imported.some(isProvider))) return undefined
  const tool = imported
    .slice(1, 4)
    .map((word) => toolHint(word, providers))
    .find(Boolean)
  return `Tools are not imported. ${tool ?? globalsSentence(providers)}`
}
