// Which tools of a catalog have each word, and where.
import { type Catalog, definitionOf, type Entry, keeper } from './agent-catalog.ts'
import { asList, asSchema } from './agent-schema-values.ts'
import type { Term } from './agent-search-query.ts'
import { wordReader } from './agent-search-words.ts'

export interface Place {
  entry: Entry
  /** Of the most telling part of the tool that has the word. */
  weight: number
  /** How much of the tool's name and summary the word is, from 0 to 1. A rare word is more of them. */
  share: number
}

export interface Index {
  places: Map<string, Place[]>
  /** The words of names and summaries, by each three letters in them. */
  holding: Map<string, Set<string>>
}

export const WEIGHTS = { name: 1, summary: 0.9, field: 0.6, rest: 0.3, parameter: 0.25 }
/** How much a word of like meaning or spelling counts, beside the word itself. */
const DERIVED = 0.9
const SYNONYM = 0.7
const SIMILAR = 0.6
/** Characters. What a description says later is seldom what the tool is for. */
const TEXT_READ = 2000
const SUMMARY_READ = 200

/** A description's first line or sentence. */
export const summaryOf = (text: string): string => text.slice(0, SUMMARY_READ).split(/[\n\r。]|\.\s/, 1)[0] ?? ''

/** The names in a JSON Schema's first two levels, since an input's fields are often under `body`. */
function parametersOf({ tool }: Entry): string {
  const membersOf = (schema: unknown) => Object.entries(asSchema(asSchema(schema).properties))
  const outer = membersOf(definitionOf(tool).inputSchema)
  const members = [...outer, ...outer.flatMap(([, schema]) => membersOf(schema))]
  const words = members.flatMap(([name, schema]) => [name, ...asList(asSchema(schema).enum)])
  return words
    .filter((word) => typeof word === 'string')
    .join(' ')
    .slice(0, TEXT_READ)
}

function readTool(entry: Entry, wordsOf: (text: string) => string[]) {
  const text = entry.description.trim().slice(0, TEXT_READ)
  const [name, summary] = [new Set(wordsOf(entry.name)), new Set(wordsOf(summaryOf(text)))]
  const weights = new Map<string, number>()
  const parameters = wordsOf(parametersOf(entry))
  for (const word of parameters) weights.set(word, WEIGHTS.parameter)
  for (const word of wordsOf(text.replace(/https?:\/\/\S+/g, ''))) weights.set(word, WEIGHTS.rest)
  // A tool that updates a thing is the way to change each of its fields, which its summary seldom names.
  if (name.has('updat') || name.has('edit')) for (const word of parameters) weights.set(word, WEIGHTS.field)
  for (const word of summary) weights.set(word, WEIGHTS.summary)
  for (const word of name) weights.set(word, WEIGHTS.name)
  return { entry, weights, headline: [name, summary].filter(({ size }) => size > 0) }
}

export const rarity = (having: number, total: number): number => Math.log(1 + total / (1 + having))

function build({ entries }: Catalog): Index {
  const { places, holding }: Index = { places: new Map(), holding: new Map() }
  const wordsOf = wordReader()
  const tools = entries.map((entry) => readTool(entry, wordsOf))
  const counts = new Map<string, number>()
  for (const { headline } of tools)
    for (const word of new Set(headline.flatMap((part) => [...part]))) counts.set(word, (counts.get(word) ?? 0) + 1)
  const sizeOf = (word: string): number => rarity(counts.get(word) ?? 0, entries.length)
  for (const { entry, weights, headline } of tools) {
    const shares = new Map<string, number>()
    for (const part of headline) {
      const whole = [...part].reduce((sum, word) => sum + sizeOf(word), 0) * headline.length
      for (const word of part) shares.set(word, (shares.get(word) ?? 0) + sizeOf(word) / whole)
    }
    for (const [word, weight] of weights) {
      if (!places.has(word)) places.set(word, [])
      places.get(word)?.push({ entry, weight, share: shares.get(word) ?? 0 })
    }
  }
  for (const word of counts.keys())
    for (let at = 0; at < word.length; at++) {
      // A character outside the alphabets may be a word alone.
      const key = word.length === 2 && /^\p{Lo}/u.test(word) ? word.charAt(at) : word.slice(at, at + 3)
      holding.set(key, (holding.get(key) ?? new Set<string>()).add(word))
    }
  return { places, holding }
}

const keep = keeper<Index>()

export const indexOf = (catalog: Catalog): Index => keep([catalog], '', () => build(catalog))

/** The same for the stems of `protect` and `protection`, or of `review` and `reviewer`. */
const rootOf = (stem: string): string => stem.replace(/(?<=.{4})(?:at(?:ion|or)?|ion|ment|er|or|e|abl|ability)$/, '')

/** A part of a compound, as in `zipball`, or another ending, in any language. */
function isSimilar(word: string, other: string): boolean {
  if (word.length < 4) return /^\p{Lo}/u.test(word) || (word.length === 3 && other.startsWith(word))
  return (word.length > 4 && other.includes(word)) || other.startsWith(word.slice(0, Math.max(5, word.length - 2)))
}

/** The words that a query's word may stand for, each with how much it counts. */
export function formsOf({ word, synonyms }: Term, { places, holding }: Index): Map<string, number> {
  const forms = new Map<string, number>()
  const near = (to: string): string[] => (/\d/.test(to) ? [] : [...(holding.get(to.slice(0, 3)) ?? [])])
  const derived = (from: string): string[] => near(from).filter((other) => rootOf(other) === rootOf(from))
  for (const other of near(word)) if (isSimilar(word, other)) forms.set(other, SIMILAR)
  // Unless a tool has the very word, "rebuild" is about builds and "unprotect" about protection.
  if (!places.has(word)) for (const other of derived(word.replace(/^(?:re|un)(?=.{4})/, ''))) forms.set(other, SIMILAR)
  for (const other of synonyms) forms.set(other, SYNONYM)
  for (const other of derived(word)) forms.set(other, DERIVED)
  return forms.set(word, 1)
}
