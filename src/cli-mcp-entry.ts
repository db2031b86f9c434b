// Reads one server's entry in a config: checks its fields, fills in its variables, and says how to reach the server.
import { homedir } from 'node:os'
import { basename, dirname, resolve, sep } from 'node:path'
import { parseEnv } from 'node:util'
import { providerName } from './agent-catalog.ts'
import { expandHome, readText } from './cli-mcp-files.ts'
import { SENDABLE, TOKEN } from './http-wire.ts'
import type { Fields } from './mcp-transport.ts'
import { isRecord } from './options-rules.ts'
import { isSecretName } from './outbound-headers.ts'

export type Source = ReturnType<typeof readSource>
export type Launch = Extract<Source, { kind: 'command' }>
export type Remote = Extract<Source, { kind: 'url' }>
export type OAuthSettings = NonNullable<ReturnType<typeof readOAuth>>

/** What an entry is read in. */
export interface Scope {
  file: string
  workspace: string
  /** Where a server runs unless its entry says. */
  cwd: string | undefined
  env: Record<string, string | undefined>
  /** Fills in a text's variables, for a client that gives `$` no meaning. */
  fill?: ((text: string, variable: (name: string) => string) => string) | undefined
  /** Hears each value that may be a secret, with the name of its variable, header or flag. */
  addSecret: (name: string, value: string) => void
  log: (line: string) => void
}

const URL_FIELDS = ['url', 'httpUrl', 'serverUrl']
const TYPE_FIELDS = ['type', 'transport', 'transportType']
const INCLUDING = ['includeTools', 'tools']
const EXCLUDING = ['excludeTools', 'disabledTools']

const COMMON = ['description', 'disabled', 'enabled', 'envFile', ...INCLUDING, ...EXCLUDING]
const USED = {
  command: [...COMMON, ...TYPE_FIELDS, 'command', 'args', 'env', 'cwd'],
  url: [...COMMON, ...TYPE_FIELDS, ...URL_FIELDS, 'headers', 'oauth', 'auth'],
  openapi: [...COMMON, 'openapi', 'baseUrl', 'headers'],
}

/** Why other clients' own settings do nothing here. */
const IGNORED = Object.entries({
  'your client sees only execute, and --confirm decides which calls are asked about':
    /^(?:alwaysAllow|autoApprove|trust|(?:default_tools_)?approval_mode)$/,
  'a call lasts as long as its program': /^(?:timeout|tool_timeout_sec)$/,
  'a program gets the whole answer': /^output_token_limit$/,
  'a program decides which calls it makes together': /^supports_parallel_tool_calls$/,
})

/** Serving the entry without such a field might serve what its author meant to withhold. */
const MAY_WITHHOLD = /tool|disab|enab|exclu|inclu|allow|deny|block|sandbox|active/i

/** The one of these fields that an entry has, if any. */
function oneOf(entry: Fields, fields: string[]): string | undefined {
  const given = fields.filter((field) => entry[field])
  if (given.length > 1) throw new Error(`It has both ${given.join(' and ')}. Keep one.`)
  return given[0]
}

function warnOfUnusedFields(entry: Fields, kind: keyof typeof USED, log: Scope['log']): void {
  for (const field of Object.keys(entry).filter((each) => !USED[kind].includes(each))) {
    const name = JSON.stringify(field)
    const isForOthers = Object.values(USED).flat().includes(field)
    const why = isForOthers ? `the entry has "${kind}"` : IGNORED.find(([, fields]) => fields.test(field))?.[0]
    if (!why && MAY_WITHHOLD.test(field))
      throw new Error(
        `The field ${name} is unknown, and may be meant to withhold something. Use disabled, includeTools or excludeTools.`,
      )
    if (!why) log(`The field ${name} is unknown, and has no effect.`)
    else if (!/^(?:null|\[\]|\{\}|"")$/.test(JSON.stringify(entry[field])))
      log(`The field ${name} has no effect: ${why}.`)
  }
}

const REFERENCE = /\$\{([^}]*)(\}?)|\$([A-Za-z_]\w*)/g
const VARIABLE = /^(?:env[:.])?([A-Za-z_][\w()]*)(?::-(.*))?$/s

function lookUp(inner: string, field: string, { workspace, env, addSecret }: Scope): string {
  const known: Record<string, string> = {
    workspaceFolder: workspace,
    workspaceRoot: workspace,
    workspaceFolderBasename: basename(workspace),
    userHome: homedir(),
    pathSeparator: sep,
    '/': sep,
    $: '$',
  }
  if (Object.hasOwn(known, inner)) return known[inner] as string
  const [, name, fallback] = VARIABLE.exec(inner) ?? []
  if (name === undefined || fallback?.includes('${')) {
    const why = inner.startsWith('input:') ? 'which only an editor can ask for' : 'which is not understood here'
    const shown = /^\w+:[\w.:/~-]+$/.test(inner) ? inner : '…'
    throw new Error(`Its ${field} has \${${shown}}, ${why}. Put the value in a variable, and write \${NAME}.`)
  }
  const found = Object.hasOwn(env, name) ? env[name] : undefined
  const value = found || (fallback ?? found)
  if (value === undefined) throw new Error(`Its ${field} needs the environment variable ${name}, which is not set.`)
  addSecret(name, value)
  return value
}

