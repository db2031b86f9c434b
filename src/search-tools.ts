// Declarations on demand, for when there are too many tools to describe up front. A model pays for every character, so
// an answer shows the best match in some detail and the others in less, and says how to see more.
import { type CatalogTool, cacheByProviders, catalogOf, type Providers } from './agent-catalog.ts'
import { allOf, declare, type ToolView } from './agent-describe.ts'
import { clip } from './agent-render.ts'
import { type Chosen, type Part, readTypes, SHARED, type Types } from './schema-graph.ts'
import { quote } from './schema-read.ts'
import { comment, type Detail, shorten, WHOLE } from './schema-types.ts'
import { needsIn, readQuery } from './search-query.ts'
import { DEPRECATED, type Match, namedBy, rank, summaryOf } from './search-rank.ts'
import { UNGUARDED } from './shared-private.ts'
import type { Provider } from './types.ts'

/** What a query names or matches. */
interface Found {
  /** The tools that it names, and the best match for each of its needs. */
  best: Match[]
  others: Match[]
  types: Part[]
}

/** How much of a tool is shown. `description` is in characters, and at 0 only its first sentence is shown. */
type Level = Omit<ToolView, 'description'> & { description: number }
type Attempt = [levels: [Level, Level], tools: number, characters: number]

/** Characters that an answer aims at: for a need, for a name, and for each further one of either. */
const TARGET = { need: 2500, name: 6000, further: 2000 }
/** Characters that no answer or page exceeds, whatever the `outputLimit`. */
const MAX_ANSWER = 12_000
/** Characters kept for the notes that end an answer. */
const NOTE_ROOM = 500
/** Characters of names for each provider: when they are asked for, and when they are only a hint after a miss. */
const NAMES_ROOM = { asked: 3000, hint: 300 }
/** Other matches that are declared even past the target, and those after them that are at least named. */
const OTHERS = { declared: 4, named: 3 }
const MAX_NAMES = 200
const MAX_QUERY = 10_000
const SEE_MORE = '// Search for the name of a tool or type to see more of it, or for NAME#1 to see all.'

const detail = (comments: Detail['comments'], firstRoom: number, room: number) => ({ comments, firstRoom, room })
const FULL: Level = { description: Infinity, input: WHOLE, output: WHOLE }
const LONG: Level = { description: 1500, input: detail('whole', Infinity, 4000), output: detail('none', 5000, 2000) }
const SHORT: Level = { description: 300, input: detail('short', Infinity, 3000), output: detail('none', 5000, 1200) }
const BARE: Level = { description: 0, input: detail('none', 3000, 1200), output: detail('none', 3000, 600) }
const LEAST: Level = { description: 0, input: detail('none', 800, 800), output: detail('none', 200, 200) }
/** The levels of the best matches and of the others, in the order in which they are tried against the target. */
const STEPS: [Level, Level][] = [
  [LONG, SHORT],
  [LONG, BARE],
  [SHORT, BARE],
]

/** A comment, and the name of the property that it stands above. */
const PROPERTY_COMMENT = /^ *(\/\*\*(?:(?!\*\/).)*\*\/)\n(?= *([\w$]+)\??:)/gms

/** The types of all tools. Each has one name here, whichever search reaches it, and in whichever process. */
const allTypes = cacheByProviders((providers) => readTypes(providers.map(allOf)))

const pathOf = ({ provider, tool }: Match): string => provider.name + (tool ? `.${tool.alias}` : '')
const distinct = (matches: Match[]): Match[] => [...new Map(matches.map((match) => [pathOf(match), match])).values()]

/** The code tool's description already has those of the providers, so they are repeated only where no tool is listed. */
const byProvider = (matches: Match[]): Chosen[] =>
  [...new Set(matches.map(({ provider }) => provider))].map((provider) => ({
    provider: provider.tools ? { ...provider, description: undefined } : provider,
    tools: matches.flatMap((match) => (match.provider === provider && match.tool) || []),
  }))

function viewOf({ description, needsApproval }: CatalogTool, level: Level): ToolView {
  let text = level.description === 0 ? summaryOf(description.trim()) : description
  if (level !== FULL) text = shorten(text.replace(/\n\s*\n/g, '\n'), level.description || Infinity)
  const deprecated = DEPRECATED.test(description) && !DEPRECATED.test(text)
  const lines = [text, deprecated && '@deprecated', needsApproval && 'Needs approval, for some or all calls.']
  return { ...level, description: lines.filter(Boolean).join('\n') }
}

function write({ best, others, types }: Found, all: Types, [bestLevel, otherLevel]: [Level, Level]): string {
  const levelOf = (tool: CatalogTool): Level => (best.some((match) => match.tool === tool) ? bestLevel : otherLevel)
  const asked = new Map(types.map((part) => [part, { ...otherLevel.input, firstRoom: Infinity }]))
  const chosen = byProvider([...best, ...others])
  const { globals, declarations } = declare(chosen, all, (tool) => viewOf(tool, levelOf(tool)), asked)
  return [globals, ...declarations].filter(Boolean).join('\n')
}

