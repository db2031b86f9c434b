// Which parts of a graph one text has room for, and which of those it declares under a name.
import { type Part, SMALL } from './agent-schema-graph.ts'
import { fill, slotsIn, withComments } from './agent-schema-text.ts'
import { MAX_DEPTH } from './agent-schema-types.ts'

export type Names = (part: Part) => string

interface Taken {
  note: string
  draft: string
  shortened: boolean
  cost: number
}

interface Taking {
  /** With short comments. */
  brief?: boolean
  /** As if nothing had been taken in before, and the root's own type whatever its size. */
  alone?: boolean
  /** Levels past which nothing is wanted. */
  levels?: number
}

export interface Layout {
  /** Takes in what the roots reach, nearest first, as far as `room` characters go. */
  take: (roots: Part[], room: number, how?: Taking) => { spent: number; whole: boolean }
  has: (part: Part) => boolean
  /** The declarations for what was taken in. `listed` are declared even if nothing else asks for a name. */
  write: (roots: Part[], listed: Part[], leftOut: string) => Written
}

export interface Written {
  typeOf: (root: Part) => string
  declarations: string[]
  shortened: boolean
}

const LONGEST_HINT = 60
/** About what a part costs that is only named: the name twice, and its `type … = unknown`. */
const stubCost = ({ provider, hint }: Part): number => 2 * (provider.length + Math.min(hint.length, LONGEST_HINT)) + 20

/** Gives each part a name of its own when it is first asked for. `first` have the pick. */
export function nameParts(first: Part[]): Names {
  const names = new Map<Part, string>()
  const taken = new Map<string, number>()
  function nameOf(part: Part): string {
    const known = names.get(part)
    if (known) return known
    const words = part.hint.slice(0, LONGEST_HINT).match(/[\p{ID_Start}\d]+/gu) ?? ['Item']
    // The prefix keeps a definition called Promise or Date from hiding the real one.
    const stem = [part.provider, ...words].join('_')
    const count = (taken.get(stem) ?? 0) + 1
    taken.set(stem, count)
    return names.set(part, count === 1 ? stem : `${stem}$${count}`).get(part) as string
  }
  first.forEach(nameOf)
  return nameOf
}

export function openLayout(nameOf: Names): Layout {
  const taken = new Map<Part, Taken>()
  const mentioned = new Set<Part>()

  function measure(part: Part, depth: number, brief: boolean): Taken {
    const [note, draft] = [withComments(part.note, brief), withComments(part.draft, brief)]
    const stubs = part.parts.reduce((sum, each) => sum + (mentioned.has(each) ? 0 : stubCost(each)), 0)
    const indents = part.referenced ? 0 : 2 * Math.min(depth, 4) * draft.split('\n').length
    // Written in place, it no longer needs its name.
    const saved = part.referenced || !mentioned.has(part) ? 0 : stubCost(part)
    const shortened = brief && note + draft !== withComments(part.note + part.draft, false)
    return { note, draft, shortened, cost: note.length + draft.length + stubs + indents - saved }
  }

  const take: Layout['take'] = (roots, room, { brief = false, alone = false, levels = Infinity } = {}) => {
    const depths = new Map(roots.map((root) => [root, 0]))
    let [spent, whole] = [0, true]
    for (const [part, depth] of depths) {
      const known = taken.get(part)
      const found = known ?? measure(part, depth, brief)
      const cost = known && !alone ? 0 : found.cost
      // Nothing can name an outermost part, which is seldom more than one slot.
      const optional = !part.outermost && !(alone && depth <= 1)
      if (optional && ((cost > 0 && spent + cost > room) || depth > MAX_DEPTH)) {
        whole = false
        continue
      }
      spent += cost
      taken.set(part, found)
      for (const each of part.parts) {
        mentioned.add(each)
        if (depth + 1 < levels && !depths.has(each)) depths.set(each, depth + 1)
      }
    }
    return { spent, whole }
  }

  const write: Layout['write'] = (roots, listed, leftOut) => {
    const uses = new Map(listed.map((part) => [part, 0]))
    const reached = new Set([...roots, ...listed])
    for (const part of reached)
      for (const number of slotsIn(taken.get(part)?.draft ?? '')) {
        const each = part.parts[number] as Part
        uses.set(each, (uses.get(each) ?? 0) + 1)
        reached.add(each)
      }
    // Every cycle has a part that is used twice and holds another, so what is written in place ends.
    const isLarge = ({ draft, parts }: Part): boolean => draft.length > SMALL || parts.some((each) => !each.referenced)
    const hasName = (part: Part): boolean =>
      part.referenced || !taken.has(part) || listed.includes(part) || (uses.get(part) !== 1 && isLarge(part))
    const textOf = (part: Part): string =>
      fill(taken.get(part)?.draft ?? 'unknown', (number) => {
        const each = part.parts[number] as Part
        return hasName(each) ? nameOf(each) : textOf(each)
      })
    const named = [...uses.keys()].filter(hasName)
    const declare = (part: Part): string => `${taken.get(part)?.note ?? ''}type ${nameOf(part)} = ${textOf(part)};`
    const [shown, missing] = [true, false].map((wanted) =>
      named.filter((part) => taken.has(part) === wanted).map(declare),
    )
    return {
      typeOf: textOf,
      declarations: [...(shown ?? []), ...(missing?.length ? [`// ${leftOut}`, ...missing] : [])],
      shortened: [...taken.values()].some(({ shortened }) => shortened),
    }
  }

  return { take, has: (part) => taken.has(part), write }
}
