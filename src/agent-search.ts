// Declarations on demand, for when there are too many tools to describe up front.
import { clip } from './agent-render.ts'
import type { Part } from './agent-schema-graph.ts'
import { allTypes, declareFully, declareWithin } from './agent-search-answer.ts'
import { readQuery } from './agent-search-query.ts'
import { type Listed, listAll, type Match, namedBy, rank } from './agent-search-rank.ts'
import type { Provider } from './types.ts'

/** Kept for the line that says what was left out. */
const NOTE_ROOM = 200
/** Characters of names for each provider, when they are only a hint after a miss. */
const HINT_ROOM = 800
const MAX_NAMES = 200

/** Each provider with its tools' names, all cut to the same count if need be. */
function overview(listed: Listed[], room: number): string {
  for (let shown = Math.ceil(room / 3); ; shown = Math.floor(shown * 0.8)) {
    const lines = listed.map(({ provider: { name, tools }, catalog: { entries } }) => {
      if (!tools) return `${name}: its tools are not listed`
      const rest = entries.length > shown ? [`[${entries.length - shown} left out]`] : []
      return `${name} (${entries.length} tools): ${[...entries.slice(0, shown).map(({ alias }) => alias), ...rest].join(', ')}`
    })
    const text = lines.join('\n') || 'No tools are granted.'
    if (text.length <= room || shown === 0) return clip(text, room)
  }
}

function typeNamed(name: string, listed: Listed[]): Part[] {
  const mayBe = listed.some(({ provider }) => name.startsWith(`${provider.name}_`))
  return mayBe ? [allTypes(listed).named.get(name) ?? []].flat() : []
}

/** The tools and types that a query names. `only` says that it has nothing else, and leaves no doubt of that. */
function namesIn(query: string, listed: Listed[]): { tools: Match[]; types: Part[]; only: boolean } {
  const whole = namedBy(query, listed).length > 0
  const words = whole ? [query] : query.split(/[\s,]+/, MAX_NAMES).filter(Boolean)
  const found = words.map((word) => {
    // As a program spells it, perhaps in quotes.
    const bare = word.replace(/^[`'"]+|(?:\(\))?[`'"]*$/g, '')
    const name = namedBy(word, listed).length > 0 ? word : bare
    const tools = namedBy(name, listed)
    return { tools, types: tools.length > 0 ? [] : typeNamed(name, listed), plain: /^\p{L}\p{Ll}*$/u.test(name) }
  })
  const all = found.every(({ tools, types }) => tools.length + types.length > 0)
  // In "search for files", a tool called search is not being named.
  const meant = found.filter(({ plain }) => all || !plain)
  return {
    tools: meant
      .flatMap(({ tools }) => tools)
      .filter((match, at, each) => each.findIndex((other) => isSame(match, other)) === at),
    types: [...new Set(meant.flatMap(({ types }) => types))],
    only: all && !found.some(({ plain }) => plain),
  }
}

const isSame = (a: Match, b: Match): boolean => a.entry === b.entry && a.provider === b.provider

function page(text: string, name: string, number: number, room: number): string {
  const pages: string[] = []
  for (let start = 0; start < text.length; ) {
    const lineEnd = text.lastIndexOf('\n', start + room - 1) + 1
    const end = lineEnd > start && start + room < text.length ? lineEnd : start + room
    pages.push(text.slice(start, end))
    start = end
  }
  const next = number < pages.length ? ` Search for ${clip(name, 100)}#${number + 1} to read on.` : ''
  const shown = pages[number - 1]
  if (shown === undefined) return `There is no such page. The last is #${pages.length}.`
  return pages.length === 1 ? shown : `${shown.replace(/\n$/, '')}\n// Page ${number} of ${pages.length}.${next}`
}

/** The declarations of the `count` best matches, or without a query the names of all, in at most `limit` characters. */
export function searchTools(providers: readonly Provider[], given: string, count: number, limit: number): string {
  const room = limit - NOTE_ROOM
  const listed = listAll(providers)
  const text = given.trim()
  const inPages = (tools: Match[], types: Part[], name: string, number: number): string =>
    page(declareFully(tools, types, allTypes(listed)), name, number, room)

  const [, name = '', number] = (namedBy(text, listed).length === 0 && /^(.*?) ?#(\d+)$/.exec(text)) || []
  const paged = namesIn(name, listed)
  if (paged.only && paged.tools.length + paged.types.length > 0)
    return inPages(paged.tools, paged.types, name, Number(number))

  const { tools, types, only } = namesIn(text, listed)
  const query = readQuery(text)
  if (query.terms.length + tools.length + types.length === 0) return overview(listed, room)
  const ranked = only ? [] : rank(query, listed)
  const matches = [...tools, ...ranked.filter((match) => !tools.some((named) => isSame(named, match)))]
  if (matches.length + types.length === 0)
    return `No tool matches. These exist:\n${overview(listed, Math.min(room, providers.length * HINT_ROOM))}`
  const answer = declareWithin(matches.slice(0, count), types, listed, room)
  const [best] = matches
  if (answer.text === undefined)
    return best && !only
      ? inPages([best], [], `${best.provider.name}.${best.entry?.alias}`, 1)
      : inPages(tools, types, text, 1)
  const rest = matches.length - answer.shown
  return answer.text + (rest > 0 ? `\n// ${rest} more matches are left out. Narrow the query to see them.` : '')
}
