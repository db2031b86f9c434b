// Finds the servers in an MCP client's config file, and keeps what it gives each out of the messages about it.
import { existsSync, realpathSync } from 'node:fs'
import { homedir } from 'node:os'
import { basename, delimiter, dirname, isAbsolute, resolve } from 'node:path'
import { freeName, providerName } from './agent-catalog.ts'
import { readOffer, readSource, recordOf, type Scope, type Source } from './cli-mcp-entry.ts'
import { expandHome, readJson, readText, readToml } from './cli-mcp-files.ts'
import type { Fields } from './mcp-transport.ts'
import { isRecord } from './options-rules.ts'
import { isSecretName } from './outbound-headers.ts'

export interface Server extends Partial<ReturnType<typeof readOffer>>, ReturnType<typeof makeSecrets> {
  /** Its name in the config. */
  key: string
  /** The global that a program uses. */
  name: string
  source: Source | { kind: 'invalid'; reason: string }
  /** For a person to run. */
  loginCommand: string
  log: (line: string) => void
}

/** The configs that the gateways above this one serve, so that one which names itself does not start without end. */
const CHAIN = 'ISOLET_MCP_CONFIGS'
/** A client is given the command's whole path, which need not be on a terminal's PATH. */
const COMMAND = process.argv[1]?.endsWith('/isolet') ? process.argv[1] : 'isolet'
/** As Claude Code's `disabledMcpjsonServers`, or Gemini CLI's older `allowMCPServers`. */
const LISTS_SERVERS = /^(?:disab|exclu|allow|den[iy]|block).*servers$/i
const CLIENT_FOLDER = /^\.(?:vscode|cursor|roo|gemini|codex|opencode|zed)$/

