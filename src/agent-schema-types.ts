// JSON Schema as TypeScript types. What a type cannot say, or what does not fit, widens to `unknown`.
import { notesOn, sharesNotes } from './agent-schema-notes.ts'
import { asList, asSchema, isLiteral, isSchema, quote, type Schema } from './agent-schema-values.ts'
import { isIdentifier } from './shared-identifier.ts'

/** A `$ref`'s target. `bare` holds the aliases it names outside any object or array. */
interface Alias {
  name: string
  target: unknown
  bare: Set<Alias>
}

interface Walk {
  root: unknown
  /** Characters left to write. Visiting a schema costs some too, so every walk ends. */
  room: number
  /** The room that comments inside a type leave alone, so that they do not crowd out the types after them. */
  reserve: number
  aliases: Map<unknown, Alias>
  /** The schemas being written, outermost first. */
  path: Set<unknown>
  claimName: (hint: string) => string
}

/** Deeper than real schemas go, and shallow enough for any stack. */
const MAX_DEPTH = 40
/** Bounds the search for cycles, and the chain of aliases that `tsc` must follow. */
const MAX_ALIASES = 200
const VISIT_COST = 8
const UNKNOWN = 'unknown'
const SCALARS = new Set<unknown>(['string', 'number', 'boolean', 'null'])

/** Unquoted, a method called `new` would be a construct signature. */
export const memberName = (name: string): string => (isIdentifier(name) && name !== 'new' ? name : quote(name))

/** A doc comment and the line break after it, or nothing. No text can end it early. */
export function comment(text: unknown): string {
  if (typeof text !== 'string' || !text.trim()) return ''
  const lines = text
    .trim()
    .replaceAll('*/', '*\\/')
    .split(/\r\n|[\n\r\u2028\u2029]/)
  return lines.length === 1 ? `/** ${lines[0]} */\n` : `/**\n${lines.map((line) => ` * ${line}\n`).join('')} */\n`
}

export const block = (members: string[]): string =>
  members.length === 0 ? '{}' : `{\n  ${members.join(';\n').replaceAll('\n', '\n  ')};\n}`

function spend(walk: Walk, text: string): string | undefined {
  if (text.length > walk.room) return undefined
  walk.room -= text.length
  return text
}

function commentOn(walk: Walk, schema: unknown, room: number = walk.room): string {
  if (room <= 0) return ''
  const text = notesOn(schema)
  if (text.length <= room) return spend(walk, comment(text)) ?? ''
  // Reading it was work too, and many members may share one huge description.
  walk.room -= Math.ceil(text.length / 1000)
  return ''
}

/** For a type that is no property's or alias's, and so has its comment just before it. */
function commentedType(walk: Walk, schema: unknown, owner?: Alias): string {
  return commentOn(walk, schema, walk.room - walk.reserve).replace(/\n$/, ' ') + typeOf(walk, schema, owner)
}

/** Only references into the same document resolve. Nothing is fetched. */
function resolve(walk: Walk, ref: string): unknown {
  const { $id = '', $defs, definitions } = asSchema(walk.root)
  const local = typeof $id === 'string' && ref.startsWith($id) ? ref.slice($id.length) || '#' : ref
  if (local !== '#' && !local.startsWith('#/')) {
    const named = Object.values(asSchema($defs ?? definitions)).map(asSchema)
    walk.room -= named.length / VISIT_COST
    return named.find((each) => each.$id === ref || (typeof each.$anchor === 'string' && `#${each.$anchor}` === ref))
  }
  const unescaped = local.replace(/(%[\da-f]{2})+/gi, (run) => Buffer.from(run.replaceAll('%', ''), 'hex').toString())
  let found = walk.root
  for (const step of unescaped.split('/').slice(1)) {
    const key = step.replaceAll('~1', '/').replaceAll('~0', '~')
    found = isSchema(found) && Object.hasOwn(found, key) ? found[key] : undefined
  }
  return found
}

