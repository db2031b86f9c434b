// A JSON Schema as the draft of a TypeScript type. What a type cannot say, or what does not fit, widens to `unknown`.
// A draft is the type's text, with marks around its comments and a slot for each part that is drafted apart.
import { asList, asSchema, type Document, isSchema, quote, resolve, type Schema } from './schema-read.ts'
import { orElse } from './shared-errors.ts'
import { isIdentifier } from './shared-names.ts'

/** How much of one input, output or type a text shows. */
export interface Detail {
  comments: 'whole' | 'short' | 'none'
  /** Characters within which its first level is shown. */
  firstRoom: number
  /** Characters within which deeper levels are shown too, nearest first. */
  room: number
}

/** The marks of a slot and of a comment. No name, literal or comment can hold these control characters. */
const [PART, NOTE] = ['\0', '\x01']
/** A slot starts with `(` where its type may need brackets. */
const SLOT = new RegExp(`${PART}(\\(?)(.*?)${PART}`, 'g')
const MARKED_COMMENT = new RegExp(`${NOTE}(.*?)${NOTE}(\\s*)`, 'gs')
const LINE_WIDTH = 100
/** Characters that a short comment keeps. */
const SHORT_COMMENT = 100

/** Unquoted, a method called `new` would be a construct signature. */
export const memberName = (name: string): string => (isIdentifier(name) && name !== 'new' ? name : quote(name))

/** A doc comment and the line break after it, or nothing. No text can end it early. */
export function comment(text: unknown): string {
  if (typeof text !== 'string' || !text.trim()) return ''
  const safe = text.trim().replaceAll(PART, ' ').replaceAll(NOTE, ' ').replaceAll('*/', '*\\/')
  const lines = safe.split(/\r\n|[\n\r\u2028\u2029]/)
  return lines.length === 1 ? `/** ${lines[0]} */\n` : `/**\n${lines.map((line) => ` * ${line}\n`).join('')} */\n`
}

/** A comment that a draft can shorten. */
export const markedComment = (text: string, end: string): string =>
  text.trim() && `${NOTE}${comment(text).slice(0, -1)}${NOTE}${end}`

/** A text without the addresses of its links, cut after the last line, sentence or word that `length` has room for. */
export function shorten(text: string, length: number): string {
  const plain = text.replace(/\[([^[\]]*)\]\(http[^()\s]*\)/g, '$1').trim()
  if (plain.length <= length) return plain
  const start = plain.slice(0, length).replace(/[\ud800-\udbff]$/, '')
  return `${(/^.{10,}(?:\.(?= )|(?=\n))/s.exec(start) ?? /^.{10,}(?= )/s.exec(start))?.[0].trim() ?? start} …`
}

function shortComment(written: string): string {
  const text = written.slice(3, -2).replace(/\s+/g, ' ').replaceAll(' * ', ' ')
  const short = shorten(text, SHORT_COMMENT)
  const [fallback = ''] = short.includes('@default') ? [] : (/ @default \S{1,30}(?= @| $)/.exec(text) ?? [])
  // Taking out a link can bring a star and a slash together.
  return comment(short + fallback).trim()
}

/** A draft without the marks of its comments. With no comments, it is one line. */
export function withComments(draft: string, comments: Detail['comments']): string {
  if (comments === 'whole') return draft.replaceAll(NOTE, '')
  if (comments === 'short') return draft.replace(MARKED_COMMENT, (_, written, end) => shortComment(written) + end)
  const bare = draft.replace(MARKED_COMMENT, '')
  return bare.replace(/;\n *}/g, ' }').replace(/\n */g, ' ')
}

export const block = (members: string[]): string =>
  members.length === 0 ? '{}' : `{\n  ${members.join(';\n').replaceAll('\n', '\n  ')};\n}`

function objectText(members: string[]): string {
  const line = `{ ${members.join('; ')} }`
  const fits = members.length > 0 && line.length <= LINE_WIDTH && !line.includes('\n') && !line.includes(PART)
  return fits ? line : block(members)
}

/** Brackets a type unless it plainly needs none. Of a part, that is known only once it is filled in. */
function grouped(type: string): string {
  if (type.startsWith(PART) && type.indexOf(PART, 1) === type.length - 1) return `${PART}(${type.slice(1)}`
  return / [|&] |^\//.test(type) || type.startsWith(NOTE) ? `(${type})` : type
}

