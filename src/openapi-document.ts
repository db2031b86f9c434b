// An OpenAPI document's version and references, and what its schemas say of a value. Nothing is ever fetched.
import { isRecord } from './options-rules.ts'
import { resolveRef } from './schema-read.ts'
import { invalid } from './shared-errors.ts'

export type Fields = Record<string, unknown>

export const fieldsOf = (value: unknown): Fields => (isRecord(value) ? (value as Fields) : {})
export const listOf = (value: unknown): unknown[] => (Array.isArray(value) ? value : [])
export const textOf = (value: unknown): string => (typeof value === 'string' ? value.trim() : '')
/** YAML 1.2 reads `yes` as a string, and some generators put their booleans in quotes. */
export const isTrue = (value: unknown): boolean =>
  typeof value !== 'object' && /^(true|yes|y|on|1)$/i.test(String(value))

/** Throws an `invalid` fault that says what the document is instead. */
export function readDocument(given: unknown): Fields {
  if (!isRecord(given) || ArrayBuffer.isView(given) || given instanceof URL)
    throw invalid('The document must be an object: read it, and parse its JSON or YAML, first.')
  const { openapi, swagger, asyncapi } = given as Fields
  // YAML reads an unquoted 3.0 as the number 3.
  if (/^3($|\.[01]($|\.))/.test(String(openapi))) return given as Fields
  const versions = Object.entries({ OpenAPI: openapi, Swagger: swagger, AsyncAPI: asyncapi })
  const [kind, version] = versions.find(([, each]) => each) ?? []
  if (!kind) throw invalid('The document has no "openapi" field, so it is not OpenAPI 3.0 or 3.1.')
  throw invalid(`The document is ${kind} ${version}, and only OpenAPI 3.0 and 3.1 are supported. Convert it first.`)
}

/** What a `$ref` points at. Throws an `invalid` fault for one that leaves the document or leads nowhere. */
export function targetOf(document: Fields, ref: string): unknown {
  if (!ref.startsWith('#/'))
    throw invalid(`The $ref "${ref}" is not supported: only those that start with #/ are. Bundle the document first.`)
  const found = resolveRef(document, ref)
  if (found === undefined) throw invalid(`The $ref "${ref}" points at nothing in the document.`)
  return found
}

/** An object with its chain of references followed. What stands beside a `$ref` wins. */
export function follow(document: Fields, value: unknown): Fields {
  const seen = new Set<string>()
  let found = fieldsOf(value)
  while (typeof found.$ref === 'string') {
    const { $ref, ...beside } = found
    if (seen.has($ref)) throw invalid(`The $ref "${$ref}" leads only to itself.`)
    seen.add($ref)
    found = { ...fieldsOf(targetOf(document, $ref)), ...beside }
  }
  return found
}

export const isBinary = ({ format, contentMediaType, contentEncoding, type }: Fields): boolean =>
  format === 'binary' ||
  (contentMediaType !== undefined && !contentEncoding && (!type || contentMediaType === 'application/octet-stream'))

/** A schema and all those that it is made of, through references and these keywords. */
export function partsOf(document: Fields, schema: unknown, keywords = ['allOf', 'anyOf', 'oneOf']): Fields[] {
  const parts = new Set([schema])
  for (const part of parts) {
    const fields = fieldsOf(part)
    if (typeof fields.$ref === 'string') parts.add(resolveRef(document, fields.$ref))
    for (const each of keywords.flatMap((keyword) => listOf(fields[keyword]))) parts.add(each)
  }
  return [...parts].map(fieldsOf)
}

function ownTypes(part: Fields): unknown[] {
  if (isBinary(part)) return []
  const named = part.type ? [part.type].flat() : listOf(part.enum).map((each) => typeof (each ?? ''))
  return [...named, ...(part.properties ? ['object'] : []), ...(part.items ? ['array'] : [])]
}

export type Shape = ReturnType<typeof shapeOf>

/** What a schema says of a value, through all of its references and choices. */
export function shapeOf(document: Fields, schema: unknown) {
  const parts = partsOf(document, schema)
  const choices = parts.flatMap(({ anyOf, oneOf }) => [anyOf, oneOf].flatMap(listOf))
  const takesAnything = choices.some((choice) => partsOf(document, choice).flatMap(ownTypes).length === 0)
  const memberIn = ({ prefixItems, items, properties, additionalProperties }: Fields, key: string | number): unknown =>
    typeof key === 'number' ? (listOf(prefixItems)[key] ?? items) : (fieldsOf(properties)[key] ?? additionalProperties)
  return {
    schema,
    parts,
    /** The JSON types that it names. There are none if it, or one of its choices, takes anything. */
    types: takesAnything ? [] : [...new Set(parts.flatMap(ownTypes))],
    takesBytes: parts.some(isBinary),
    /** The shape of an object's property or a list's item. */
    member: (key: string | number) =>
      shapeOf(document, { anyOf: parts.map((part) => memberIn(part, key)).filter(Boolean) }),
  }
}
