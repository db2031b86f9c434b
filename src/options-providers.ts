// Checks the providers and copies them, so that a run's grant cannot change under it.

import { UNGUARDED } from './options-private.ts'
import { checkFields, isRecord, type Rules, rule } from './options-rules.ts'
import { invalid } from './shared-errors.ts'
import { providerNameProblem, toolAlias } from './shared-identifier.ts'
import type { ProviderSpec } from './shared-request.ts'
import type { Provider, ToolAnnotations, ToolDefinition } from './types.ts'

export interface GrantedTool {
  name: string
  run: (args: unknown[]) => unknown
  inputSchema?: unknown
  /** Absent for a tool that never does. */
  needsApproval?: ((args: unknown[]) => unknown) | undefined
  annotations?: ToolAnnotations | undefined
  unguarded?: boolean
}

export interface GrantedProvider {
  spec: ProviderSpec
  /** By name and by alias. Absent where `dispatch` serves the provider. */
  tools: Map<string, GrantedTool> | undefined
}

const PROVIDER_RULES: Rules = {
  name: rule.text,
  description: rule.text,
  tools: [isRecord, 'an object of tools'],
  positionalArgs: rule.flag,
  prelude: rule.text,
  proxySource: rule.text,
}

function grantTool(provider: string, name: string, tools: object): GrantedTool {
  const tool = (tools as Record<string, unknown>)[name]
  if (typeof tool === 'function') return { name, run: (args) => Reflect.apply(tool, tools, args) }
  const { execute, inputSchema, needsApproval: needs, annotations } = (tool ?? {}) as Partial<ToolDefinition>
  if (typeof execute !== 'function')
    throw invalid(`The tool ${provider}.${name} must be a function, or an object with an execute function.`)
  if (needs && needs !== true && typeof needs !== 'function')
    throw invalid(`The needsApproval of the tool ${provider}.${name} must be true, false or a function.`)
  const ask = (args: unknown[]): unknown => (typeof needs === 'function' ? Reflect.apply(needs, tool, args) : true)
  const needsApproval = needs ? ask : undefined
  const unguarded = Reflect.get(tool as object, UNGUARDED) === true
  return { name, run: (args) => Reflect.apply(execute, tool, args), inputSchema, needsApproval, annotations, unguarded }
}

function grantProvider(provider: Provider): GrantedProvider {
  if (!isRecord(provider) || typeof provider.name !== 'string')
    throw invalid('Each provider must be an object with a name.')
  checkFields(provider, PROVIDER_RULES, 'provider field')
  const { name, tools: given, positionalArgs = true, prelude, proxySource } = provider
  const problem = providerNameProblem(name)
  if (problem) throw invalid(`The provider name "${name}" ${problem}. Choose another.`)
  const spec: ProviderSpec = { name, positionalArgs, prelude, proxySource }
  if (!given) return { spec, tools: undefined }

  const tools = new Map<string, GrantedTool>()
  spec.tools = Object.keys(given).map((toolName) => {
    const alias = toolAlias(toolName)
    const rival = tools.get(alias)
    if (rival)
      throw invalid(`The tools "${rival.name}" and "${toolName}" of ${name} would both be called ${alias}. Rename one.`)
    const tool = grantTool(name, toolName, given)
    tools.set(toolName, tool).set(alias, tool)
    return [toolName, alias]
  })
  return { spec, tools }
}

/** Throws a fault that names the provider at fault. */
export function grantProviders(providers: readonly Provider[]): Map<string, GrantedProvider> {
  const granted = new Map<string, GrantedProvider>()
  for (const provider of providers) {
    const grant = grantProvider(provider)
    if (granted.has(grant.spec.name))
      throw invalid(`Two providers are named "${grant.spec.name}". Each name must be unique.`)
    granted.set(grant.spec.name, grant)
  }
  return granted
}