/** A draft with the texts in its slots, in order, each indented as its line is. */
export function fill(draft: string, texts: string[]): string {
  if (texts.length === 0) return draft
  let filled = 0
  const text = draft.replace(SLOT, (_, bracket, _number, at) => {
    const [indent] = /^(?: {2})*/.exec(draft.slice(draft.lastIndexOf('\n', at) + 1)) ?? []
    const type = texts[filled++] as string
    return (bracket ? grouped(type) : type).replaceAll('\n', `\n${indent}`)
  })
  const isPlainBlock = text.length < 2 * LINE_WIDTH && /^{\n(?: {2}\S.*;\n)+}$/.test(text)
  return isPlainBlock ? objectText(text.slice(4, -3).split(';\n  ')) : text
}

/** What a schema says that its type cannot, and its comment therefore does. */
const KEYWORDS =
  `default format contentEncoding contentMediaType pattern minimum exclusiveMinimum maximum exclusiveMaximum
  multipleOf minLength maxLength minItems maxItems uniqueItems minProperties maxProperties deprecated`.split(/\s+/)
const MAX_EXAMPLES = 5
/** A default or an example with more members than this is left out. */
const MAX_MEMBERS = 100
/** The most wrapped schemas whose descriptions one comment gathers. */
const MAX_LAYERS = 16
/** In characters. Beside a format, a longer pattern is taken to spell that format out, as Zod's do. */
const LONGEST_PATTERN = 60

const isPlainNull = ({ type, description }: Schema): boolean => (type === 'null' || type === 'NULL') && !description

/** Whether a union is one type, perhaps or null, so that one comment serves both. */
const sharesNotes = (choices: unknown[]): boolean =>
  choices.length === 1 || (choices.length === 2 && choices.map(asSchema).some(isPlainNull))

function tag(name: string, value: unknown): string[] {
  let members = 0
  function count(_: string, member: unknown): unknown {
    if (++members > MAX_MEMBERS) throw new RangeError('Too large to show')
    return member
  }
  // It may be too large, or not JSON.
  return value === undefined ? [] : orElse(() => [`@${name} ${quote(value, count)}`], [])
}

function saysSomething(schema: Schema, key: string): boolean {
  const value = schema[key]
  if (value === undefined || key === 'default') return value !== undefined
  if (key === 'pattern' && schema.format) return typeof value === 'string' && value.length <= LONGEST_PATTERN
  // A tuple's type shows how many members it has.
  const fixed = asList(schema.prefixItems ?? schema.items).length
  if (key.endsWith('Items') && fixed > 0 && typeof value === 'number') return value > fixed
  // Zod gives every integer these bounds.
  return value !== false && value !== Number.MAX_SAFE_INTEGER && value !== Number.MIN_SAFE_INTEGER
}

const tagsOf = (schema: Schema): string[] => [
  ...KEYWORDS.filter((key) => saysSomething(schema, key)).flatMap((key) => tag(key, schema[key])),
  ...[...asList(schema.examples).slice(0, MAX_EXAMPLES), schema.example].flatMap((each) => tag('example', each)),
]

/** Descriptions, then tags, of the schema and of those that it only wraps. */
export function notesOn(schema: unknown): string {
  const layers = new Set([asSchema(schema)])
  for (const { allOf, anyOf, oneOf } of layers) {
    const wrapped = [asList(allOf).slice(0, MAX_LAYERS), ...[anyOf, oneOf].map(asList).filter(sharesNotes)].flat()
    for (const each of wrapped) if (layers.size < MAX_LAYERS) layers.add(asSchema(each))
  }
  // A title names a constant, and elsewhere mostly repeats the property's name.
  const texts = [...layers].flatMap((layer) => ['const' in layer && layer.title, layer.description])
  const notes = new Set([...texts, ...[...layers].flatMap(tagsOf)])
  return [...notes].filter((note) => note && typeof note === 'string').join(' ')
}

