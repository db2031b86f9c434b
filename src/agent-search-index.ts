// Which tools of a catalog have each word, and where.
import { type Catalog, definitionOf, type Entry, keeper } from './agent-catalog.ts'
import { resolve } from './agent-schema-refs.ts'
import { asList, asSchema, type Schema } from './agent-schema-values.ts'
import type { Term } from './agent-search-query.ts'
import { wordReader } from './agent-search-words.ts'

export interface Place {
  entry: Entry
  /** From 0 to 1: more for each part of the tool that has the word, and for a telling one. */
  weight: number
  /** How much of the tool's name and summary the word is, from 0 to 1. A rare word is more of them. */
  share: number
}

export interface Index {
  places: Map<string, Place[]>
  /** The words of names and summaries, by each three letters in them. */
  holding: Map<string, Set<string>>
  /** How many words each tool's name has. */
  lengths: Map<Entry, number>
}

export const WEIGHTS = { name: 0.35, summary: 0.48, description: 0.2, parameter: 0.25 }
/** How much a word of like meaning or spelling counts, beside the word itself. */
const DERIVED = 0.9
const SYNONYM = 0.7
const SIMILAR = 0.6
/** Characters. What a description says later is seldom what the tool is for. */
const TEXT_READ = 2000
const SUMMARY_READ = 200

/** A description's first line or sentence. */
export const summaryOf = (text: string): string => text.slice(0, SUMMARY_READ).split(/[\n\r。]|\.\s/, 1)[0] ?? ''

/** The names, values and descriptions in a JSON Schema's first two levels, since an input's fields are often under `body`. */
function parametersOf({ tool }: Entry): string {
  const root = definitionOf(tool).inputSchema
  const document = { root, used: new Map() }
  function follow(given: unknown): Schema {
    const { $ref } = asSchema(given)
    return asSchema(typeof $ref === 'string' ? resolve(document, $ref) : given)
  }
  const membersOf = (schema: unknown) => Object.entries(asSchema(follow(schema).properties))
  const outer = membersOf(root)
  const members = [...outer, ...outer.flatMap(([, schema]) => membersOf(schema))]
  const words = members.flatMap(([name, schema]) => [name, ...asList(follow(schema).enum)])
  return [...words, ...members.map(([, schema]) => asSchema(schema).description)]
    .filter((text) => typeof text === 'string')
    .map((text) => text.slice(0, SUMMARY_READ))
    .join(' ')
    .slice(0, TEXT_READ)
}

function readTool(entry: Entry, wordsOf: (text: string) => string[]) {
  const text = (entry.description.trim() || entry.name).slice(0, TEXT_READ)
  const weights = new Map<string, number>()
  function read(part: string, weight: number): Set<string> {
    const words = new Set(wordsOf(part.replace(/https?:\/\/\S+/g, '')))
    for (const word of words) weights.set(word, 1 - (1 - (weights.get(word) ?? 0)) * (1 - weight))
    return words
  }
  read(parametersOf(entry), WEIGHTS.parameter)
  read(text, WEIGHTS.description)
  const headline = [read(entry.name, WEIGHTS.name), read(summaryOf(text), WEIGHTS.summary)]
  return { entry, weights, headline: headline.filter(({ size }) => size > 0) }
}

const rarity = (having: number, total: number): number => Math.log(1 + total / (1 + having))

function build({ entries }: Catalog): Index {
  const { places, holding, lengths }: Index = { places: new Map(), holding: new Map(), lengths: new Map() }
  const wordsOf = wordReader()
  const tools = entries.map((entry) => readTool(entry, wordsOf))
  const counts = new Map<string, number>()
  for (const { headline } of tools)
    for (const word of new Set(headline.flatMap((part) => [...part]))) counts.set(word, (counts.get(word) ?? 0) + 1)
  const sizeOf = (word: string): number => rarity(counts.get(word) ?? 0, entries.length)
  for (const { entry, weights, headline } of tools) {
    lengths.set(entry, headline[0]?.size ?? 1)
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
  return { places, holding, lengths }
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
