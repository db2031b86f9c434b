// A provider's tools as a model sees them: names that a program can spell, and a list that is cached until they change.
import { cacheByTools } from './options-providers.ts'
import { providerNameProblem, toolAlias } from './shared-names.ts'
import type { Provider, ToolDefinition } from './types.ts'

export type Providers = readonly Provider[]
export type CatalogTool = ReturnType<typeof listTools>[number]

const NO_TOOLS = Object.freeze({})

/** `wanted` if it is free, and otherwise the first free one of `wanted_2`, `wanted_3` and so on. */
export function freeName(wanted: string, isTaken: (name: string) => boolean): string {
  let name = wanted
  for (let count = 2; isTaken(name); count++) name = `${wanted}_${count}`
  return name
}

/** A name from a config file or a server, respelled if need be so that it can be a global. */
export function providerName(name: string): string {
  const alias = toolAlias(name)
  return providerNameProblem(alias) ? `${alias}_` : alias
}

/** A key for each name, whatever their order: itself, or a numbered alias where another name has that alias. */
export function distinctKeys(names: string[]): Map<string, string> {
  const owners = new Map(names.toSorted().map((name) => [toolAlias(name), name]))
  for (const name of names) if (toolAlias(name) === name) owners.set(name, name)
  const keys = new Map<string, string>()
  let number = 1
  for (const name of names.toSorted()) {
    let key = name
    while ((owners.get(toolAlias(key)) ?? name) !== name) key = `${toolAlias(name)}_${++number}`
    owners.set(toolAlias(key), name)
    keys.set(name, key)
  }
  return keys
}

const FIELDS: (keyof ToolDefinition)[] = ['description', 'inputSchema', 'outputSchema', 'needsApproval', 'annotations']

/** A tool's `keys` are its name and its alias, in lower case. */
const listTools = cacheByTools(FIELDS, (copies) =>
  copies.map((copy) => {
    const alias = toolAlias(copy.name)
    const description = typeof copy.description === 'string' ? copy.description : ''
    return { ...copy, alias, description, keys: [copy.name.toLowerCase(), alias.toLowerCase()] }
  }),
)

/** The same list until the provider's tools change. */
export const catalogOf = ({ name, tools = NO_TOOLS }: Provider): CatalogTool[] => listTools(tools, name)

/** Caches what `make` gives for a list of providers, for as long as their tools, names and descriptions last. */
export function cacheByProviders<Value>(make: (providers: Providers) => Value): (providers: Providers) => Value {
  type Node = { next: WeakMap<CatalogTool[], Node>; key?: string; value?: Value }
  const root: Node = { next: new WeakMap() }
  return (providers) => {
    let node = root
    for (const catalog of providers.map(catalogOf)) {
      const next = node.next.get(catalog) ?? { next: new WeakMap() }
      node.next.set(catalog, next)
      node = next
    }
    const key = JSON.stringify(providers.map(({ name, description }) => [name, description?.length]))
    if (node.key !== key) Object.assign(node, { value: make(providers), key })
    return node.value as Value
  }
}