interface Walk {
  document: Document
  /** A number for a schema that is drafted apart. It is `bare` where no object or array stands around it. */
  numberOf: (schema: Schema, hint: string, bare: boolean, ref?: string) => number | undefined
  /** Characters left to write. Visiting a schema costs some too, so every walk ends. */
  room: number
  /** The schemas being written, outermost first. */
  path: Set<unknown>
  /** The property being written. */
  key: string
}

/** Characters for one schema: about 15,000 tokens, far past any written for a model to read. */
export const SCHEMA_ROOM = 60_000
export const WHOLE: Detail = { comments: 'whole', firstRoom: Infinity, room: SCHEMA_ROOM }
/** The room that comments inside a type leave alone, so that they do not crowd out the types after them. */
const RESERVE = SCHEMA_ROOM / 2
/** Deeper than real schemas go, and shallow enough for any stack. */
export const MAX_DEPTH = 40
/** A union of more members than this may be worth a name. */
const FEW = 5
const LINK_COST = 40
const VISIT_COST = 8
const UNKNOWN = 'unknown'
const SCALARS = new Set(['string', 'number', 'boolean', 'null'])

function spend(walk: Walk, text: string): string | undefined {
  if (text.length > walk.room) return undefined
  walk.room -= text.length
  return text
}

function commentOn(walk: Walk, schema: unknown, room: number, end: string): string {
  if (room <= 0) return ''
  const text = notesOn(schema)
  if (text.length <= room) return spend(walk, markedComment(text, end)) ?? ''
  // Reading it was work too, and many members may share one huge description.
  walk.room -= Math.ceil(text.length / 1000)
  return ''
}

/** For a type that is no property's or alias's, and so has its comment just before it. */
const commentedType = (walk: Walk, schema: unknown, bare = false): string =>
  commentOn(walk, schema, walk.room - RESERVE, ' ') + typeOf(walk, schema, bare)

function link(walk: Walk, target: unknown, bare: boolean, ref?: string): string {
  if (!isSchema(target)) return target === false ? 'never' : UNKNOWN
  walk.room -= LINK_COST
  const number = walk.numberOf(target, typeof target.title === 'string' ? target.title : walk.key, bare, ref)
  return number === undefined ? UNKNOWN : PART + number + PART
}

/** Whether a schema is drafted apart, so that it can be shared. */
const isDraftedApart = ({ properties, enum: values, anyOf, oneOf }: Schema): boolean =>
  isSchema(properties) || [values, anyOf, oneOf].some((members) => asList(members).length > FEW)

function union(walk: Walk, items: unknown[], write: (item: unknown) => string): string {
  const members = new Set<string>()
  for (const item of items) {
    const member = walk.room > 0 ? write(item) : UNKNOWN
    if (member === UNKNOWN) return UNKNOWN
    walk.room -= 3
    members.add(member)
  }
  return [...members].join(' | ') || 'never'
}

function literal(walk: Walk, value: unknown): string {
  if (value === null || typeof value === 'string' || typeof value === 'boolean' || Number.isFinite(value))
    return spend(walk, quote(value)) ?? UNKNOWN
  if (!isSchema(value)) return UNKNOWN
  if (Array.isArray(value))
    return typeOf(walk, { prefixItems: value.map((each) => ({ const: each })), minItems: value.length, items: false })
  const properties = Object.fromEntries(Object.entries(value).map(([key, each]) => [key, { const: each }]))
  return inPlace(walk, { properties, required: Object.keys(value) }, false)
}

function arrayType(walk: Walk, { items, prefixItems, additionalItems, minItems, maxItems }: Schema): string {
  const [fixed, rest] = Array.isArray(items) ? [items, additionalItems] : [asList(prefixItems), items]
  if (fixed.length * VISIT_COST > walk.room) return 'unknown[]'
  // Few writers of a tuple give `minItems`, and none of them mean its members to be optional.
  const needed = typeof minItems === 'number' ? minItems : fixed.length
  const types = fixed.map((each) => commentedType(walk, each))
  const members = types.map((type, index) => (index < needed ? type : `${grouped(type)}?`))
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
    // The member's indentation takes room too.
    walk.room -= 2 * walk.path.size
    const property = Object.hasOwn(properties, key) ? properties[key] : true
    walk.key = key
    members.push(`${commentOn(walk, property, walk.room, '\n')}${name}${typeOf(walk, property)}`)
  }
  const { additionalProperties = !(schema.properties || schema.patternProperties || keys.size > 0) } = schema
  const others = [...Object.values(asSchema(schema.patternProperties)), additionalProperties].filter(Boolean)
  if (members.length < keys.size) {
    walk.room = 0
    members.push(`/** ${keys.size - members.length} more properties are left out. */\n[key: string]: unknown`)
  } else if (others.length > 0) {
    // An index signature has to admit every named member too.
    members.push(`[key: string]: ${keys.size > 0 ? UNKNOWN : union(walk, others, (each) => commentedType(walk, each))}`)
  }
  return objectText(members)
}

