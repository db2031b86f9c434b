// Declarations on demand, for when there are too many tools to describe up front.
import { describeWithin } from './agent-describe.ts'
import { clip } from './agent-render.ts'
import { toolAlias } from './shared-identifier.ts'
import type { Provider, Tool } from './types.ts'

interface Entry {
  provider: Provider
  /** Absent for a provider that `dispatch` serves, whose tools have no list. */
  tool?: [name: string, tool: Tool]
  path: string
  description: string
}

/** Kept for the line that says what was left out. */
const NOTE_ROOM = 200
const MAX_WORDS = 32
/** Characters of names for each provider, when they are only a hint after a miss. */
const HINT_ROOM = 800

/** Lower-case words, with camelCase split and plurals folded. */
const wordsOf = (text: string): string[] =>
  (text.replace(/(\p{Ll})(\p{Lu})/gu, '$1 $2').match(/[\p{L}\p{N}]+/gu) ?? []).map((word) =>
    word.toLowerCase().replace(/(?<=...)s$/, ''),
  )

function entriesOf(provider: Provider): Entry[] {
  if (!provider.tools) return [{ provider, path: provider.name, description: '' }]
  return Object.entries(provider.tools).map(([name, tool]) => ({
    provider,
    tool: [name, tool],
    path: `${provider.name}.${toolAlias(name)}`,
    description: (typeof tool === 'function' ? undefined : tool.description) ?? '',
  }))
}

/** A word counts for more in a name than in a description, and for more the fewer tools have it. */
function rank(entries: Entry[], query: string): Entry[] {
  const named = new Set(query.split(/[\s,]+/))
  const scored = entries.map((entry) => ({
    entry,
    name: wordsOf(entry.path),
    text: `${entry.description}\n${entry.provider.description ?? ''}`.toLowerCase(),
    score: named.has(entry.path) ? Infinity : 0,
  }))
  const exact = scored.filter(({ score }) => score > 0)
  if (exact.length === named.size) return exact.map(({ entry }) => entry)
  for (const word of [...new Set(wordsOf(query))].slice(0, MAX_WORDS)) {
    const weights = scored.map(({ name, text }) => {
      if (name.includes(word)) return 4
      return name.some((each) => word.length > 2 && each.includes(word)) ? 2 : Number(text.includes(word))
    })
    const rarity = Math.log(1 + entries.length / (weights.filter(Boolean).length || 1))
    for (const [index, each] of scored.entries()) each.score += (weights[index] as number) * rarity
  }
  return scored
    .filter(({ score }) => score > 0)
    .sort((a, b) => b.score - a.score || a.name.length - b.name.length)
    .map(({ entry }) => entry)
}

function declarations(entries: Entry[], room: number): string {
  const providers = [...new Set(entries.map(({ provider }) => provider))].map((provider) => {
    const tools = entries.flatMap(({ provider: owner, tool, description }): [string, Tool][] => {
      if (owner !== provider || !tool) return []
      const [name, given] = tool
      if (typeof given === 'function') return [tool]
      const { execute, inputSchema, outputSchema, needsApproval } = given
      const text = clip(description, room) + (needsApproval ? '\nNeeds approval, for some or all calls.' : '')
      return [[name, { execute, inputSchema, outputSchema, description: text }]]
    })
    const description = provider.description && clip(provider.description, room)
    return { ...provider, description, tools: provider.tools && Object.fromEntries(tools) }
  })
  return describeWithin(providers, room)
}

/** Each provider with its tools' names, all cut to the same count if need be. */
function overview(providers: readonly Provider[], room: number): string {
  const lists = providers.map(({ name, tools }) => ({ name, names: tools && Object.keys(tools).map(toolAlias) }))
  for (let shown = room; ; shown = Math.floor(shown * 0.8)) {
    const lines = lists.map(({ name, names }) => {
      if (!names) return `${name}: its tools are not listed`
      const rest = names.length > shown ? [`[${names.length - shown} left out]`] : []
      return `${name} (${names.length} tools): ${[...names.slice(0, shown), ...rest].join(', ')}`
    })
    const text = lines.join('\n') || 'No tools are granted.'
    if (text.length <= room || shown === 0) return clip(text, room)
  }
}

/** The declarations of the `count` best matches, or without a query the names of all, in at most `limit` characters. */
export function searchTools(providers: readonly Provider[], query: string, count: number, limit: number): string {
  const room = limit - NOTE_ROOM
  if (wordsOf(query).length === 0) return overview(providers, room)
  const matches = rank(providers.flatMap(entriesOf), query.trim())
  if (matches.length === 0)
    return `No tool matches. These exist:\n${overview(providers, Math.min(room, providers.length * HINT_ROOM))}`
  let shown = Math.min(count, matches.length)
  let roomEach = room
  let text = declarations(matches.slice(0, shown), roomEach)
  // Fewer tools first, and less of a tool only when it is too large alone.
  while (text.length > room && roomEach > 0) {
    if (shown > 1) shown = Math.floor(shown * 0.75)
    else roomEach = Math.floor(roomEach / 2)
    text = declarations(matches.slice(0, shown), roomEach)
  }
  const rest = matches.length - shown
  return clip(text, room) + (rest > 0 ? `\n// ${rest} more matches are left out. Narrow the query to see them.` : '')
}
