// Checks that a value has the shape of its schema, and writes it for a path, a query, a header or a cookie, in each style.
import { contentsOf, plainJson, writeJson } from './agent-json.ts'
import { type Fields, fieldsOf, isTrue, type Shape } from './openapi-document.ts'

type Path = (string | number)[]
type Escape = (word: unknown) => string
export type Place = keyof typeof STYLES

/** The first of each is its default. Where parameters share a name, the first place keeps it. */
export const STYLES = {
  path: ['simple', 'label', 'matrix'],
  query: ['form', 'spaceDelimited', 'pipeDelimited', 'deepObject'],
  header: ['simple'],
  cookie: ['form'],
}

/** What joins the words of a value that is not exploded, where that is no comma. */
const DELIMITERS: Record<string, string> = { spaceDelimited: '%20', pipeDelimited: '%7C' }
/** What `allowReserved` lets through: not `&`, `=`, `+` or `#`, which would end the value or change it. */
const RESERVED = /%(3A|2F|3F|40|24|2C|3B|5B|5D)/g

export const isBytes = (value: unknown): value is ArrayBuffer =>
  value instanceof ArrayBuffer || ArrayBuffer.isView(value)

export const bufferOf = (bytes: ArrayBuffer | ArrayBufferView): Buffer =>
  ArrayBuffer.isView(bytes) ? Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength) : Buffer.from(bytes)

const problemAt = (path: Path, problem: string): TypeError => new TypeError(`${path.join('.')} ${problem}`.trim())

/** A Date or bytes, for which JSON has no type, in the form that the schema asks for. */
function convertLeaf(root: Shape, value: Date | ArrayBuffer, path: Path): unknown {
  const { parts, types } = path.reduce((parent, key) => parent.member(key), root)
  const formats = parts.flatMap(({ format, contentEncoding }) => [format, contentEncoding])
  if (value instanceof Date) {
    if (Number.isNaN(value.getTime())) throw problemAt(path, 'is an invalid Date')
    if (!types.includes('string') && types.some((type) => type === 'integer' || type === 'number'))
      throw problemAt(path, 'must be a number, but got a Date')
    const text = value.toISOString()
    return formats.includes('date') && !formats.includes('date-time') ? text.split('T')[0] : text
  }
  if (formats.includes('byte') || formats.includes('base64')) return bufferOf(value).toString('base64')
  if (formats.includes('base64url')) return bufferOf(value).toString('base64url')
  if (types.includes('array')) return [...bufferOf(value)]
  throw problemAt(path, 'cannot be bytes. Give the text that the API asks for, such as base64')
}

/** A value with its lists as arrays, and its Dates and bytes as the schema asks for them. Throws for one that has no such form. */
export function convertValue(root: Shape, value: unknown, path: Path = []): unknown {
  if ([Date, ArrayBuffer, DataView, Uint8Array].some((kind) => value instanceof kind))
    return convertLeaf(root, value as Date, path)
  const contents = typeof value === 'object' ? contentsOf('', value) : value
  const convert = (member: unknown, key: string | number): unknown => convertValue(root, member, [...path, key])
  if (Array.isArray(contents)) return Array.from(contents, convert)
  if (typeof contents !== 'object' || contents === null) return contents
  return Object.fromEntries(Object.entries(contents).map(([key, member]) => [key, convert(member, key)]))
}

const KINDS: Fields = { array: 'a list', object: 'an object' }
const kindOf = (value: unknown): unknown => KINDS[Array.isArray(value) ? 'array' : typeof value]

/** Whether a converted value is a list, an object or a single value, as these types want. The API checks the rest. */
export const fits = ({ types }: Shape, value: unknown): boolean =>
  value === null ||
  types.every((type) => type === 'null') ||
  types.some((type) => type !== 'null' && KINDS[String(type)] === kindOf(value))