function impliedType(schema: Schema): string | undefined {
  if (schema.properties || schema.additionalProperties || schema.patternProperties || Array.isArray(schema.required))
    return 'object'
  return schema.items || schema.prefixItems ? 'array' : undefined
}

function ownType(walk: Walk, schema: Schema): string {
  const values = 'const' in schema ? [schema.const] : schema.enum
  if (Array.isArray(values)) {
    const { room } = walk
    const literals = union(walk, values, (value) => literal(walk, value))
    if (literals !== UNKNOWN) return literals
    // A list too long to show leaves half of what it used to the members after it.
    walk.room = (room + walk.room) / 2
  }
  const { type = impliedType(schema), anyOf, oneOf, allOf, $ref } = schema
  return union(walk, [type].flat(), (given) => {
    // Gemini's schemas spell their types in capitals.
    const name = typeof given === 'string' ? given.toLowerCase() : UNKNOWN
    if (name === 'array') return arrayType(walk, schema)
    if (name === 'integer') return 'number'
    if (name !== 'object') return SCALARS.has(name) ? name : UNKNOWN
    // Beside a union or a reference, a bare `type: 'object'` adds only noise.
    const isNoise = given === type && !impliedType(schema) && (anyOf || oneOf || allOf || $ref)
    return isNoise ? UNKNOWN : objectType(walk, schema)
  })
}

function typeOf(walk: Walk, schema: unknown, bare = false): string {
  // A schema whose references were already resolved may hold itself.
  const apart = walk.room > 0 && isSchema(schema) && (isDraftedApart(schema) || walk.path.has(schema))
  return apart ? link(walk, schema, bare) : inPlace(walk, schema, bare)
}

function inPlace(walk: Walk, schema: unknown, bare: boolean): string {
  walk.room -= VISIT_COST
  if (schema === false) return 'never'
  if (!isSchema(schema) || walk.room <= 0 || walk.path.size >= MAX_DEPTH) return UNKNOWN
  walk.path.add(schema)
  const inner = (each: unknown): string => typeOf(walk, each, bare)
  const { $ref, anyOf, oneOf, allOf } = schema
  const parts = [ownType(walk, schema)]
  if (typeof $ref === 'string') parts.push(link(walk, resolve(walk.document, $ref), bare, $ref))
  const commented = (each: unknown): string => commentedType(walk, each, bare)
  for (const choices of [anyOf, oneOf].map(asList))
    if (choices.length > 0) parts.push(union(walk, choices, sharesNotes(choices) ? inner : commented))
  for (const each of asList(allOf)) if (walk.room > 0) parts.push(inner(each))
  walk.path.delete(schema)
  const known = [...new Set(parts)].filter((part) => part !== UNKNOWN)
  if (known.length === 0) return UNKNOWN
  const type = known.length === 1 ? (known[0] as string) : known.map(grouped).join(' & ')
  return schema.nullable === true ? `${type} | null` : type
}

/** A schema's draft, the number behind each slot, and its cost in characters. An `outermost` one has its comment too. */
export function draftOf(schema: unknown, outermost: boolean, document: Document, numberOf: Walk['numberOf']) {
  const walk: Walk = { document, numberOf, room: SCHEMA_ROOM, path: new Set(), key: '' }
  const numbered = outermost ? commentedType(walk, schema) : inPlace(walk, schema, true)
  const numbers = [...numbered.matchAll(SLOT)].map(([, , number]) => Number(number))
  // The numbers come out, so that equal schemas have equal drafts.
  const draft = numbered.replace(SLOT, `${PART}$1#${PART}`)
  return { draft, numbers, cost: SCHEMA_ROOM - walk.room }
}
