// Checks that a value has the shape of its schema, and writes it: as a parameter in each style, or as a body.
import { contentsOf, plainJson, writeJson } from './agent-json.ts'
import { imageTypeOf } from './agent-render.ts'
import { type Fields, fieldsOf, isTrue, type Shape, textOf } from './openapi-document.ts'
import { BINARY_TYPE, type Media, type Place, STYLES } from './openapi-operations.ts'
import { isBytes } from './options-modules.ts'

type Path = (string | number)[]
/** A multipart form names its own type, with its boundary. */
type Body = { data: string | Blob | FormData; type?: string }

/** What joins the words of a value that is not exploded, where that is no comma. */
const DELIMITERS: Record<string, string> = { spaceDelimited: '%20', pipeDelimited: '%7C' }
/** What `allowReserved` lets through: not `&`, `=`, `+` or `#`, which would end the value or change it. */
const RESERVED = /%(3A|2F|3F|40|24|2C|3B|5B|5D)/g

const bufferOf = (bytes: ArrayBuffer | ArrayBufferView): Buffer =>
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
const fits = ({ types }: Shape, value: unknown): boolean =>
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
function membersOf(value: unknown, label: string, delimiter: string | undefined, escaped: typeof wordOf): string[] {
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

/** A file's type, by how it begins. */
const sniff = (bytes: ArrayBuffer | ArrayBufferView): string | undefined =>
  bufferOf(bytes).toString('latin1', 0, 4) === '%PDF' ? 'application/pdf' : imageTypeOf(bufferOf(bytes))

const isRaw = (value: unknown): value is ArrayBuffer | string => typeof value === 'string' || isBytes(value)
const isForm = (value: unknown): boolean => fieldsOf(value) === value && !isBytes(value) && !(value instanceof Date)
/** A range such as `image/*`, or a list, is no type to send. */
const exactType = (type: unknown): string => (/[*,]/.test(textOf(type)) ? '' : textOf(type))

const hasStyle = (encoding: Fields): boolean => ['style', 'explode', 'allowReserved'].some((key) => key in encoding)

function formFields(value: unknown): [string, unknown][] {
  if (!isForm(value)) throw new TypeError("must be an object of the form's fields")
  return Object.entries(value as Fields).filter(([, each]) => each !== undefined)
}

/** Without a style, an object is sent as JSON, which the API can check. A list would lose all but one of its items. */
function convertField(media: Media, name: string, given: unknown): unknown {
  const value = convertValue(media, given, [name])
  const style = fieldsOf(media.encoding[name])
  const isList = Array.isArray(value) && !/json/i.test(textOf(style.contentType))
  if (hasStyle(style) ? typeof value === 'object' : isList) checkStyled(media.member(name), value, [name])
  return value
}

function formText(value: unknown, media: Media): string {
  const pairs = formFields(value).map(([name, given]) => {
    const { contentType, ...style } = fieldsOf(media.encoding[name])
    const field = convertField(media, name, given)
    const content = { [fieldsOf(field) === field ? 'application/json' : textOf(contentType)]: {} }
    return writeStyled('query', name, field, hasStyle(style) ? style : { content })
  })
  return pairs.filter(Boolean).join('&')
}

const listed = (value: unknown): unknown[] => (Array.isArray(value) || value instanceof Set ? [...value] : [value])

/** Whether a form's field is a file or a list of them, by its value or by its schema. */
function holdsFiles(form: Media, name: string, value: unknown): boolean {
  if (listed(value).some((part) => isBytes(part) || isBytes(fieldsOf(part).data))) return true
  const choices = [form.member(name), form.member(name).member(0)]
  // A field may take either a file or an object that refers to one.
  const takesObject = choices.some(({ parts }) => parts.some(({ type, properties }) => type === 'object' || properties))
  if (takesObject && listed(value).every((part) => isForm(part) && !isRaw(fieldsOf(part).data))) return false
  return value !== null && choices.some(({ takesBytes }) => takesBytes)
}

function multipart(value: unknown, media: Media): FormData {
  const form = new FormData()
  for (const [name, given] of formFields(value)) {
    const style = fieldsOf(media.encoding[name])
    const declared = exactType(style.contentType)
    const isJson = /[/+]json/i.test(declared)
    if (holdsFiles(media, name, given)) {
      for (const part of listed(given)) {
        const { data, filename, type, ...unknown } = isRaw(part) ? ({ data: part } as Fields) : fieldsOf(part)
        if (!isRaw(data) || Object.keys(unknown).length > 0)
          throw new TypeError(`${name} must be a file: a Uint8Array, a string or { data, filename?, type? }`)
        form.append(name, new Blob([data], { type: textOf(type) || declared }), textOf(filename) || name)
      }
    } else if (hasStyle(style)) {
      for (const pair of new URLSearchParams(formText({ [name]: given }, media))) form.append(...pair)
    } else {
      const field = convertField(media, name, given)
      for (const part of isJson ? [field] : listed(field)) {
        // With no file name, a part has a type and is still a field.
        if (isJson || (typeof part === 'object' && part !== null))
          form.append(name, new Blob([writeJson(part)], { type: isJson ? declared : 'application/json' }), '')
        else form.append(name, String(plainJson(part) ?? ''))
      }
    }
  }
  return form
}

/** Tests for the media type that suits a body, best first. */
function preferences(value: unknown, all: Media[]): ((media: Media) => boolean)[] {
  const isFile = ({ type, takesBytes }: Media): boolean => BINARY_TYPE.test(type) || takesBytes
  const raw = ({ kind }: Media): boolean => kind === 'raw'
  const json = ({ kind }: Media): boolean => kind === 'json'
  const fittingJson = (each: Media): boolean => json(each) && fits(each, value)
  if (isBytes(value)) return [({ type }) => type === sniff(value), (each) => raw(each) && isFile(each), raw]
  if (typeof value === 'string') {
    // JSON that was stringified by mistake must not go out as the XML or YAML of the same object.
    const isJsonText = /^\s*[[{]/.test(value) && all.some(json)
    const isStructured = (each: Media): boolean => /xml|yaml/i.test(each.type) || !fits(each, value)
    const text = (each: Media): boolean => raw(each) && !(isJsonText && !/json/i.test(each.type) && isStructured(each))
    const jsonString = (each: Media): boolean => json(each) && each.types.includes('string')
    return [jsonString, (each) => text(each) && !isFile(each), text, fittingJson]
  }
  const isPatch = Array.isArray(value) && value.every((step) => 'op' in fieldsOf(step) && 'path' in fieldsOf(step))
  const hasFiles = (each: Media) => isForm(value) && formFields(value).some((field) => holdsFiles(each, ...field))
  return [
    ({ type }) => isPatch && /json-patch/i.test(type),
    (each) => each.kind === 'multipart' && hasFiles(each),
    fittingJson,
    (each) => !json(each) && !raw(each) && isForm(value),
  ]
}

/** `named` is the Content-Type that the program gave, if it could. Throws an error that says what the body must be. */
export function writeBody(given: unknown, all: Media[], named: string | undefined): Body {
  const value = given instanceof Map || given instanceof Set ? contentsOf('', given) : given
  const offered = all.filter(({ type }) => type === named || !all.some((each) => each.type === named))
  const [media = offered[0] as Media] = preferences(value, offered).flatMap((test) => offered.filter(test))
  const { kind, type } = media
  if (kind === 'form') return { data: formText(value, media), type }
  if (kind === 'multipart') return { data: multipart(value, media) }
  if (kind === 'json') {
    const converted = convertValue(media, value)
    // Kubernetes declares every kind of patch as an object.
    if (!(Array.isArray(converted) && /json-patch/i.test(type))) checkShape(media, converted)
    return { data: writeJson(converted), type }
  }
  if (!isRaw(value)) throw new TypeError(`must be a string or a Uint8Array, which is sent as ${type}`)
  if (typeof value !== 'string') {
    const found = sniff(value)
    const inRange = found?.startsWith(type.replace('*', '')) ? found : 'application/octet-stream'
    return { data: new Blob([value]), type: exactType(type) || inRange }
  }
  const sent = exactType(type) || 'text/plain'
  return { data: value, type: /^text\/[^;]+$/.test(sent) && /\P{ASCII}/u.test(value) ? `${sent}; charset=utf-8` : sent }
}
