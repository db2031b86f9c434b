// What a schema says that its type cannot: the text of its comment.
import { asList, asSchema, quote, type Schema } from './agent-schema-values.ts'

const KEYWORDS =
  `default format contentEncoding contentMediaType pattern minimum exclusiveMinimum maximum exclusiveMaximum
  multipleOf minLength maxLength minItems maxItems uniqueItems minProperties maxProperties deprecated`.split(/\s+/)
const MAX_EXAMPLES = 5
/** Of a default or an example. One that has more is left out. */
const MAX_MEMBERS = 100
/** The schemas that one comment speaks for. */
const MAX_LAYERS = 16
/** In characters. Beside a format, a longer pattern is taken to spell that format out, as Zod's do. */
const LONGEST_PATTERN = 60

function isPlainNull(choice: unknown): boolean {
  const { type, description } = asSchema(choice)
  return (type === 'null' || type === 'NULL') && !description
}

/** Whether a union is one type, perhaps or null, so that the union's comment can speak for it. */
export const sharesNotes = (choices: unknown[]): boolean =>
  choices.length === 1 || (choices.length === 2 && choices.some(isPlainNull))

function tag(name: string, value: unknown): string[] {
  let members = 0
  try {
    const text = quote(value, (_, member) => {
      if (++members > MAX_MEMBERS) throw new RangeError('Too large to show')
      return member
    })
    return [`@${name} ${text}`]
  } catch {
    // Or it is not JSON.
    return []
  }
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

function tagsOf(schema: Schema): string[] {
  const examples = [...asList(schema.examples).slice(0, MAX_EXAMPLES), schema.example]
  return [
    ...KEYWORDS.flatMap((key) => (saysSomething(schema, key) ? tag(key, schema[key]) : [])),
    ...examples.flatMap((example) => (example === undefined ? [] : tag('example', example))),
  ]
}

/** Descriptions, then tags, of the schema and of those that it only wraps. */
export function notesOn(schema: unknown): string {
  const layers = new Set([asSchema(schema)])
  for (const { allOf, anyOf, oneOf } of layers) {
    const wrapped = [asList(allOf).slice(0, MAX_LAYERS), ...[anyOf, oneOf].map(asList).filter(sharesNotes)].flat()
    for (const each of wrapped) if (layers.size < MAX_LAYERS) layers.add(asSchema(each))
  }
  // A title names a constant, and elsewhere mostly repeats the property's name.
  const texts = [...layers].flatMap((layer) => ['const' in layer && layer.title, layer.description])
  return [...new Set([...texts, ...[...layers].flatMap(tagsOf)])]
    .filter((part) => part && typeof part === 'string')
    .join(' ')
}
