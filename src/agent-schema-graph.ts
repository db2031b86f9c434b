// Many schemas as one graph of types, in which a schema that they share, or an equal copy of it, is one part.
import { notesOn } from './agent-schema-notes.ts'
import { type Document, definitionsOf, resolve, resolvesAlike } from './agent-schema-refs.ts'
import { markedComment, renumber, slot } from './agent-schema-text.ts'
import { draftOf, MAX_DEPTH, SCHEMA_ROOM } from './agent-schema-types.ts'
import type { Schema } from './agent-schema-values.ts'

/** A type that may be written in place, or be declared under a name. */
export interface Part {
  provider: string
  /** What to name it after. */
  hint: string
  /** Whether it is a `$ref`'s target, which always has a name, and its comment above that. */
  referenced: boolean
  /** Whether it is a tool's input or output as it stands in the method, which is always written in place. */
  outermost: boolean
  note: string
  /** Its slots are numbered as `parts` is. */
  draft: string
  parts: Part[]
}

interface Found extends Part {
  schema: unknown
  /** The parts that it names outside any object or array. */
  bare: Set<Found>
}

export interface Graph {
  /** The type of a tool's input or output. */
  add: (schema: unknown, provider: string, hint: string) => Part
  isComplete: () => boolean
  /** Makes equal parts one, and gives those that are left. Nothing can be added afterwards. */
  merge: () => Part[]
}

/** What one schema may add, since a getter can make one up for ever. Stripe's whole API is within both. */
const MAX_PARTS = 10_000
const MAX_WORK = 10_000_000
/** Characters of a draft that cost less to repeat than to name. */
export const SMALL = 120

function reaches(from: Found, to: Found): boolean {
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
  const nameOf = ({ referenced, draft, hint }: Part): string => (referenced && draft.length <= SMALL ? hint : '')
  let kinds = numbered(all.map((part) => `${part.outermost}${nameOf(part)}\n${part.note}\n${part.draft}`))
  for (let round = 0; round < 2 * MAX_DEPTH; round++) {
    const { numbers, count } = kinds
    kinds = numbered(links.map((to, at) => `${numbers[at]}:${to.map((each) => numbers[each])}`))
    if (kinds.count > count) continue
    const kept = new Map<number | undefined, Part>()
    for (const [at, part] of all.entries()) {
      const rival = kept.get(numbers[at])
      if (!rival || (part.referenced && !rival.referenced)) kept.set(numbers[at], part)
    }
    for (const [at, part] of all.entries()) part.parts = links[at]?.map((to) => kept.get(numbers[to]) as Part) ?? []
    return [...kept.values()]
  }
  return all
}

/** What is added after `allowed` characters of work stays `unknown`. */
export function openGraph(allowed: number): Graph {
  const all: Found[] = []
  /** By their definitions, so that tools with the same ones read each of them once. */
  const documents = new Map<unknown, Document & { found: Map<unknown, Found> }>()
  let work = 0

  function add(root: unknown, provider: string, rootHint: string): Part {
    const last = documents.get(definitionsOf(root))
    const document = last && resolvesAlike(last, root) ? last : { root, used: new Map(), found: new Map() }
    document.root = root
    documents.set(definitionsOf(root), document)
    const [first, most] = [all.length, Math.min(allowed, work + MAX_WORK)]

    function create(schema: unknown, hint: string): Found {
      const part = {
        schema,
        provider,
        hint,
        referenced: false,
        outermost: false,
        note: '',
        draft: 'unknown',
        parts: [],
        bare: new Set(),
      }
      return all[all.push(part as Found) - 1] as Found
    }

    function link(from: Found, schema: Schema, hint: string, bare: boolean, ref?: string): string | undefined {
      const to: Found = document.found.get(schema) ?? create(schema, hint || from.hint)
      document.found.set(schema, to)
      // TypeScript lets an alias recur only inside an object or an array.
      if (bare && reaches(to, from)) return undefined
      if (bare) from.bare.add(to)
      if (ref !== undefined && !to.referenced) {
        const notes = notesOn(schema)
        const note = notes.length <= SCHEMA_ROOM ? markedComment(notes, '\n') : ''
        Object.assign(to, { referenced: true, hint: /[^#/]*$/.exec(ref.slice(-200))?.[0] || to.hint, note })
        work += notes.length
      }
      const at = from.parts.indexOf(to)
      return slot(at < 0 ? from.parts.push(to) - 1 : at)
    }

    const use = Object.assign(create(root, rootHint), { outermost: true })
    // The loop also visits the parts that are added while it runs.
    for (let at = first; at < all.length && at - first < MAX_PARTS && work < most; at++) {
      const part = all[at] as Found
      const { draft, cost } = draftOf(part.schema, part.outermost, {
        resolve: (ref) => resolve(document, ref),
        link: (...given) => link(part, ...given),
      })
      // A union that widened to `unknown` has dropped the members before.
      const kept = new Map<number, number>()
      part.draft = renumber(draft, (number) => kept.get(number) ?? kept.set(number, kept.size).size - 1)
      part.parts = [...kept.keys()].map((number) => part.parts[number] as Part)
      work += cost
    }
    return use
  }

  return { add, isComplete: () => work < allowed, merge: () => mergeEqual(all) }
}