/** Many tools have the same `owner` or `page`, whose comment is needed once. */
function withoutRepeats(text: string): string {
  const seen = new Set<string>()
  return text.replace(PROPERTY_COMMENT, (written, words: string, key: string) => {
    const { size } = seen
    return seen.add(key + words.replace(/\s+/g, ' ')).size > size ? written : ''
  })
}

/** The most detail that fits `target` characters, or failing that `room`, and how many tools it declares. */
function fit(found: Found, providers: Providers, target: number, room: number) {
  const { best, others, types } = found
  const count = best.length + others.length
  // A small answer is whole, and need not read the rest of the catalog.
  const own = types.length > 0 ? allTypes(providers) : readTypes(byProvider([...best, ...others]), 4 * target)
  const whole = own.complete && withoutRepeats(write(found, own, [FULL, FULL]))
  if (whole && whole.length <= (others.length > 0 ? target / 2 : target)) return { text: whole, count }

  const fewest = Math.min(count, best.length + OTHERS.declared)
  const attempts = STEPS.map((levels): Attempt => [levels, count, target])
  for (let left = count; left > fewest; left = Math.floor(left * 0.9)) attempts.push([[SHORT, LEAST], left, target])
  attempts.push([[SHORT, LEAST], fewest, best.length > 1 ? target : room], [[BARE, LEAST], fewest, room])
  for (let left = fewest; left > 0; left = Math.floor(left * 0.9)) attempts.push([[LEAST, LEAST], left, room])
  for (const [levels, count, limit] of attempts) {
    const shown = { types, best: best.slice(0, count), others: others.slice(0, Math.max(0, count - best.length)) }
    const text = withoutRepeats(write(shown, allTypes(providers), levels))
    if (text.length <= limit) return { text: `${text}\n${SEE_MORE}`, count }
  }
  return undefined
}

/** One page of all that is known of the tools and types that `name` stands for. */
function page(found: Found, providers: Providers, name: string, number: number, room: number): string {
  const text = write(found, allTypes(providers), [FULL, FULL])
  // A page is all that is left, or as many whole lines as fit, or else part of a line.
  const pages = text.match(new RegExp(`.{1,${room}}$|.{0,${room - 1}}\\n|.{${room}}`, 'gs')) ?? []
  const next = number < pages.length ? ` Search for ${clip(name, 100)}#${number + 1} to read on.` : ''
  const shown = pages[number - 1]
  if (shown === undefined) return `There is no such page. The last is #${pages.length}.`
  return pages.length === 1 ? shown : `${shown.replace(/\n$/, '')}\n// Page ${number} of ${pages.length}.${next}`
}

/** The names that start with `prefix`. Where they are too many, those that share their next word are one `word_*`. */
function listNames(provider: Provider, prefix: string, room: number): string {
  if (!provider.tools) return `${provider.name}: its tools are not listed`
  let names = catalogOf(provider).flatMap(({ alias }) => (alias.startsWith(prefix) ? alias : []))
  const head = `${provider.name} (${names.length} tools): `
  if (names.join(', ').length > room) {
    const groups = new Map<string, string>()
    for (const name of names) {
      const start = name.slice(0, name.indexOf('_', prefix.length + 1) + 1) || name
      groups.set(start, groups.has(start) ? `${start}*` : name)
    }
    names = [...groups.values()]
  }
  const text = names.join(', ')
  if (text.length <= room) return head + text
  const shown = text.slice(0, Math.max(0, room)).split(', ').slice(0, -1)
  return head + [...shown, `[${names.length - shown.length} left out]`].join(', ')
}

function overview(providers: Providers, prefix: string, roomEach: number, room: number): string {
  const lines = providers.map((each) => listNames(each, prefix, Math.min(roomEach, room / providers.length - 60)))
  return clip(lines.join('\n') || 'No tools are granted.', room)
}

function typesNamed(name: string, providers: Providers): Part[] {
  const mayBe = [SHARED, ...providers.map((each) => each.name)].some((prefix) => name.startsWith(`${prefix}_`))
  return mayBe ? allTypes(providers).parts.filter((part) => part.name === name) : []
}

