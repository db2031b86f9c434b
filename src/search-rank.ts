// Which tools a query means, best first, from an index of the words that each tool has.
import { type CatalogTool, catalogOf, type Providers } from './agent-catalog.ts'
import { asList, asSchema, resolveRef, type Schema } from './schema-read.ts'
import { type Query, wordReader } from './search-query.ts'
import type { Provider } from './types.ts'

export interface Match {
  provider: Provider
  /** Absent for a provider that `dispatch` serves, whose tools have no list. */
  tool?: CatalogTool | undefined
}

/** How well a tool has one word. */
interface Hit {
  /** From 0 to 1: more for each part of the tool that has the word, and for a part that says more. */
  weight: number
  /** How much of the tool's name and summary the word is, from 0 to 1. A rare word is more of them. */
  share: number
  /** Whether it is in the name of the tool's provider. */
  namesProvider?: boolean
}

interface Candidate extends Match {
  /** In the order of the query's words. */
  hits: Hit[]
  /** The words of its name. */
  name: string[]
  /** From 0 to 1: how probably it has the action that the query implies. */
  implied: number
}

type Index = ReturnType<typeof buildIndex>

const MISS: Hit = { weight: 0, share: 0 }
const WEIGHTS = { name: 0.35, summary: 0.48, description: 0.2, parameter: 0.25 }
/** How much a word of like meaning or spelling counts, beside the word itself. */
const ALIKE = 0.7
/** How many characters of a description are read. What it says later is seldom what the tool is for. */
const TEXT_READ = 2000
const SUMMARY_READ = 200

/** A description's first line or sentence. */
export const summaryOf = (text: string): string => text.slice(0, SUMMARY_READ).split(/[\n\r。]|\.\s/, 1)[0] ?? ''

/** The names, values and descriptions in a JSON Schema's first two levels, since an input's fields are often under `body`. */
function parametersOf({ inputSchema: root }: CatalogTool): string {
  function follow(given: unknown): Schema {
    const { $ref } = asSchema(given)
    return asSchema(typeof $ref === 'string' ? resolveRef(root, $ref) : given)
  }
  const membersOf = (schema: unknown) => Object.entries(asSchema(follow(schema).properties))
  const outer = membersOf(root)
  const members = [...outer, ...outer.flatMap(([, schema]) => membersOf(schema))]
  const words = members.flatMap(([name, schema]) => [name, ...asList(follow(schema).enum)])
  const texts = [...words, ...members.map(([, schema]) => asSchema(schema).description)]
  const starts = texts.flatMap((text) => (typeof text === 'string' ? text.slice(0, SUMMARY_READ) : []))
  return starts.join(' ').slice(0, TEXT_READ)
}

function buildIndex(tools: CatalogTool[]) {
  const wordsOf = wordReader()
  /** By word, the tools that have it. */
  const postings = new Map<string, Map<Match['tool'], Hit>>()

  function add(tool: CatalogTool, text: string, weight: number): string[] {
    const words = [...new Set(wordsOf(text.replace(/https?:\/\/\S+/g, '')))]
    for (const word of words) {
      const hits = postings.get(word) ?? new Map<Match['tool'], Hit>()
      postings.set(word, hits.set(tool, { weight: 1 - (1 - (hits.get(tool)?.weight ?? 0)) * (1 - weight), share: 0 }))
    }
    return words
  }

  /** By tool, the words of its name and of its summary. */
  const headlines = new Map<Match['tool'], string[][]>()
  /** By word, how many tools have it there. */
  const counts = new Map<string, number>()
  for (const tool of tools) {
    const text = (tool.description.trim() || tool.name).slice(0, TEXT_READ)
    add(tool, parametersOf(tool), WEIGHTS.parameter)
    add(tool, text, WEIGHTS.description)
    const both = [add(tool, tool.name, WEIGHTS.name), add(tool, summaryOf(text), WEIGHTS.summary)]
    const parts = both.filter((words) => words.length > 0)
    for (const word of new Set(parts.flat())) counts.set(word, (counts.get(word) ?? 0) + 1)
    headlines.set(tool, parts)
  }
  const rarity = (word: string): number => Math.log(1 + tools.length / (1 + (counts.get(word) ?? 0)))
  for (const [tool, parts] of headlines)
    for (const words of parts) {
      const whole = parts.length * words.reduce((sum, word) => sum + rarity(word), 0)
      for (const word of words) (postings.get(word)?.get(tool) as Hit).share += rarity(word) / whole
    }
  return { postings, headlines, headlineWords: [...counts.keys()] }
}

