// The schemas of many tools as one graph of types, in which a schema that they share, or an equal copy of it, is one part.
import type { CatalogTool } from './agent-catalog.ts'
import { type Document, definitionsOf, jsonSchemaOf, resolvesAlike, type Schema } from './schema-read.ts'
import { draftOf, MAX_DEPTH, markedComment, notesOn, SCHEMA_ROOM } from './schema-types.ts'
import type { Provider } from './types.ts'

/** A provider, and some of its tools. */
export type Chosen = { provider: Provider; tools: CatalogTool[] }

/** A type that may be written in place, or be declared under a name. */
export interface Part {
  /** Empty for one that no other part holds. */
  name: string
  /** The provider whose tools reach it, or `shared` if those of several do. */
  provider?: string
  /** What to name it after: its `$ref`, title or key, or else what its users' names have in common. */
  hint?: string | undefined
  /** Whether it is a `$ref`'s target, which always has a name, and its comment above that. */
  referenced: boolean
  /** Whether it is a tool's input or output as it stands in the method, which is always written in place. */
  outermost: boolean
  note: string
  draft: string
  /** One for each slot of the draft. */
  parts: Part[]
  schema: unknown
  /** The parts that it names outside any object or array. */
  bare: Set<Part>
}

export type Signature = { input: Part | undefined; output: Part }
export type Types = ReturnType<typeof readTypes>

export const SHARED = 'shared'
/** Bounds on what one schema may add, since a getter can make it endless. Stripe's whole API is within both. */
const MAX_PARTS = 10_000
const MAX_WORK = 10_000_000
/** Characters of a draft that cost less to repeat than to name. */
export const SMALL = 120
const LONGEST_HINT = 60

const wordsOf = (hint = ''): string[] => hint.slice(0, LONGEST_HINT).match(/[\p{ID_Start}\d]+/gu) ?? []

function commonWords(a: string | undefined, b: string | undefined): string | undefined {
  const shared = (word: string): boolean => wordsOf(b).includes(word)
  return a === b ? a : wordsOf(a).filter(shared).join('_')
}

function reaches(from: Part, to: Part): boolean {
  const seen = new Set([from])
  for (const part of seen) for (const next of part.bare) seen.add(next)
  return seen.has(to)
}

/** The same number for equal texts. */
function numbered(texts: string[]): { numbers: number[]; count: number } {
  const seen = new Map<string, number>()
  const numbers = texts.map((text) => seen.get(text) ?? seen.set(text, seen.size).size - 1)
  return { numbers, count: seen.size }
}

/** Parts are equal until their drafts, or parts of theirs, show that they differ. So equal cycles are found too. */
function mergeEqual(all: Part[]): Part[] {
  const places = new Map(all.map((part, at) => [part, at]))
  const links = all.map(({ parts }) => parts.map((part) => places.get(part) as number))
  // UserId and OrderId may both be a string, and then the name is all that they say.
  const nameOf = ({ referenced, draft, hint }: Part) => (referenced && draft.length <= SMALL ? hint : '')
  let kinds = numbered(all.map((part) => `${part.outermost}${nameOf(part)}\n${part.note}\n${part.draft}`))
  for (let round = 0; round < 2 * MAX_DEPTH; round++) {
    const { numbers, count } = kinds
    kinds = numbered(links.map((to, at) => `${numbers[at]}:${to.map((each) => numbers[each])}`))
    if (kinds.count > count) continue
    const kept = new Map<number | undefined, Part>()
    for (const [at, part] of all.entries()) {
      const rival = kept.get(numbers[at])
      if (!rival || (part.referenced && !rival.referenced)) kept.set(numbers[at], part)
      else if (!part.outermost && part.referenced === rival.referenced) rival.hint = commonWords(rival.hint, part.hint)
    }
    for (const [at, part] of all.entries()) part.parts = links[at]?.map((to) => kept.get(numbers[to]) as Part) ?? []
    return [...kept.values()]
  }
  return all
}

