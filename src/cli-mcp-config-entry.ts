// From one entry of a config to what it takes to reach that server.
import { dirname, resolve } from 'node:path'
import { parseEnv } from 'node:util'
import { checkFields, EXCLUDING, INCLUDING, kindOf, TYPE_FIELDS, URL_FIELDS } from './cli-mcp-config-fields.ts'
import { type Fields, isFields, readText } from './cli-mcp-config-file.ts'
import { SECRET_NAME, type Secrets } from './cli-mcp-config-secrets.ts'
import { expand, type Scope } from './cli-mcp-config-variables.ts'

type Strings = Record<string, string>

export type Launch = { kind: 'command'; command: string; args: string[]; env: Strings; cwd: string | undefined }
/** Without a `transport`, Streamable HTTP is tried first. */
export type Remote = { kind: 'url'; url: URL; headers: Strings; transport: 'http' | 'sse' | undefined }
export type Api = { kind: 'openapi'; file: string; baseUrl: string | undefined; headers: Strings }

export interface Entry {
  source: Launch | Remote | Api
  description: string | undefined
  include: string[] | undefined
  exclude: string[]
}

export interface Place {
  file: string
  workspace: string
  /** Where a server runs unless its entry says. */
  cwd: string | undefined
}

const TRANSPORTS = new Map(
  Object.entries({ stdio: 'stdio', local: 'stdio', http: 'http', streamablehttp: 'http', sse: 'sse' } as const),
)

function textOf(value: unknown, field: string): string {
  if (typeof value === 'object') throw new Error(`Its ${field} must be a string.`)
  return String(value)
}

function listOf(entry: Fields, field: string): string[] | undefined {
  const list = entry[field] ?? undefined
  if (list !== undefined && !Array.isArray(list)) throw new Error(`Its ${field} must be a list of strings.`)
  return list?.map((each, index) => textOf(each, `${field}[${index}]`))
}

function transportOf(entry: Fields, allowed: string[]): string | undefined {
  const field = TYPE_FIELDS.find((each) => entry[each])
  if (!field) return undefined
  const type = textOf(entry[field], field)
  const transport = TRANSPORTS.get(type.toLowerCase().replace(/[-_ ]/g, ''))
  if (transport && allowed.includes(transport)) return transport
  throw new Error(`Its ${field} is ${JSON.stringify(type)}, but this entry can only be ${allowed.join(' or ')}.`)
}

/** Throws with what is wrong. */
export function readEntry(entry: Fields, place: Place, secrets: Secrets, warn: (message: string) => void): Entry {
  const kind = kindOf(entry)
  checkFields(entry, kind, warn)
  const scope: Scope = { workspace: place.workspace, env: process.env, onValue: secrets.add, warn }
  const filled = (field: string, value = entry[field]): string => expand(textOf(value, field), field, scope)
  const pathIn = (field: string, folder: string): string => resolve(folder, filled(field))
  const fromFile = (entry.envFile ? parseEnv(readText(pathIn('envFile', place.workspace))) : {}) as Strings
  for (const [name, value] of Object.entries(fromFile))
    if (value.includes('${'))
      warn(`In its envFile, ${name} has a \${…}, which is not filled in there. Write that in env.`)
  scope.env = { ...process.env, ...fromFile }

  function record(field: string, base: Strings = {}): Strings {
    const given = entry[field] ?? {}
    if (!isFields(given)) throw new Error(`Its ${field} must be an object of strings.`)
    const pairs = Object.entries({ ...base, ...given }).flatMap(([name, value]): [string, string][] =>
      value === null ? [] : [[name, Object.hasOwn(given, name) ? filled(`${field}.${name}`, value) : String(value)]],
    )
    for (const [name, value] of pairs) secrets.add(name, value)
    return Object.fromEntries(pairs)
  }

  function headers(): Strings {
    const all = record('headers')
    for (const [name, value] of Object.entries(all))
      if (!/^[\w!#$%&'*+.^`|~-]+$/.test(name) || /[^\t\x20-\x7e\x80-\xff]/.test(value.trim()))
        throw new Error(`Its header ${JSON.stringify(name)} has a character that HTTP does not allow.`)
    return all
  }

  function address(field: string): URL {
    const url = URL.parse(filled(field))
    if (!url || !/^https?:$/.test(url.protocol)) throw new Error(`Its ${field} must start with http:// or https://.`)
    if (url.username || url.password) throw new Error(`Its ${field} has a user or password. Put those in headers.`)
    secrets.add(field, url.href)
    return url
  }

  function launch(): Launch {
    transportOf(entry, ['stdio'])
    const args = (listOf(entry, 'args') ?? []).map((each, index) => filled(`args[${index}]`, each))
    for (const [index, arg] of args.entries()) {
      // As in `--token=x`, `Authorization: Bearer x` and `--token x`.
      const [, name = args[index - 1] ?? '', value = arg] = /^([\w-]+)[=:](?!\/\/)(.*)/s.exec(arg) ?? []
      if ((SECRET_NAME.test(name) && /^[\w-]+$/.test(name)) || URL.parse(value)?.host) secrets.add(name, value)
    }
    const cwd = entry.cwd ? pathIn('cwd', place.workspace) : place.cwd
    return { kind: 'command', command: filled('command').trim(), args, env: record('env', fromFile), cwd }
  }

  function remote(): Remote {
    const field = URL_FIELDS.find((each) => entry[each]) as string
    const transport = transportOf(entry, ['http', 'sse']) ?? (field === 'httpUrl' ? 'http' : undefined)
    return { kind: 'url', url: address(field), headers: headers(), transport: transport as Remote['transport'] }
  }

  function api(): Api {
    if (URL.parse(filled('openapi'))?.host) throw new Error('Its openapi must be a file. Download the document first.')
    const baseUrl = entry.baseUrl ? address('baseUrl').href : undefined
    return { kind: 'openapi', file: pathIn('openapi', dirname(place.file)), baseUrl, headers: headers() }
  }

  const [include, rival] = INCLUDING.map((field) => listOf(entry, field)).filter(Boolean)
  if (rival) throw new Error(`It has both ${INCLUDING.join(' and ')}. Keep one.`)
  return {
    source: { command: launch, url: remote, openapi: api }[kind](),
    description: entry.description ? textOf(entry.description, 'description') : undefined,
    include,
    exclude: EXCLUDING.flatMap((field) => listOf(entry, field) ?? []),
  }
}