const indexes = new WeakMap<CatalogTool[], Index>()

/** The compounds of a word, as `zipball` is one, and its forms with another ending, in any language. */
function similarTo(word: string, words: string[]): string[] {
  const start = word.slice(0, Math.max(5, word.length - 2))
  // A character outside the alphabets may be a word alone.
  const mayBePart = word.length > 4 || /^\p{Lo}/u.test(word)
  return words.filter((other) => (mayBePart && other.includes(word)) || (word.length > 2 && other.startsWith(start)))
}

/** The words that a query's word may stand for, each with how much it counts. */
function formsOf(word: string, synonyms: string[], { postings, headlineWords }: Index): Map<string, number> {
  // Unless a tool has the very word, "rebuild" is about builds and "unprotect" about protection.
  const roots = postings.has(word) ? [word] : [word, word.replace(/^(?:re|un)(?=.{4})/, '')]
  const similar = /\d/.test(word) ? [] : roots.flatMap((root) => similarTo(root, headlineWords))
  return new Map([...similar, ...synonyms].map((other) => [other, ALIKE])).set(word, 1)
}

/** What each signal counts for in a score. They were fitted to the tuning cases of the specs. */
const POINTS = { weight: 11, found: 5, share: 4, implied: 2.5, length: -3, named: 4, contrary: -2.5, deprecated: -1 }
/** The share from which a tool is about a word, and does not just mention it. */
const ABOUT = 0.25
/** The word as a tag or a label. In a sentence the word may be about something else, as in "List deprecated packages". */
export const DEPRECATED = /@deprecated|DEPRECATED|\b[Dd]eprecated[:\])*]|(?:^|[.\n] ?)Deprecated[.,]/

/** Points by which a match may trail the best one. Past that it is seldom the wanted tool. */
const MARGIN = 6

/** The tools that `text` names, by name or alias, with or without the provider. The same case comes first. */
export function namedBy(text: string, providers: Providers): Match[] {
  const lower = text.toLowerCase()
  const matches = providers.flatMap((provider): Match[] => {
    const prefix = `${provider.name.toLowerCase()}.`
    if (!provider.tools) return `${lower}.`.startsWith(prefix) ? [{ provider }] : []
    const keys = lower.startsWith(prefix) ? [lower.slice(prefix.length), lower] : [lower]
    const tools = keys.flatMap((key) => catalogOf(provider).filter((tool) => tool.keys.includes(key)))
    return tools.map((tool) => ({ provider, tool }))
  })
  const exact = matches.filter(({ tool }) => tool && (text.endsWith(tool.name) || text.endsWith(tool.alias)))
  return exact.length > 0 ? exact : matches
}

