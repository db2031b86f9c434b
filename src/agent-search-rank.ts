// Which tools a query means, best first.
import { type Catalog, catalogOf, definitionOf, type Entry } from './agent-catalog.ts'
import { formsOf, indexOf, summaryOf, WEIGHTS } from './agent-search-index.ts'
import type { Query } from './agent-search-query.ts'
import { wordReader } from './agent-search-words.ts'
import type { Provider } from './types.ts'

export interface Match {
  provider: Provider
  /** Absent for a provider that `dispatch` serves, whose tools have no list. */
  entry?: Entry | undefined
}

export interface Listed {
  provider: Provider
  catalog: Catalog
}

/** How well a tool has one word of the query. */
interface Hit {
  weight: number
  share: number
  inHeadline: boolean
}

interface Candidate extends Match {
  /** In the order of the query's words. */
  hits: (Hit | undefined)[]
  /** How well it has the action that the query implies. */
  implied?: Hit
  /** Of its name, in words. */
  length: number
}

/** What each sign counts for in a score. They were fitted to the tuning cases of the specs. */
const POINTS = { weight: 11, found: 5, share: 4, implied: 2.5, length: -3, contrary: -2.5, deprecated: -1 }
/** The share from which a tool is about a word, and does not just mention it. */
const ABOUT = 0.25
/** As a tag or a label. In a sentence the word may be about something else, as in "List deprecated packages". */
const DEPRECATED = /@deprecated|DEPRECATED|\b[Dd]eprecated[:\])*]|(?:^|[.\n] ?)Deprecated[.,]/
/** Characters of a provider's description. */
const TEXT_READ = 2000

export const listAll = (providers: readonly Provider[]): Listed[] =>
  providers.map((provider) => ({ provider, catalog: catalogOf(provider) }))

/** The tools that `text` names, by name or alias, with or without the provider. The same case comes first. */
export function namedBy(text: string, listed: Listed[]): Match[] {
  const lower = text.toLowerCase()
  const matches = listed.flatMap(({ provider, catalog }): Match[] => {
    const prefix = `${provider.name.toLowerCase()}.`
    if (!provider.tools) return `${lower}.`.startsWith(prefix) ? [{ provider }] : []
    const keys = lower.startsWith(prefix) ? [lower.slice(prefix.length), lower] : [lower]
    return keys.flatMap((key) => catalog.named.get(key) ?? []).map((entry) => ({ provider, entry }))
  })
  const exact = matches.filter(({ entry }) => entry && (text.endsWith(entry.name) || text.endsWith(entry.alias)))
  return exact.length > 0 ? exact : matches
}

function candidatesIn({ provider, catalog }: Listed, { terms, commands, implied }: Query): Candidate[] {
  const index = indexOf(catalog)
  const found = new Map<Entry | undefined, Candidate>()
  function note(entry: Entry | undefined, at: number, hit: Hit): void {
    const candidate = found.get(entry) ?? {
      provider,
      entry,
      hits: [],
      length: (entry && index.lengths.get(entry)) || 1,
    }
    found.set(entry, candidate)
    if (hit.weight > (candidate.hits[at]?.weight ?? 0)) candidate.hits[at] = hit
  }
  for (const [at, term] of terms.entries())
    for (const [form, likeness] of formsOf(term, index))
      for (const { entry, weight, share } of index.places.get(form) ?? [])
        if (form === term.word || share > 0)
          note(entry, at, { weight: weight * likeness, share, inHeadline: share > 0 })
  for (const [word, weight] of implied)
    for (const { entry, share } of index.places.get(word) ?? []) {
      const candidate = share > 0 && found.get(entry)
      if (candidate && weight > (candidate.implied?.weight ?? 0))
        candidate.implied = { weight, share: share * weight, inHeadline: true }
    }
  // A provider's own words are true of all its tools, so they bring in more only where no tool has any.
  const wordsOf = wordReader()
  const name = [...wordsOf(provider.name), ...wordsOf(provider.name.toLowerCase())]
  const text = provider.description?.trim().slice(0, TEXT_READ) ?? ''
  const [summary, about] = [wordsOf(summaryOf(text)), wordsOf(text)]
  const entries = found.size > 0 ? [...found.keys()] : provider.tools ? catalog.entries : [undefined]
  for (const [at, { word }] of terms.entries()) {
    const inHeadline = name.includes(word)
    const hit = { weight: inHeadline ? WEIGHTS.name : WEIGHTS.parameter, share: 0, inHeadline }
    // Past its summary, a verb says how to call the tools, and not what they do.
    const said = commands && at === 0 ? summary : about
    if (inHeadline || said.includes(word)) for (const entry of entries) note(entry, at, hit)
  }
  return [...found.values()]
}

/**
 * Whether a tool is what was asked for, and does not just share a word with it. A query that starts with an action
 * needs a tool that does that, to something that the query names. With a verb that is not known, as in "book a
 * flight", it is enough that the tool is about that thing, or makes or changes it.
 */
function answers({ hits, implied }: Candidate, { terms, commands, acts }: Query): boolean {
  const found = hits.filter(Boolean).length
  if (found === terms.length && found === 1) return true
  const [first, ...rest] = hits
  const hasObject = rest.some((hit) => hit?.inHeadline)
  if (commands) return (Boolean(first ?? implied) && hasObject) || (Boolean(first?.inHeadline) && found > 1)
  // A provider's name is the one headline word that has no share.
  const namesProvider = rest.some((hit) => hit?.inHeadline && hit.share === 0)
  if (acts && !first && !namesProvider)
    return hasObject && (Boolean(implied) || sum(rest.map((hit) => hit?.share ?? 0)) >= ABOUT)
  return found === terms.length || hits.some((hit) => hit?.inHeadline)
}

const sum = (numbers: number[]): number => numbers.reduce((total, each) => total + each, 0)

function scoreOf({ entry, hits, implied, length }: Candidate, { terms, reads }: Query): number {
  const readOnly = entry && definitionOf(entry.tool).annotations?.readOnlyHint
  return (
    POINTS.weight * Math.log(sum(hits.map((hit) => hit?.weight ?? 0))) +
    (POINTS.found * hits.filter(Boolean).length) / terms.length +
    POINTS.share * Math.min(1, sum([...hits, implied].map((hit) => hit?.share ?? 0))) +
    POINTS.implied * (implied?.weight ?? 0) +
    POINTS.length * Math.log(length) +
    (reads !== undefined && readOnly === !reads ? POINTS.contrary : 0) +
    (DEPRECATED.test(entry?.description ?? '') ? POINTS.deprecated : 0)
  )
}

/** A tool counts for more the more of the query it has, and the less else its name and summary say. */
export function rank(query: Query, listed: Listed[]): Match[] {
  const candidates = listed.flatMap((each) => candidatesIn(each, query))
  if (!candidates.some((candidate) => answers(candidate, query))) return []
  return candidates
    .map((candidate) => ({ candidate, score: scoreOf(candidate, query) }))
    .sort((a, b) => b.score - a.score)
    .map(({ candidate }) => candidate)
}
