// Tools as TypeScript declarations: the methods of their providers, with as much of their types as there is room for.
import { type CatalogTool, cacheByProviders, catalogOf, type Providers } from './agent-catalog.ts'
import { grantProviders } from './options-providers.ts'
import { checked } from './options-rules.ts'
import { type Chosen, type Part, readTypes, type Signature, SMALL, type Types } from './schema-graph.ts'
import { asList, asSchema } from './schema-read.ts'
import { block, comment, type Detail, fill, MAX_DEPTH, memberName, WHOLE, withComments } from './schema-types.ts'
import type { Provider } from './types.ts'

/** What a text shows of one tool. */
export type ToolView = { description: string; input: Detail; output: Detail }
type ViewOf = (tool: CatalogTool) => ToolView

const SHORTEST_METHOD = '  (input: {}): Promise<{}>;'.length

export const allOf = (provider: Provider): Chosen => ({ provider, tools: catalogOf(provider) })

/** Whether `tool()` may stand for `tool({})`. */
function needsNothing(schema: unknown): boolean {
  const { type, required, $ref, allOf, anyOf, oneOf } = asSchema(schema)
  return type === 'object' && asList(required).length === 0 && !($ref || allOf || anyOf || oneOf)
}

/** The parts that each root has room for, as they are to be written. */
function layOut(roots: Map<Part, Detail>) {
  const shown = new Map<Part, Pick<Part, 'note' | 'draft'>>()
  for (const [root, { comments, firstRoom, room }] of roots) {
    const depths = new Map([[root, root.outermost ? 0 : 1]])
    let spent = 0
    for (const [part, depth] of depths) {
      const { note, draft } = shown.get(part) ?? {
        note: withComments(part.note, comments),
        draft: withComments(part.draft, comments),
      }
      const further = [...new Set(part.parts)].filter((each) => !depths.has(each))
      const indents = part.referenced ? 0 : 2 * Math.min(depth, 4) * draft.split('\n').length
      // A part that it names may need a line of its own, to say that it is left out.
      const cost = further.reduce((sum, { name }) => sum + 2 * name.length, note.length + draft.length + indents)
      // Nothing can name an outermost part, which is seldom more than one slot.
      if (!part.outermost && (spent + cost > (depth === 1 ? firstRoom : room) || depth > MAX_DEPTH)) continue
      spent += cost
      shown.set(part, { note, draft })
      for (const each of further) depths.set(each, depth + 1)
    }
  }
  return shown
}

/** The `chosen` as globals, the types that they reach, and as `stubs` those with no room. `asked` are more to declare. */
export function declare(chosen: Chosen[], { signatures }: Types, viewOf: ViewOf, asked = new Map<Part, Detail>()) {
  const roots = new Map(asked)
  for (const tool of chosen.flatMap(({ tools }) => tools)) {
    const [{ input, output }, view] = [signatures.get(tool) as Signature, viewOf(tool)]
    if (input) roots.set(input, view.input)
    roots.set(output, view.output)
  }
  const shown = layOut(roots)
  const partsOf = (part: Part): Part[] => (shown.has(part) ? part.parts : [])
  const uses = new Map([...roots.keys()].map((root) => [root, 0]))
  // The loop also visits the parts that are added while it runs.
  for (const [part] of uses) for (const each of partsOf(part)) uses.set(each, (uses.get(each) ?? 0) + 1)

  function hasName(part: Part): boolean {
    const draft = shown.get(part)?.draft
    if (draft === undefined || part.referenced || asked.has(part)) return true
    // Every cycle has a part that is used twice and holds another, so what is written in place ends.
    return Number(uses.get(part)) > 1 && (draft.length > SMALL || part.parts.some((each) => !each.referenced))
  }

  const inSlot = (part: Part): string => (hasName(part) ? part.name : typeOf(part))
  const typeOf = (part: Part): string => fill(shown.get(part)?.draft ?? 'unknown', partsOf(part).map(inSlot))
  const declareType = (part: Part): string => `${shown.get(part)?.note ?? ''}type ${part.name} = ${typeOf(part)};`

  function declareProvider({ provider, tools }: Chosen): string {
    const head = `${comment(provider.description)}declare const ${provider.name}`
    const anyArguments = provider.positionalArgs === false ? 'input?: unknown' : '...args: unknown[]'
    if (!provider.tools) return `${head}: { [tool: string]: (${anyArguments}) => Promise<unknown> };`
    const methods = tools.map((tool) => {
      const { input, output } = signatures.get(tool) as Signature
      const parameters = input ? `input${needsNothing(input.schema) ? '?' : ''}: ${typeOf(input)}` : anyArguments
      return `${comment(viewOf(tool).description)}${memberName(tool.alias)}(${parameters}): Promise<${typeOf(output)}>`
    })
    return `${head}: ${block(methods)};`
  }

  const named = [...uses.keys()].filter(hasName)
  return {
    globals: chosen.map(declareProvider).join('\n\n'),
    declarations: named.filter((part) => shown.has(part)).map(declareType),
    stubs: named.filter((part) => !shown.has(part)).map(declareType),
  }
}

/** Characters that the declarations are known to have. At first that is the least that any schemas would give. */
const knownLength = cacheByProviders((providers) => ({
  length: providers
    .flatMap(catalogOf)
    .reduce((sum, { alias, description }) => sum + alias.length + description.trim().length + SHORTEST_METHOD, 0),
}))

/** The declarations, if they have at most `room` characters. */
export function describeWithin(providers: Providers, room: number): string | undefined {
  const known = knownLength(providers)
  // A sample of the tools often shows that all are too many. Only half of it counts, since more tools share more types.
  for (let step = 64, seen = 0; step > 1 && known.length <= room; step /= 8) {
    const sample = (provider: Provider) => ({ provider, tools: catalogOf(provider).filter(() => ++seen % step === 0) })
    known.length = Math.max(known.length, describeWhole(providers.map(sample)).length / 2)
  }
  if (known.length > room) return undefined
  const text = describeProviders(providers)
  known.length = text.length
  return text.length <= room ? text : undefined
}

/**
 * The TypeScript declarations of the providers, for a model to read. Types come from each tool's JSON Schema, or from
 * a Standard Schema's JSON Schema converter, and are `unknown` otherwise. Descriptions become comments, and a type
 * that tools share is declared once. Throws an `INVALID_REQUEST` error for providers that `execute` would refuse.
 *
 * @example
 * ```ts
 * import { describeProviders } from 'isolet'
 *
 * const shout = { description: 'Upper-cases', inputSchema: { type: 'string' }, execute: (s: string) => s.toUpperCase() }
 * console.log(describeProviders([{ name: 'text', tools: { shout } }]))
 * // declare const text: { shout(input: string): Promise<unknown> }, with the description as a comment
 * ```
 */
export function describeProviders(providers: readonly Provider[]): string {
  // Describing what no run would accept only hides the mistake until later.
  checked(() => grantProviders(providers))
  return describeWhole(providers.map(allOf))
}

function describeWhole(chosen: Chosen[]): string {
  const viewOf: ViewOf = ({ description }) => ({ description, input: WHOLE, output: WHOLE })
  const { globals, declarations, stubs } = declare(chosen, readTypes(chosen), viewOf)
  if (stubs.length > 0) stubs.unshift('// These types are left out, since a schema that reaches them is too large.')
  return [...declarations, ...stubs, globals].join('\n')
}
