// Which names a session's programs have declared, and which of those must not replace a global.
import type { Guest } from './engine-isolate.ts'
import { survey } from './program-parser.ts'
import { declaredNames, type Scope } from './program-variables.ts'
import { type ProviderSpec, sourcesOf } from './shared-request.ts'

/** No globals here, but packages test for them to learn where they run. */
const TELLTALES = 'define document exports global module process require window __proto__'.split(' ')
const ASSIGNED_GLOBAL = /(?<=\b(?:globalThis|self)\.)[\w$]+(?=\s*=[^=])/g

let builtIn: string[] | undefined

export interface SessionScope {
  /** For the next program, which has these providers. */
  with: (providers: ProviderSpec[]) => Promise<Scope>
  /** What the source of those providers declares. */
  offered: () => string[]
  declare: (names: string[]) => void
}

/** A provider's source is trusted, so it may be parsed on this thread. */
function declaredIn(source: string): string[] {
  try {
    return declaredNames(survey(source))
  } catch {
    // V8 will say what is wrong with it.
    return []
  }
}

/** Call it before the guest's first program has started. */
export function createScope(guest: Guest): SessionScope {
  const reserved = new Set(TELLTALES)
  const shadowed = new Set<string>()
  const plain = new Set<string>()
  let sources = new Map<string, string[]>()
  const offered = (): string[] => [...sources.values()].flat()
  // It fails only when the isolate is gone.
  const known = Promise.resolve(builtIn ?? guest.query('globals', {})).then(
    (names) => {
      builtIn = names
      for (const name of names) reserved.add(name)
    },
    () => {},
  )

  return {
    async with(providers) {
      await known
      const given = sourcesOf(providers)
      const assigned = given.flatMap((source) => (sources.has(source) ? [] : (source.match(ASSIGNED_GLOBAL) ?? [])))
      sources = new Map(given.map((source) => [source, sources.get(source) ?? declaredIn(source)]))
      const names = [...offered(), ...assigned]
      for (const name of [...providers.map(({ name }) => name), ...names]) if (!plain.has(name)) reserved.add(name)
      return { reserved, shadowed }
    },
    offered,
    declare(names) {
      for (const name of names) (reserved.has(name) ? shadowed : plain).add(name)
    },
  }
}