export function checkShape(shape: Shape, value: unknown, path: Path = []): void {
  if (fits(shape, value)) return
  const got = kindOf(value) ?? `a ${typeof value}`
  const advice = typeof value === 'string' && /^\s*[[{]/.test(value) ? '. Give the value itself, and not its JSON' : ''
  throw problemAt(path, `must be of type ${shape.types.join(' or ')}, but got ${got}${advice}`)
}

/** A style writes any shape, so the API would not see a wrong one, and could take a filter for missing. */
export function checkStyled(shape: Shape, value: unknown, path: Path = []): void {
  function check(own: Shape, given: unknown, at: Path): void {
    // A single value and a list of only that are written alike.
    const items = [given].flat()
    const isSingle = items.length === 1 && typeof items[0] !== 'object'
    if (!isSingle || !own.types.includes('array')) checkShape(own, isSingle ? items[0] : given, at)
  }
  check(shape, value, path)
  // What lies deeper keeps its structure, so the API can check it.
  for (const [key, member] of Array.isArray(value) ? value.entries() : Object.entries(fieldsOf(value))) {
    if (member !== undefined) check(shape.member(key), member, [...path, key])
    else if (Array.isArray(value)) throw problemAt([...path, key], 'is undefined')
  }
}

/** No style says how to write what is nested, so that is JSON. */
const wordOf = (value: unknown): string =>
  value === null ? '' : typeof value === 'object' ? JSON.stringify(value) : String(value)

/** A parameter with `content` has a media type in place of a style. */
export const isJsonContent = ({ content }: Fields): boolean => /[/+]json/i.test(Object.keys(fieldsOf(content))[0] ?? '')

function deepPairs(name: string, value: unknown): string[] {
  const members = typeof value === 'object' && value !== null ? Object.entries(value) : []
  if (members.length > 0) return members.flatMap(([key, each]) => deepPairs(`${name}[${key}]`, each))
  if (fieldsOf(value) === value) return []
  // An empty value is how such APIs are told to empty a list.
  return [`${encodeURIComponent(name)}=${Array.isArray(value) ? '' : encodeURIComponent(wordOf(value))}`]
}

/** A value's words after `label`, joined by `delimiter`. Without one it is exploded, and an object's are `key=value`. */
function membersOf(value: unknown, label: string, delimiter: string | undefined, escaped: Escape): string[] {
  const entries = fieldsOf(value) === value && Object.entries(value as Fields)
  if (delimiter) return [label + (entries || [value]).flat().map(escaped).join(delimiter)]
  if (!entries) return [value].flat().map((each) => label + escaped(each))
  // Servers that bind a query to an object expect a list in it as a repeated key.
  return entries.flatMap(([key, each]) => [each].flat().map((one) => `${escaped(key)}=${escaped(one)}`))
}

/** Writes a parameter, or a form's field, as its `fields` say. It is escaped, except in a header. */
export function writeStyled(place: Place, name: string, given: unknown, fields: Fields): string {
  const { style = STYLES[place][0], explode = style === 'form', allowReserved } = fields
  const value = isJsonContent(fields) ? writeJson(given) : plainJson(given)
  if (style === 'deepObject') return deepPairs(name, value).join('&')
  function escaped(word: unknown): string {
    if (place === 'header') return wordOf(word)
    const text = encodeURIComponent(wordOf(word))
    return isTrue(allowReserved) && place !== 'path' ? text.replace(RESERVED, decodeURIComponent) : text
  }
  const isNamed = place === 'query' || place === 'cookie'
  const label = isNamed || style === 'matrix' ? `${encodeURIComponent(name)}=` : ''
  const members = membersOf(value, label, isTrue(explode) ? undefined : (DELIMITERS[String(style)] ?? ','), escaped)
  if (isNamed) return members.join(place === 'query' ? '&' : '; ')
  if (style === 'matrix') return members.map((each) => `;${each.replace(/=$/, '')}`).join('')
  return style === 'label' ? `.${members.join('.')}` : members.join(',')
}