function candidatesIn(provider: Provider, { terms, hasKnownVerb, implied }: Query): Candidate[] {
  const catalog = catalogOf(provider)
  const index = indexes.get(catalog) ?? buildIndex(catalog)
  indexes.set(catalog, index)
  const found = new Map<Match['tool'], Candidate>()
  function note(tool: CatalogTool | undefined, at: number, hit: Hit): void {
    const [name = []] = index.headlines.get(tool) ?? []
    const candidate = found.get(tool) ?? { provider, tool, name, hits: terms.map(() => MISS), implied: 0 }
    found.set(tool, candidate)
    if (hit.weight > (candidate.hits[at] as Hit).weight) candidate.hits[at] = hit
  }
  for (const [at, { word, synonyms }] of terms.entries())
    for (const [form, likeness] of formsOf(word, synonyms, index))
      for (const [tool, { weight, share }] of index.postings.get(form) ?? [])
        if (form === word || share > 0) note(tool, at, { weight: weight * likeness, share })
  for (const [word, weight] of implied)
    for (const [tool, { share }] of index.postings.get(word) ?? []) {
      const candidate = share > 0 && found.get(tool)
      if (candidate) candidate.implied = Math.max(candidate.implied, weight)
    }
  // A provider's own words are true of all its tools, so they bring in more only where no tool has any.
  const wordsOf = wordReader()
  const name = [...wordsOf(provider.name), ...wordsOf(provider.name.toLowerCase())]
  const text = provider.description?.trim().slice(0, TEXT_READ) ?? ''
  const [summary, about] = [wordsOf(summaryOf(text)), wordsOf(text)]
  const tools = found.size > 0 ? [...found.keys()] : provider.tools ? catalog : [undefined]
  for (const [at, { word }] of terms.entries()) {
    const namesProvider = name.includes(word)
    const hit = { weight: namesProvider ? WEIGHTS.name : WEIGHTS.parameter, share: 0, namesProvider }
    // Past its summary, a verb says how to call the tools, and not what they do.
    const said = hasKnownVerb && at === 0 ? summary : about
    if (namesProvider || said.includes(word)) for (const tool of tools) note(tool, at, hit)
  }
  return [...found.values()]
}

const total = (hits: Hit[], field: 'weight' | 'share'): number => hits.reduce((sum, hit) => sum + hit[field], 0)
const countOf = (hits: Hit[]): number => hits.filter((hit) => hit !== MISS).length
const inHeadline = ({ share, namesProvider = false }: Hit): boolean => share > 0 || namesProvider

/**
 * Whether a tool is what was asked for, and does not just share a word with it. A query that starts with an action
 * needs a tool that does that, to something that the query names. With a verb that is not known, as in "book a
 * flight", it is enough that the tool is about that thing, or makes or changes it.
 */
function answers({ hits, implied }: Candidate, { hasKnownVerb, startsWithVerb }: Query): boolean {
  if (hits.length === 1) return true
  const [verb = MISS, ...rest] = hits
  const hasObject = rest.some(inHeadline)
  if (hasKnownVerb) return (hasObject && (verb !== MISS || implied > 0)) || (inHeadline(verb) && countOf(rest) > 0)
  if (startsWithVerb && verb === MISS && !rest.some((hit) => hit.namesProvider))
    return hasObject && (implied > 0 || total(rest, 'share') >= ABOUT)
  return !hits.includes(MISS) || hits.some(inHeadline)
}

const scoreOf = ({ tool, hits, implied, name }: Candidate, { onlyReads }: Query): number =>
  POINTS.weight * Math.log(total(hits, 'weight')) +
  (POINTS.found * countOf(hits)) / hits.length +
  POINTS.share * Math.min(1, total(hits, 'share')) +
  POINTS.implied * implied +
  POINTS.length * Math.log(name.length || 1) +
  (onlyReads !== undefined && tool?.annotations?.readOnlyHint === !onlyReads ? POINTS.contrary : 0) +
  (DEPRECATED.test(tool?.description ?? '') ? POINTS.deprecated : 0)

/** As "write file" does write_file, however much else its summary says. */
const spellsName = ({ name }: Candidate, { terms }: Query): boolean =>
  name.length === terms.length && terms.every(({ word }) => name.includes(word))

/** The good matches, best first. A tool scores more the more of the query it has, and the less else it says. */
export function rank(query: Query, providers: Providers): Match[] {
  const candidates = providers.flatMap((each) => candidatesIn(each, query))
  if (!candidates.some((candidate) => answers(candidate, query))) return []
  const scored = candidates.map((match) => ({ match, score: scoreOf(match, query) }))
  const least = scored.reduce((best, { score }) => Math.max(best, score), -Infinity) - MARGIN
  // Only now, so that a name which happens to fit pushes no other match out.
  for (const each of scored) if (spellsName(each.match, query)) each.score += POINTS.named
  const good = scored.filter(({ score }) => score >= least)
  return good.sort((a, b) => b.score - a.score).map(({ match }) => match)
}