/** Throws for a reference that would otherwise be sent as it is written. */
function expand(text: string, field: string, scope: Scope): string {
  if (scope.fill) {
    if (/\$\{\w+\}/.test(text))
      scope.log(`Its ${field} has a \${…}, which is sent as it is, as this file's own client would send it.`)
    return scope.fill(text, (name) => lookUp(name, field, scope))
  }
  return text.replace(REFERENCE, (whole, inner: string, end: string, bare: string | undefined, at: number) => {
    if (bare === undefined) {
      if (end) return lookUp(inner, field, scope)
      throw new Error(`Its ${field} has a \${ that is not closed. Write \${$} for a dollar sign.`)
    }
    // Neither `pa$sword` nor `?$filter=` is likely to be meant as a variable.
    const isName = bare === bare.toUpperCase() || Object.hasOwn(scope.env, bare) || /^$|[\s=]/.test(text[at - 1] ?? '')
    if (isName)
      throw new Error(
        `Its ${field} has a bare $${bare}. Write \${${bare}} for the variable, or \${$} for a dollar sign.`,
      )
    // The word is not shown, since it may be part of a password.
    scope.log(
      `Its ${field} has a $ before a word, which is sent as it is. Write \${name} for a variable, or \${$} for a dollar sign.`,
    )
    return whole
  })
}

function textOf(value: unknown, field: string): string {
  if (typeof value === 'object') throw new Error(`Its ${field} must be a string.`)
  return String(value)
}

function listOf(entry: Fields, field: string): string[] {
  const list = entry[field] ?? []
  if (!Array.isArray(list)) throw new Error(`Its ${field} must be a list of strings.`)
  return list.map((each, index) => textOf(each, `${field}[${index}]`))
}

export function recordOf(entry: Fields, field: string, shape = 'a table'): Fields {
  if (!isRecord(entry[field] ?? {})) throw new Error(`Its ${field} must be ${shape}.`)
  return { ...(entry[field] as Fields) }
}

function filled(value: unknown, field: string, scope: Scope): string {
  const text = textOf(value, field)
  const expanded = expand(text, field, scope)
  return text.startsWith('~') && !/^(?:headers|oauth)\./.test(field) ? expandHome(expanded) : expanded
}

/** Variables or headers. A `null` takes one out of `base`. */
function stringsOf(entry: Fields, field: string, scope: Scope, base = {}): Record<string, string> {
  const strings = new Map<string, string>(Object.entries(base))
  for (const [name, value] of Object.entries(recordOf(entry, field, 'an object of strings')))
    if (value === null) strings.delete(name)
    else strings.set(name, filled(value, `${field}.${name}`, scope))
  for (const [name, value] of strings) scope.addSecret(name, value)
  return Object.fromEntries(strings)
}

function transportOf<Transport extends string>(entry: Fields, ...allowed: Transport[]): Transport | undefined {
  const field = TYPE_FIELDS.find((each) => entry[each])
  if (!field) return undefined
  const type = textOf(entry[field], field)
  const spelling = type.toLowerCase().replace(/[-_ ]/g, '')
  const transport = ({ local: 'stdio', streamablehttp: 'http' }[spelling] ?? spelling) as Transport
  if (allowed.includes(transport)) return transport
  throw new Error(`Its ${field} is ${JSON.stringify(type)}, but this entry can only be ${allowed.join(' or ')}.`)
}

/** Clients spell these fields differently: `clientId`, `client_id`, or in Cursor's `auth`, `CLIENT_ID`. */
function readOAuth(entry: Fields, scope: Scope) {
  const given = entry.oauth ?? (isRecord(entry.auth) ? entry.auth : true)
  if (typeof given !== 'boolean' && !isRecord(given)) throw new Error('Its oauth must be an object, or false.')
  const fields: Record<string, string | undefined> = {}
  for (const [field, value] of Object.entries(given)) {
    const name = field.toLowerCase().replace(/_|s$/g, '')
    const words = [value ?? []].flat()
    if (['enabled', 'clientid', 'clientsecret', 'scope', 'redirecturi', 'callbackport'].includes(name))
      fields[name] = words.map((each) => filled(each, `oauth.${field}`, scope)).join(' ') || fields[name]
    else scope.log(`The field "oauth.${field}" is unknown, and has no effect.`)
  }
  if (given === false || fields.enabled === 'false') return undefined
  const { callbackport: port, clientid: clientId, clientsecret: clientSecret } = fields
  const redirectUrl = URL.parse(fields.redirecturi ?? `http://${port ? `localhost:${port}` : '127.0.0.1:0'}/callback`)
  if (!redirectUrl || !/^http:\/\/(?:localhost|127\.0\.0\.1|\[::1\])[:/]/.test(redirectUrl.href))
    throw new Error(
      'Its oauth needs a redirectUri such as http://localhost:8976/callback, or a callbackPort that is a port.',
    )
  if (clientSecret) scope.addSecret('clientSecret', clientSecret)
  return { clientId, clientSecret, scope: fields.scope, redirectUrl }
}

