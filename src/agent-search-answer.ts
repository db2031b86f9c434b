// The declarations that a search answers with, fitted to its room. Every cut is said, with the way to see more.
import { type Entry, keeper } from './agent-catalog.ts'
import {
  type Chosen,
  declare,
  joined,
  layOutFully,
  readTypes,
  rootsOf,
  signaturesOf,
  type Types,
  type Wording,
} from './agent-declare.ts'
import { clip } from './agent-render.ts'
import type { Part } from './agent-schema-graph.ts'
import { type Layout, openLayout } from './agent-schema-layout.ts'
import type { Listed, Match } from './agent-search-rank.ts'

const LEFT_OUT = 'These types are left out. Search for their names to see them.'
const SHORTENED = '// Some comments are cut. To read all of one tool or type, search for its name followed by #1.'
/** Of the room for types, what the inputs may take before the outputs get any. */
const INPUT_SHARE = 0.8
/** Characters of description that a tool keeps when room is short. */
const LEAST_ABOUT = 200
/** The shortest method, in characters. */
const LEAST_METHOD = 40

const keep = keeper<Types & { named: Map<string, Part> }>()

/** Every type has one name here, whichever search reaches it, and in whichever process. */
export const allTypes = (listed: Listed[]): ReturnType<typeof keep> =>
  keep(
    listed.map(({ catalog }) => catalog),
    listed.map(({ provider }) => provider.name).join(),
    () => {
      const types = readTypes(listed.map(({ provider, catalog }) => ({ provider, entries: catalog.entries })))
      const held = new Set(types.parts.flatMap(({ parts }) => parts))
      return { ...types, named: new Map([...held].map((part) => [types.nameOf(part), part])) }
    },
  )

const byProvider = (matches: Match[]): Chosen[] =>
  [...Map.groupBy(matches, ({ provider }) => provider)].map(([provider, own]) => ({
    provider,
    entries: own.flatMap(({ entry }) => entry ?? []),
  }))

function wordingWithin(room: number): Wording & { clipped: () => boolean } {
  let clipped = false
  const about: Wording['about'] = (described) => {
    const text = clip(described.description ?? '', room)
    clipped ||= text !== (described.description ?? '')
    return (described as Entry).needsApproval ? `${text}\nNeeds approval, for some or all calls.` : text
  }
  return { leftOut: LEFT_OUT, about, clipped: () => clipped }
}

/** All that is known of the tools and types, if `types` are the whole catalog's. */
export function declareFully(matches: Match[], asked: Part[], types: Types): string {
  const chosen = byProvider(matches)
  const layout = layOutFully([...asked, ...rootsOf(signaturesOf(chosen, types))], types)
  const { declarations, providers } = declare(chosen, asked, types, layout, wordingWithin(Infinity))
  // The tool itself belongs on the first page.
  return joined([providers, declarations])
}

/** Inputs first, then outputs. Whole comments go to what is nearest, and short ones make room for more types. */
function layOut(first: Part[], outputs: Part[], { nameOf }: Types, room: number): Layout {
  const share = outputs.length > 0 ? room * INPUT_SHARE : room
  const levels = [Infinity, 3, 2, 1].find((levels) => openLayout(nameOf).take(first, share, { levels }).whole) ?? 1
  function withInputs() {
    const layout = openLayout(nameOf)
    const near = layout.take(first, share, { levels }).spent
    return { layout, left: room - near - layout.take(first, share - near, { brief: true }).spent }
  }
  const trial = withInputs()
  if (levels === Infinity && trial.layout.take(outputs, trial.left).whole) return trial.layout
  const { layout, left } = withInputs()
  layout.take(first, left - layout.take(outputs, left, { brief: true }).spent, { brief: true })
  return layout
}

function fit(matches: Match[], asked: Part[], types: Types, room: number): string | undefined {
  const chosen = byProvider(matches)
  const signatures = signaturesOf(chosen, types)
  const first = [...asked, ...signatures.flatMap(({ input }) => input ?? [])]
  const outputs = signatures.map(({ output }) => output)
  const roomEach = Math.max(LEAST_ABOUT, Math.floor(room / 4 / (matches.length + chosen.length)))
  function attempt(roomForTypes: number) {
    const wording = wordingWithin(roomEach)
    const layout = layOut(first, outputs, types, roomForTypes)
    const { declarations, providers, shortened } = declare(chosen, asked, types, layout, wording)
    const text = joined([shortened || wording.clipped() ? SHORTENED : '', declarations, providers])
    return { text, answers: asked.length === 0 || asked.some(layout.has) }
  }
  const least = attempt(0).text.length
  // Fewer tools are better than many without their inputs.
  if (least > (matches.length > 1 ? room / 2 : room)) return undefined
  for (let left = room - least; ; left = Math.floor(left * 0.9)) {
    const { text, answers } = attempt(left)
    if (text.length <= room) return answers ? text : undefined
  }
}

/** As many of the matches as fit in `room` characters, and how many that is. No text, if not even one does. */
export function declareWithin(matches: Match[], asked: Part[], listed: Listed[], room: number) {
  let shown = Math.min(matches.length, Math.ceil(room / LEAST_METHOD))
  if (asked.length === 0) {
    // Most answers are whole, and those need not read the rest of the catalog.
    const chosen = byProvider(matches.slice(0, shown))
    const types = readTypes(chosen, 2 * room)
    const layout = openLayout(types.nameOf)
    if (types.complete && layout.take(rootsOf(signaturesOf(chosen, types)), Infinity).whole) {
      const { declarations, providers } = declare(chosen, [], types, layout, wordingWithin(Infinity))
      const text = joined([declarations, providers])
      if (text.length <= room) return { text, shown }
    }
  }
  for (const types = allTypes(listed); ; shown = Math.floor(shown * 0.75)) {
    const text = fit(matches.slice(0, shown), asked, types, room)
    if (text !== undefined || shown <= 1) return { text, shown }
  }
}