/** Passes the tools' names down to the parts that they reach, so that none is named after just one of its users. */
function nameAfterUsers(all: Part[]): void {
  const unnamed = new Set(all.filter(({ hint }) => hint === undefined))
  const changed = new Set(all.filter(({ outermost }) => outermost))
  for (const user of changed) {
    changed.delete(user)
    for (const part of user.parts) {
      const provider = (part.provider ?? user.provider) === user.provider ? user.provider : SHARED
      const hint = unnamed.has(part) ? commonWords(part.hint ?? user.hint, user.hint) : part.hint
      if (provider !== part.provider || hint !== part.hint) changed.add(Object.assign(part, { provider, hint }))
    }
  }
}

/** Gives each part that another holds a name of its own. Those of `$ref`s choose first. */
function nameParts(parts: Part[]): void {
  const counts = new Map<string, number>()
  const held = [...new Set(parts.flatMap((part) => part.parts))]
  for (const part of held.sort((a, b) => Number(b.referenced) - Number(a.referenced))) {
    // The prefix keeps a definition called Promise or Date from hiding the real one.
    const stem = `${part.provider}_${wordsOf(part.hint).join('_') || 'Item'}`
    const count = (counts.get(stem) ?? 0) + 1
    counts.set(stem, count)
    part.name = count === 1 ? stem : `${stem}$${count}`
  }
}

/** Reads the tools' schemas, until that has been `allowed` characters of work. `complete` says that it read all. */
export function readTypes(chosen: Chosen[], allowed: number = Infinity) {
  const all: Part[] = []
  /** By their definitions, so that tools with the same ones read each of them once. `found` has places in `all`. */
  const documents = new Map<unknown, Document & { found: Map<Schema, number> }>()
  let work = 0

  function create(schema: unknown, hint: string | undefined): number {
    const blank = { name: '', referenced: false, outermost: false, note: '', draft: 'unknown', parts: [] }
    return all.push({ ...blank, schema, hint, bare: new Set() }) - 1
  }

  /** The type of a tool's input or output. */
  function add(provider: string, tool: CatalogTool, side: 'input' | 'output'): Part {
    const root = jsonSchemaOf(tool[`${side}Schema`], side)
    const last = documents.get(definitionsOf(root))
    const document = last && resolvesAlike(last, root) ? last : { root, used: new Map(), found: new Map() }
    document.root = root
    documents.set(definitionsOf(root), document)

    function link(from: Part, schema: Schema, hint: string, bare: boolean, ref?: string): number | undefined {
      const number = document.found.get(schema) ?? create(schema, hint || undefined)
      document.found.set(schema, number)
      const to = all[number] as Part
      // TypeScript lets an alias recur only inside an object or an array.
      if (bare && reaches(to, from)) return undefined
      if (bare) from.bare.add(to)
      if (ref !== undefined && !to.referenced) {
        const notes = notesOn(schema)
        const note = notes.length <= SCHEMA_ROOM ? markedComment(notes, '\n') : ''
        Object.assign(to, { referenced: true, hint: /[^#/]*$/.exec(ref.slice(-200))?.[0] || to.hint, note })
        work += notes.length
      }
      return number
    }

    const [first, most] = [create(root, `${tool.alias}_${side}`), Math.min(allowed, work + MAX_WORK)]
    const use = Object.assign(all[first] as Part, { provider, outermost: true })
    // The loop also visits the parts that are added while it runs.
    for (let at = first; at < all.length && at - first < MAX_PARTS && work < most; at++) {
      const part = all[at] as Part
      const { draft, numbers, cost } = draftOf(part.schema, part.outermost, document, link.bind(null, part))
      Object.assign(part, { draft, parts: numbers.map((number) => all[number]) })
      work += cost
    }
    return use
  }

  const signatures = new Map<CatalogTool, Signature>()
  for (const { provider, tools } of chosen)
    for (const tool of tools.filter((each) => !signatures.has(each)))
      signatures.set(tool, {
        input: tool.inputSchema && add(provider.name, tool, 'input'),
        output: add(provider.name, tool, 'output'),
      })
  const parts = mergeEqual(all)
  nameAfterUsers(all)
  nameParts(parts)
  return { signatures, parts, complete: work < allowed }
}