/** How to reach the server. Throws with what is wrong. */
export function readSource(entry: Fields, scope: Scope) {
  const main = oneOf(entry, ['command', ...URL_FIELDS, 'openapi'])
  const fields = Object.keys(entry).join(', ') || 'no fields'
  if (!main) throw new Error(`It needs a command, a url or an openapi file, but has ${fields}.`)
  const kind = main === 'command' || main === 'openapi' ? main : 'url'
  warnOfUnusedFields(entry, kind, scope.log)
  const text = (field: string): string => filled(entry[field], field, scope)
  const fromFile = entry.envFile ? parseEnv(readText(resolve(scope.workspace, text('envFile')))) : {}
  for (const [name, value] of Object.entries(fromFile))
    if (value?.includes('${'))
      scope.log(`In its envFile, ${name} has a \${…}, which is not filled in there. Write that in env.`)
  scope.env = { ...scope.env, ...fromFile }

  function address(field: string): URL {
    const url = URL.parse(text(field))
    if (!url || !/^https?:$/.test(url.protocol)) throw new Error(`Its ${field} must start with http:// or https://.`)
    if (url.username || url.password) throw new Error(`Its ${field} has a user or password. Put those in headers.`)
    scope.addSecret(field, url.href)
    return url
  }

  if (kind === 'command') {
    transportOf(entry, 'stdio')
    const args = listOf(entry, 'args').map((each, index) => filled(each, `args[${index}]`, scope))
    for (const [index, arg] of args.entries()) {
      // As in `--token=x`, `Authorization: Bearer x` and `--token x`.
      const [, name = args[index - 1] ?? '', value = arg] = /^([\w-]+)[=:](?!\/\/)(.*)/s.exec(arg) ?? []
      if ((isSecretName(name) && /^[\w-]+$/.test(name)) || URL.parse(value)?.host) scope.addSecret(name, value)
    }
    const cwd = entry.cwd ? resolve(scope.workspace, text('cwd')) : scope.cwd
    return { kind, command: text('command').trim(), args, env: stringsOf(entry, 'env', scope, fromFile), cwd } as const
  }
  const headers = stringsOf(entry, 'headers', scope)
  for (const [name, value] of Object.entries(headers))
    if (!TOKEN.test(name) || !SENDABLE.test(value.trim()))
      throw new Error(`Its header ${JSON.stringify(name)} has a character that HTTP does not allow.`)
  if (kind === 'openapi') {
    const file = text('openapi')
    if (URL.parse(file)?.host) throw new Error('Its openapi must be a file. Download the document first.')
    const baseUrl = entry.baseUrl ? address('baseUrl').href : undefined
    return { kind, file: resolve(dirname(scope.file), file), baseUrl, headers } as const
  }
  // Without a `transport`, Streamable HTTP is tried first. Without `oauth`, the gateway does not sign in.
  const transport = transportOf(entry, 'http', 'sse') ?? (main === 'httpUrl' ? 'http' : undefined)
  const [url, settings] = [address(main), readOAuth(entry, scope)]
  const oauth = new Headers(headers).has('authorization') ? undefined : settings
  return { kind, url, headers, transport, oauth } as const
}

/** What the model is shown of the server. Throws with what is wrong. */
export function readOffer(entry: Fields, allows: (tool: string) => boolean, log: Scope['log']) {
  const listed = (fields: string[]): string[] => fields.flatMap((field) => listOf(entry, field))
  const [include, exclude, isLimited] = [listed(INCLUDING), listed(EXCLUDING), oneOf(entry, INCLUDING)]

  /** Which of a server's tools are served. */
  function select(names: string[]): string[] {
    /** The tools that a name in a list stands for: the server's own spelling, else a program's. `*` stands for any text. */
    function matches(pattern: string): string[] {
      if (names.includes(pattern)) return [pattern]
      const whole = new RegExp(`^${pattern.split('*').map(RegExp.escape).join('.*')}$`, 's')
      const meant = names.filter((name) => whole.test(name) || whole.test(providerName(name)))
      if (meant.length === 0) log(`Its entry names the tool ${JSON.stringify(pattern)}, which it does not have.`)
      return meant
    }
    const served = new Set(isLimited ? include.flatMap(matches) : names).difference(new Set(exclude.flatMap(matches)))
    const withheld = names.filter((name) => !allows(name))
    if (withheld.length > 0) log(`The config's profile or permissions withhold ${withheld.join(', ')}.`)
    return names.filter((name) => served.has(name) && allows(name))
  }

  return { select, description: entry.description ? textOf(entry.description, 'description') : undefined }
}
