// Chooses the media type that suits a tool's `body`, and writes it: as JSON, as a form, or as text or bytes unchanged.
import { contentsOf, plainJson, writeJson } from './agent-json.ts'
import { imageTypeOf } from './agent-render.ts'
import { type Fields, fieldsOf, textOf } from './openapi-document.ts'
import { BINARY_TYPE, type Media } from './openapi-operations.ts'
import { bufferOf, checkShape, checkStyled, convertValue, fits, isBytes, writeStyled } from './openapi-values.ts'

/** A multipart form names its own type, with its boundary. */
export type Body = { data: string | Blob | FormData; type?: string }

/** A file's type, by how it begins. */
const sniff = (bytes: ArrayBuffer): string | undefined =>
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
    return [
      (each) => json(each) && each.types.includes('string'),
      (each) => text(each) && !isFile(each),
      text,
      fittingJson,
    ]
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