function reaches(from: Alias, to: Alias): boolean {
  const seen = new Set([from])
  for (const alias of seen) for (const next of alias.bare) seen.add(next)
  return seen.has(to)
}

/** `owner` is the alias being written, while nothing stands between it and this reference. */
function reference(walk: Walk, target: unknown, hint: string, owner: Alias | undefined): string {
  if (!isSchema(target)) return target === false ? 'never' : UNKNOWN
  let alias = walk.aliases.get(target)
  if (!alias) {
    if (walk.aliases.size >= MAX_ALIASES) return UNKNOWN
    alias = { name: walk.claimName(hint), target, bare: new Set() }
    walk.aliases.set(target, alias)
  }
  // TypeScript lets an alias recur only inside an object or an array.
  if (owner && reaches(alias, owner)) return UNKNOWN
  owner?.bare.add(alias)
  walk.room -= alias.name.length
  return alias.name
}

/** Brackets a type unless it plainly needs none. */
const grouped = (type: string): string => (/ [|&] |^\//.test(type) ? `(${type})` : type)

function union<Item>(walk: Walk, items: unknown[], write: (item: Item) => string): string {
  const members = new Set<string>()
  for (const item of items as Item[]) {
    const member = walk.room > 0 ? write(item) : UNKNOWN
    if (member === UNKNOWN) return UNKNOWN
    walk.room -= 3
    members.add(member)
  }
  return [...members].join(' | ') || 'never'
}

function literal(walk: Walk, value: unknown): string {
  if (isLiteral(value)) return spend(walk, quote(value)) ?? UNKNOWN
  if (!isSchema(value)) return UNKNOWN
  if (Array.isArray(value))
    return typeOf(walk, { prefixItems: value.map((each) => ({ const: each })), minItems: value.length, items: false })
  const properties = Object.fromEntries(Object.entries(value).map(([key, each]) => [key, { const: each }]))
  return typeOf(walk, { properties, required: Object.keys(value) })
}

function arrayType(walk: Walk, { items, prefixItems, additionalItems, minItems, maxItems }: Schema): string {
  const [fixed, rest] = Array.isArray(items) ? [items, additionalItems] : [asList(prefixItems), items]
  if (fixed.length * VISIT_COST > walk.room) return 'unknown[]'
  // Few writers of a tuple give `minItems`, and none of them mean its members to be optional.
  const needed = typeof minItems === 'number' ? minItems : fixed.length
  const members = fixed
    .map((each) => commentedType(walk, each))
    .map((type, index) => (index < needed ? type : `${grouped(type)}?`))
  const others = `${grouped(commentedType(walk, rest))}[]`
  if (members.length === 0) return others
  if (rest !== false && maxItems !== fixed.length) members.push(`...${others}`)
  return `[${members.join(', ')}]`
}

function objectType(walk: Walk, schema: Schema): string {
  const properties = asSchema(schema.properties)
  const required = new Set(asList(schema.required).filter((key) => typeof key === 'string'))
  const keys = new Set([...Object.keys(properties), ...required])
  const members: string[] = []
  for (const key of keys) {
    const name = spend(walk, `${memberName(key)}${required.has(key) ? '' : '?'}: `)
    if (name === undefined) break
    // Its indentation.
    walk.room -= 2 * walk.path.size
    const property = Object.hasOwn(properties, key) ? properties[key] : true
    members.push(`${commentOn(walk, property)}${name}${typeOf(walk, property)}`)
  }
  const { additionalProperties = !(schema.properties || schema.patternProperties || keys.size > 0) } = schema
  const others = [...Object.values(asSchema(schema.patternProperties)), additionalProperties].filter(Boolean)
  if (members.length < keys.size) {
    walk.room = 0
    members.push(`${comment(`${keys.size - members.length} more properties are left out.`)}[key: string]: unknown`)
  } else if (others.length > 0) {
    // An index signature has to admit every named member too.
    members.push(`[key: string]: ${keys.size > 0 ? UNKNOWN : union(walk, others, (each) => commentedType(walk, each))}`)
  }
  const line = `{ ${members.join('; ')} }`
  return members.length > 0 && line.length <= 100 && !line.includes('\n') ? line : block(members)
}

function impliedType(schema: Schema): string | undefined {
  if (schema.properties || schema.additionalProperties || schema.patternProperties || Array.isArray(schema.required))
    return 'object'
  return schema.items || schema.prefixItems ? 'array' : undefined
}

/** Gemini's schemas spell their types in capitals. */
const lowerCase = (type: unknown): unknown => (typeof type === 'string' ? type.toLowerCase() : type)

function ownType(walk: Walk, schema: Schema): string {
  const values = 'const' in schema ? [schema.const] : schema.enum
  if (Array.isArray(values)) {
    const { room } = walk
    const literals = union(walk, values, (value) => literal(walk, value))
    if (literals !== UNKNOWN) return literals
    // A list too long to show leaves half of what it used to the members after it.
    walk.room = (room + walk.room) / 2
  }
  const { type = impliedType(schema) } = schema
  // Beside a union or a reference, a bare `type: 'object'` adds only noise.
  if (
    lowerCase(type) === 'object' &&
    !impliedType(schema) &&
    (schema.anyOf || schema.oneOf || schema.allOf || schema.$ref)
  )
    return UNKNOWN
  return union(walk, Array.isArray(type) ? type : [type], (given) => {
    const each = lowerCase(given)
    if (each === 'object') return objectType(walk, schema)
    if (each === 'array') return arrayType(walk, schema)
    if (each === 'integer') return 'number'
    return SCALARS.has(each) ? (each as string) : UNKNOWN
  })
}

function typeOf(walk: Walk, schema: unknown, owner?: Alias): string {
  walk.room -= VISIT_COST
  if (schema === false) return 'never'
  if (!isSchema(schema) || walk.room <= 0 || walk.path.size >= MAX_DEPTH) return UNKNOWN
  // A schema whose references were already resolved holds itself.
  if (walk.path.has(schema)) return reference(walk, schema, '', owner)
  walk.path.add(schema)
  const inner = (each: unknown): string => typeOf(walk, each, owner)
  const { $ref, anyOf, oneOf, allOf } = schema
  const parts = [ownType(walk, schema)]
  if (typeof $ref === 'string')
    parts.push(reference(walk, resolve(walk, $ref), $ref.slice($ref.lastIndexOf('/') + 1), owner))
  const commented = (each: unknown): string => commentedType(walk, each, owner)
  for (const choices of [anyOf, oneOf].map(asList))
    if (choices.length > 0) parts.push(union(walk, choices, sharesNotes(choices) ? inner : commented))
  for (const each of asList(allOf)) if (walk.room > 0) parts.push(inner(each))
  walk.path.delete(schema)
  const known = [...new Set(parts)].filter((part) => part !== UNKNOWN)
  if (known.length === 0) return UNKNOWN
  const type = known.length === 1 ? (known[0] as string) : known.map(grouped).join(' & ')
  return schema.nullable === true ? `${type} | null` : type
}

/** A schema's type in about `room` characters, and the declarations of the aliases that it names. */
export function schemaType(root: unknown, room: number, claimName: Walk['claimName']): [type: string, ...string[]] {
  const walk: Walk = { root, room, reserve: room / 2, aliases: new Map(), path: new Set(), claimName }
  const type = commentedType(walk, root)
  const declarations: string[] = []
  // The loop also visits the aliases that are added while it runs.
  for (const alias of walk.aliases.values())
    declarations.push(`${commentOn(walk, alias.target)}type ${alias.name} = ${typeOf(walk, alias.target, alias)};`)
  return [type, ...declarations]
}