/** What a sign-in link must hold in order to work. */
const PUBLIC_NAME = /(?:client|app|tenant|org|project)\W?_?id$|(?:email|domain|host|tenant|scopes?|user(?:name)?)$/i
const LINK = /https?:\/\/[^\s"'<>]+/g
/** Hiding a shorter value, such as `true` or `8080`, would only garble a message. */
const SHORTEST = { named: 4, other: 8, inPath: 20 }

function makeSecrets() {
  /** Each with whether a sign-in link may show it. */
  const values = new Map<string, boolean>()
  const note = (value: string, isPublic: boolean): unknown => values.set(value, isPublic && values.get(value) !== false)

  /** Notes a value, given the name of the variable, header or flag that it is for. */
  function add(name: string, value: string): void {
    const url = URL.parse(value)
    if (url?.host) {
      // The rest of an address is what a person needs to see, as in a link to sign in.
      add('password', url.password || url.username)
      for (const parameter of url.searchParams) add(...parameter)
      for (const segment of url.pathname.split('/')) if (segment.length >= SHORTEST.inPath) note(segment, false)
    } else if (!(isAbsolute(value) && existsSync(value))) {
      const shortest = isSecretName(name) ? SHORTEST.named : SHORTEST.other
      // A server may repeat the token without its `Bearer`, and a log is read a line at a time.
      const parts = [value, value.replace(/^\w+ /, ''), ...value.split(/\r?\n/)].map((part) => part.trim())
      for (const part of parts.filter(({ length }) => length >= shortest))
        for (const form of [part, encodeURIComponent(part.toWellFormed()), JSON.stringify(part).slice(1, -1)])
          note(form, PUBLIC_NAME.test(name))
    }
  }

  function hideOne(text: string, [value, isPublic]: [string, boolean]): string {
    if (!text.includes(value)) return text
    const links = [...text.matchAll(LINK)].filter(([link]) => /[?&]client_id=/.test(link))
    const isShown = (at: number): boolean =>
      links.some(({ 0: link, index }) => at >= index && at + value.length <= index + link.length) &&
      (isPublic || /[?&]client_id=$/.test(text.slice(Math.max(0, at - 11), at)))
    return text.replaceAll(value, (_, at: number) => (isShown(at) ? value : '[hidden]'))
  }

  /** Takes the secrets out of a message. */
  const hide = (text: string): string => [...values].sort(([a], [b]) => b.length - a.length).reduce(hideOne, text)

  return { addSecret: add, hide }
}

/** A project's `.vscode/mcp.json` speaks of that project. The home folder is no project, and must not be handed out. */
function placeOf(file: string): Pick<Scope, 'file' | 'workspace' | 'cwd'> {
  const folder = dirname(file)
  const isNested = CLIENT_FOLDER.test(basename(folder))
  const workspace = isNested ? dirname(folder) : folder
  if (workspace === homedir()) return { file, workspace: process.cwd(), cwd: undefined }
  return { file, workspace, cwd: isNested ? workspace : undefined }
}

/** A name that a program can use as it is stays so, whatever else is respelled to the same. */
function withNames(servers: Omit<Server, 'name'>[]): Server[] {
  const keys = servers.map(({ key }) => key)
  const taken = new Set(keys.filter((key) => providerName(key) === key))
  return servers.map((server, index) => {
    const stem = providerName(server.key)
    const name = stem === server.key && keys.indexOf(stem) === index ? stem : freeName(stem, (each) => taken.has(each))
    taken.add(name)
    return { ...server, name }
  })
}

const shellWord = (text: string): string => (/^[\w./:@-]+$/.test(text) ? text : `'${text.replaceAll("'", `'\\''`)}'`)

function isOff({ disabled, enabled }: Fields): boolean {
  for (const [field, value] of Object.entries({ disabled, enabled }))
    if (typeof (value ?? true) !== 'boolean') throw new Error(`Its ${field} must be true or false, without quotes.`)
  return disabled === true || enabled === false
}

/** How to read a client's file as one of the form that most clients share. */
interface Dialect {
  /** The file, with its servers under `mcpServers` and without the other fields that were read here. */
  config: Fields
  /** Gives an entry the common fields, or throws with what is wrong. */
  rewrite?: (entry: Fields) => Fields
  fill?: Scope['fill']
  /** Whether settings outside the entries let a tool through. */
  allows?: (server: string, tool: string) => boolean
}

/** The object at a path of fields, or an empty one. */
const at = (value: unknown, ...path: unknown[]): Fields =>
  path.reduce<Fields>((fields, key) => at(fields[String(key)]), (isRecord(value) ? value : {}) as Fields)

function renamed(entry: Fields, names: Record<string, string>): Fields {
  for (const [from, to] of Object.entries(names))
    if (from in entry && to in entry) throw new Error(`It has both ${from} and ${to}. Keep one.`)
  const nameOf = (field: string): string => (Object.hasOwn(names, field) && names[field]) || field
  return Object.fromEntries(Object.entries(entry).map(([field, value]) => [nameOf(field), value]))
}

function codex({ mcp_servers, ...rest }: Fields): Dialect {
  /** Codex leaves out a variable or a header whose source is not set. */
  const fromEnv = (pairs: unknown[][]): Fields =>
    Object.fromEntries(pairs.map(([key, name]) => [key, process.env[String(name)]]).filter(([, value]) => value))

  function rewrite(given: Fields): Fields {
    const names = { http_headers: 'headers', enabled_tools: 'includeTools', disabled_tools: 'excludeTools' }
    const { env_vars = [], env_http_headers: _, bearer_token_env_var: bearer, scopes, tools: __, ...own } = given
    const entry = renamed(own, names)
    if (!Array.isArray(env_vars)) throw new Error('Its env_vars must be a list of names.')
    const token = bearer && process.env[String(bearer)]
    if (bearer && !token)
      throw new Error(`Its bearer_token_env_var needs the environment variable ${bearer}, which is not set.`)
    const variables = env_vars.map((each) => at(each).name ?? each)
    entry.env = { ...fromEnv(variables.map((name) => [name, name])), ...recordOf(entry, 'env') }
    entry.headers = { ...recordOf(entry, 'headers'), ...fromEnv(Object.entries(recordOf(given, 'env_http_headers'))) }
    if (token) at(entry.headers).Authorization = `Bearer ${token}`
    if (scopes) entry.oauth = { scopes, ...at(entry.oauth) }
    // Settings for single tools that might withhold one stay, to be refused as unknown.
    for (const [tool, settings] of Object.entries(recordOf(given, 'tools')))
      for (const [field, value] of Object.entries(at(settings)))
        entry[['approval_mode', 'output_token_limit'].includes(field) ? field : `tools.${tool}.${field}`] = value
    return entry
  }

  return { config: { ...rest, mcpServers: mcp_servers }, rewrite, fill: (text) => text }
}

function opencode(config: Fields, file: string): Dialect {
  const { mcp, tools, permission, permissions, agent, agents, default_agent: agentName = 'build', ...rest } = config
  const scopes = [{ tools, permission, permissions }, at(agent, agentName), at(agents, agentName)]
  // A rule is a pattern for `server_tool`, and whether it withholds what it matches. The last match decides.
  const switches = scopes.flatMap(({ tools }) => Object.entries(at(tools)).map(([name, isOn]) => [name, isOn !== true]))
  const denials = scopes.flatMap(({ permission, permissions }) => {
    const byName = Object.entries(typeof permission === 'string' ? { '*': permission } : at(permission))
    const listed = [permissions ?? []].flat().map((rule) => at(rule))
    const forAll = listed.filter(({ resource = '*' }) => resource === '*').map(({ action, effect }) => [action, effect])
    return [...byName, ...forAll].map(([name, effect]) => [name, (at(effect)['*'] ?? effect) === 'deny'])
  })

  function allows(server: string, tool: string): boolean {
    const name = `${server}_${tool}`.replace(/[^\w-]/g, '_')
    const sourceOf = (glob: string): string => glob.replace(/[^\w-]/g, (char) => ({ '?': '.', '*': '.*' })[char] ?? '_')
    const matches = ([pattern]: unknown[]): boolean => new RegExp(`^${sourceOf(String(pattern))}$`).test(name)
    return [switches, denials].every((rules) => !rules.findLast(matches)?.[1])
  }

  const fill: Scope['fill'] = (text, variable) =>
    text.replace(/\{(env|file):([^}]+)\}/g, (_, kind, name) =>
      kind === 'env' ? variable(name) : readText(resolve(dirname(file), expandHome(name))).trim(),
    )

  function rewrite(given: Fields): Fields {
    const entry = renamed(given, { environment: 'env' })
    if (entry.type === 'remote') delete entry.type
    if (!Array.isArray(entry.command)) return entry
    return { ...entry, command: entry.command[0], args: entry.command.slice(1).concat(entry.args ?? []) }
  }

  // Version 2 has its servers under `mcp.servers`, and version 1 directly under `mcp`.
  const { servers, ...direct } = at(mcp)
  const older = Object.fromEntries(Object.entries(direct).filter(([, entry]) => isOpencodeEntry(entry)))
  const others = Object.fromEntries(Object.entries(direct).filter(([key]) => !(key in older)))
  return { config: { ...rest, mcp: others, mcpServers: { ...older, ...at(servers) } }, rewrite, fill, allows }
}

const isOpencodeEntry = (entry: unknown): boolean =>
  ['type', 'command', 'url', 'enabled'].some((key) => key in at(entry))

function zed({ context_servers, agent, ...rest }: Fields): Dialect {
  const profileName = at(agent).default_profile ?? 'write'
  const profile = at(agent, 'profiles', profileName)
  const permissions = at(agent, 'tool_permissions')

  function allows(server: string, tool: string): boolean {
    // Of Zed's own profiles, only `write` has every server on. A user's settings are laid over those.
    const isOn =
      at(profile, 'context_servers', server, 'tools')[tool] ??
      profile.enable_all_context_servers ??
      profileName === 'write'
    const permission = at(permissions, 'tools', `mcp:${server}:${tool}`).default ?? permissions.default
    return isOn === true && permission !== 'deny'
  }

  function rewrite({ source: _, ...entry }: Fields): Fields {
    if (!entry.command && !entry.url && !entry.openapi)
      throw new Error('It comes from a Zed extension, which only Zed can start. Give it a command or a url.')
    // Older versions have `command: { path, args, env }`.
    return isRecord(entry.command) ? { ...entry, ...renamed(at(entry.command), { path: 'command' }) } : entry
  }

  return { config: { ...rest, mcpServers: context_servers }, rewrite, fill: (text) => text, allows }
}

function dialectOf(config: Fields, file: string): Dialect {
  if (config.mcpServers || config.servers) return { config }
  if (config.mcp_servers) return codex(config)
  if (config.context_servers) return zed(config)
  // VS Code's settings have `mcp.servers` too.
  const isOnlyOpencode = (entry: unknown): boolean => Array.isArray(at(entry).command) || at(entry).type === 'remote'
  const isOpencode =
    /^opencode\.jsonc?$/.test(basename(file)) ||
    Object.values(at(config.mcp)).some(isOpencodeEntry) ||
    Object.values(at(config, 'mcp', 'servers')).some(isOnlyOpencode)
  return isOpencode ? opencode(config, file) : { config }
}

function entriesOf(config: Fields, path: string, log: (line: string) => void) {
  // VS Code's settings have the servers under `mcp`, where Gemini CLI's say which of them to use.
  const { mcpServers, servers, mcp, inputs: _, $schema: __, ...rest } = config
  const { servers: nested, allowed, excluded, inputs: ___, ...more } = at(mcp) as Record<string, string[]>
  const groups = [mcpServers, servers, nested].filter((group) => group !== undefined)
  if (groups.length === 0 || !groups.every(isRecord))
    throw new Error(
      `${path} needs an object "mcpServers" or "servers" with an entry for each server, or the like of Codex, opencode or Zed.`,
    )
  if (![allowed ?? [], excluded ?? []].every(Array.isArray))
    throw new Error(`In ${path}, mcp.allowed and mcp.excluded must be lists of names.`)
  const isListed = (value: unknown): boolean => Array.isArray(value) && value.length > 0
  const withholding = Object.keys(rest).find((field) => LISTS_SERVERS.test(field) && isListed(rest[field]))
  if (withholding)
    throw new Error(
      `In ${path}, ${withholding} is not read, and may be meant to withhold a server. Use "disabled": true in its entry.`,
    )
  const unused = [...Object.keys(rest), ...Object.keys(more).map((field) => `mcp.${field}`)]
  if (unused.length > 0) log(`These fields of ${path} have no effect: ${unused.join(', ')}.`)
  const isUsed = (name: string): boolean => (allowed?.includes(name) ?? true) && !excluded?.includes(name)
  return { entries: groups.flatMap(Object.entries), isUsed }
}

/** Throws for a file that cannot be used at all. A bad entry spoils only its own server. */
export function readConfig(given: string, log: (line: string) => void): Server[] {
  const path = expandHome(given)
  const read = /\.toml$/i.test(path) ? readToml : readJson
  const { config, rewrite, fill, allows } = dialectOf(at(read(path)), resolve(path))
  const { entries, isUsed } = entriesOf(config, path, log)
  const place = placeOf(resolve(path))
  const [own, above] = [realpathSync(path), process.env[CHAIN] ?? '']
  if (`${delimiter}${above}`.includes(`${delimiter}${own}${delimiter}`))
    throw new Error(`${path} starts a gateway for itself. Give the gateway a file of its own.`)

  const servers = entries.flatMap(([key, fields]): Omit<Server, 'name'> | [] => {
    const { hide, addSecret } = makeSecrets()
    const loginCommand = [COMMAND, 'login', place.file, key].map(shellWord).join(' ')
    const server = { key, hide, addSecret, loginCommand, log: (line: string) => log(`${key}: ${hide(line)}`) }
    try {
      if (!isRecord(fields)) throw new Error('Its entry must be an object.')
      if (!isUsed(key) || isOff(at(fields))) {
        server.log('Disabled.')
        return []
      }
      const entry = rewrite?.(at(fields)) ?? at(fields)
      const source = readSource(entry, { ...place, ...server, env: process.env, fill })
      if (source.kind === 'command') source.env[CHAIN] = `${above}${own}${delimiter}`
      return { ...server, source, ...readOffer(entry, (tool) => allows?.(key, tool) ?? true, server.log) }
    } catch (error) {
      return { ...server, source: { kind: 'invalid', reason: (error as Error).message } }
    }
  })
  if (servers.length === 0) throw new Error(`${path} has no server${entries.length > 0 ? ' that is enabled' : 's'}.`)
  return withNames(servers)
}
