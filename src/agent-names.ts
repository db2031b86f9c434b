// Names from elsewhere, respelled so that a program can use them.
import { providerNameProblem, toolAlias } from './shared-identifier.ts'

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
