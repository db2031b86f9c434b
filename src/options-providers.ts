// Checks the providers and copies them, so that a run's grant cannot change under it.
import { checkFields, isRecord, type Rules, rule } from './options-rules.ts'
import { invalid } from './shared-errors.ts'
import { providerNameProblem, toolAlias } from './shared-names.ts'
import { UNGUARDED } from './shared-private.ts'
import type { ProviderSpec } from './shared-protocol.ts'
import type { Provider, Tool, ToolAnnotations, ToolDefinition } from './types-core.ts'

export interface GrantedTool {
  name: string
  run: (args: unknown[]) => unknown
  inputSchema?: unknown
  /** Absent for a tool that never does. */
  needsApproval?: ((args: unknown[]) => unknown) | undefined
  annotations?: ToolAnnotations | undefined
  unguarded?: boolean
}

/** `tools` has each by name and by alias. It is absent where `dispatch` serves the provider. */
type GrantedProvider = { spec: ProviderSpec; tools: Map<string, GrantedTool> | undefined }

const PROVIDER_RULES: Rules = {
  name: rule.text,
  description: rule.text,
  tools: [isRecord, 'an object of tools'],
  positionalArgs: rule.flag,
  prelude: rule.text,
  proxySource: rule.text,
}

type Tools = NonNullable<Provider['tools']>

/** A tool, with the fields of its definition as they were read. A bare function has none. */
type ToolCopy = Partial<ToolDefinition> & { name: string; tool: Tool }

const isImmutable = (object: object): boolean =>
  Object.isFrozen(object) &&
  [Object.prototype, null].includes(Object.getPrototypeOf(object)) &&
  Object.values(Object.getOwnPropertyDescriptors(object)).every(({ get }) => !get)

/**
 * Caches what `build` makes of a `tools` object, until a tool or one of its `fields` changes. Most runs are granted the
 * same objects as the last, and comparing is far quicker than building. Tools that cannot change are not compared.
 */
export function cacheByTools<Value>(
  fields: (keyof ToolDefinition)[],
  build: (copies: ToolCopy[], tools: Tools, provider: string) => Value,
): (tools: Tools, provider: string) => Value {
  const cache = new WeakMap<Tools, { copies: ToolCopy[]; value: Value; immutable: boolean }>()

  function copyOf([name, tool]: [string, Tool]): ToolCopy {
    const copy: Record<string, unknown> = { name, tool }
    for (const field of fields) copy[field] = typeof tool === 'function' ? undefined : tool?.[field]
    return copy as ToolCopy
  }

  function isUnchanged(copies: ToolCopy[], tools: Tools): boolean {
    const names = Object.keys(tools)
    const isSame = (copy: ToolCopy, at: number): boolean => {
      const { name, tool } = copy
      if (name !== names[at] || tool !== tools[name]) return false
      return typeof tool === 'function' || fields.every((field) => tool?.[field] === copy[field])
    }
    return names.length === copies.length && copies.every(isSame)
  }

  return (tools, provider) => {
    const known = cache.get(tools)
    if (known && (known.immutable || isUnchanged(known.copies, tools))) return known.value
    const copies = Object.entries(tools).map(copyOf)
    const value = build(copies, tools, provider)
    const immutable =
      isImmutable(tools) && copies.every(({ tool }) => typeof tool === 'function' || (tool && isImmutable(tool)))
    cache.set(tools, { copies, value, immutable })
    return value
  }
}

function grantTool(provider: string, copy: ToolCopy, tools: Tools): GrantedTool {
  const { name, tool, execute, inputSchema, needsApproval: needs, annotations } = copy
  if (typeof tool === 'function') return { name, run: (args) => Reflect.apply(tool, tools, args) }
  if (typeof execute !== 'function')
    throw invalid(`The tool ${provider}.${name} must be a function, or an object with an execute function.`)
  if (needs && needs !== true && typeof needs !== 'function')
    throw invalid(`The needsApproval of the tool ${provider}.${name} must be true, false or a function.`)
  const ask = (args: unknown[]): unknown => (typeof needs === 'function' ? Reflect.apply(needs, tool, args) : true)
  const needsApproval = needs ? ask : undefined
  const unguarded = Reflect.get(tool, UNGUARDED) === true
  return { name, run: (args) => Reflect.apply(execute, tool, args), inputSchema, needsApproval, annotations, unguarded }
}

const GRANTED_FIELDS: (keyof ToolDefinition)[] = ['execute', 'inputSchema', 'needsApproval', 'annotations']

const grantTools = cacheByTools(GRANTED_FIELDS, (copies, given, provider) => {
  const tools = new Map<string, GrantedTool>()
  const listed = copies.map((copy): [string, string] => {
    const { name } = copy
    const alias = toolAlias(name)
    const rival = tools.get(alias)
    if (rival)
      throw invalid(`The tools "${rival.name}" and "${name}" of ${provider} would both be called ${alias}. Rename one.`)
    const tool = grantTool(provider, copy, given)
    tools.set(name, tool).set(alias, tool)
    return [name, alias]
  })
  return { tools, listed }
})

/** Throws a fault that names the provider at fault. */
export function grantProviders(providers: readonly Provider[]): Map<string, GrantedProvider> {
  const granted = new Map<string, GrantedProvider>()
  for (const provider of providers) {
    if (!isRecord(provider) || typeof provider.name !== 'string')
      throw invalid('Each provider must be an object with a name.')
    checkFields(provider, PROVIDER_RULES, 'provider field')
    const { name, tools: given, positionalArgs = true, prelude, proxySource } = provider
    const problem = providerNameProblem(name)
    if (problem) throw invalid(`The provider name "${name}" ${problem}. Choose another.`)
    const made = given && grantTools(given, name)
    if (granted.has(name)) throw invalid(`Two providers are named "${name}". Each name must be unique.`)
    const spec = { name, positionalArgs, prelude, proxySource, ...(made && { tools: made.listed }) }
    granted.set(name, { spec, tools: made?.tools })
  }
  return granted
}