/** The tools and types that a query names. `only` says that it holds nothing else, not even a name that is a plain word. */
function namesIn(query: string, providers: Providers): Found & { only: boolean } {
  const words = namedBy(query, providers).length > 0 ? [query] : query.split(/[\s,]+/, MAX_NAMES).filter(Boolean)
  const found = words.map((word) => {
    // As a program spells it, perhaps in quotes.
    const name = namedBy(word, providers).length > 0 ? word : word.replace(/^[`'"]+|(?:\(\))?[`'"]*$/g, '')
    const tools = namedBy(name, providers)
    return { tools, types: tools.length > 0 ? [] : typesNamed(name, providers), plain: /^\p{L}\p{Ll}*$/u.test(name) }
  })
  const all = found.length > 0 && found.every(({ tools, types }) => tools.length + types.length > 0)
  // In "search for files", a tool called search is not being named.
  const meant = found.filter(({ plain }) => all || !plain)
  const only = all && (found.length === 1 || !found.some(({ plain }) => plain))
  const types = [...new Set(meant.flatMap(({ types }) => types))]
  return { best: distinct(meant.flatMap(({ tools }) => tools)), others: [], types, only }
}

/** The answer to a query that asks for a list of names: one with no words, a provider's name, or `start_*`. */
function listing(query: string, providers: Providers, room: number): string | undefined {
  const provider = providers.find(({ name }) => name === query)
  if (provider)
    return comment(clip(provider.description ?? '', room / 2)) + overview([provider], '', NAMES_ROOM.asked, room / 3)
  const [isPattern, global, prefix = ''] = /^(?:([^\s.]+)\.)?([^\s.]*)\*$/.exec(query) ?? []
  const hasSome = (each: Provider): boolean =>
    each.name === (global ?? each.name) && catalogOf(each).some(({ alias }) => alias.startsWith(prefix))
  if (isPattern && providers.some(hasSome)) return overview(providers.filter(hasSome), prefix, NAMES_ROOM.asked, room)
  return readQuery(query).terms.length === 0 ? overview(providers, '', NAMES_ROOM.asked, room) : undefined
}

/** The declarations of up to `count` matches, or without a query the names of all, in at most `limit` characters. */
export function searchTools(providers: Providers, given: string, count: number, limit: number): string {
  const room = Math.min(limit, MAX_ANSWER) - NOTE_ROOM
  const query = given.trim().slice(0, MAX_QUERY)
  const named = namesIn(query, providers)
  if (!named.only) {
    const [, name = '', number] = /^(.*?) ?#(\d+)$/.exec(query) ?? []
    const paged = namesIn(name, providers)
    const text =
      number && paged.only ? page(paged, providers, name, Number(number), room) : listing(query, providers, room)
    if (text !== undefined) return text
  }

  const needs = named.only ? [] : needsIn(query)
  const kept = Math.min(count, MAX_NAMES) + OTHERS.named + 1
  const ranked = needs.map((need) => rank(readQuery(need), providers).slice(0, kept))
  const best = distinct([...named.best, ...ranked.flatMap((matches) => matches.slice(0, 1))])
  if (best.length + named.types.length === 0)
    return `No tool matches. These exist:\n${overview(providers, '', NAMES_ROOM.hint, room)}`
  // Each need's second match comes before any need's third.
  const inTurn = ranked.flatMap((matches) => [...matches.entries()]).sort(([a], [b]) => a - b)
  const matches = distinct([...best, ...inTurn.map(([, match]) => match)])
  const most = needs.length > 1 ? Math.min(count, best.length + OTHERS.declared) : count
  const found = { best: best.slice(0, count), others: matches.slice(best.length, most), types: named.types }
  const target = (named.only ? TARGET.name : TARGET.need) + TARGET.further * (best.length + named.types.length - 1)
  const answer = fit(found, providers, Math.min(target, room), room)
  if (!answer) return page({ ...found, others: [] }, providers, named.only ? query : best.map(pathOf).join(), 1, room)

  const unmet = needs.filter((need, at) => need !== query && ranked[at]?.length === 0)
  const rest = matches.slice(answer.count)
  const more = rest.length > OTHERS.named ? ' and more' : ''
  const notes = [
    unmet.length > 0 && `// No tool matches ${clip(unmet.map((need) => quote(need)).join(' or '), 80)}.`,
    rest.length > 0 && `// Other matches: ${clip(rest.slice(0, OTHERS.named).map(pathOf).join(', '), 220)}${more}`,
  ]
  return [answer.text, ...notes].filter(Boolean).join('\n')
}

/** Whether these are arguments for a search, as a model sent them. */
export const isSearch = (query: unknown, limit: unknown): query is string =>
  typeof query === 'string' && Number.isInteger(limit) && Number(limit) > 0

/** The providers keep their names, and ours gets underscores until it is free. */
const freeGlobal = (name: string, providers: Providers): string =>
  providers.some((provider) => provider?.name === name) ? freeGlobal(`${name}_`, providers) : name

export const searchName = (providers: Providers): string => freeGlobal('searchTools', providers)

export const isSearchCall = ({ provider }: { provider?: string | undefined }, providers: Providers): boolean =>
  provider === freeGlobal('__codeTool', providers)

/** Gives a program its `searchTools`. It is a tool like any other, so a journal holds its answers. */
export function searchProvider(providers: Providers, outputLimit: number): Provider {
  const [name, global] = [freeGlobal('__codeTool', providers), searchName(providers)]
  function execute(query: unknown = '', limit: unknown = 10): string {
    if (!isSearch(query, limit)) throw new TypeError(`${global} takes a string, and if you like a limit of at least 1.`)
    // Room to spare, since the answer is then escaped as a program's result.
    return searchTools(providers, query, Number(limit), Math.floor(outputLimit * 0.8))
  }
  // A session may have a variable of that name.
  const prelude = `if(!("${global}" in globalThis))globalThis.${global}=(...args)=>${name}.searchTools(...args)`
  const tool = { execute, [UNGUARDED]: true }
  return { name, tools: { searchTools: tool }, prelude }
}
