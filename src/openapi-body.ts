// A tool's `body` as what is sent: JSON, a form, or text or bytes as they are.
import { plainJson, writeJson } from './agent-json.ts'
import { type Fields, fieldsOf, follow, listOf, textOf } from './openapi-document.ts'
import type { Media } from './openapi-operations.ts'
import { isBinary } from './openapi-schemas.ts'
import { pairsOf } from './openapi-styles.ts'

export interface Body {
  data: string | Blob | FormData
  /** A multipart form names its own, with its boundary. */
  type?: string
}

const isBytes = (value: unknown): value is ArrayBuffer => value instanceof ArrayBuffer || ArrayBuffer.isView(value)
const isRaw = (value: unknown): value is ArrayBuffer | string => typeof value === 'string' || isBytes(value)
const isForm = (value: unknown): boolean => fieldsOf(value) === value && !isBytes(value) && !(value instanceof Set)
/** A range such as `image/*`, or a list, is no type to send. */
const exactType = (type: unknown): string => (/[*,]/.test(textOf(type)) ? '' : textOf(type))

const hasStyle = (encoding: Fields): boolean => ['style', 'explode', 'allowReserved'].some((key) => key in encoding)

function formFields(value: unknown): [string, unknown][] {
  if (value instanceof Map) return formFields(Object.fromEntries(value))
  if (!isForm(value)) throw new TypeError("must be an object of the form's fields")
  return Object.entries(value as Fields).filter(([, each]) => each !== undefined)
}

function formText(value: unknown, { encoding }: Media): string {
  const pairs = formFields(value).flatMap(([name, given]) => {
    const { contentType, ...style } = fieldsOf(encoding[name])
    if (hasStyle(style)) return pairsOf(name, given, style)
    // Without a style, an object is JSON.
    const plain = plainJson(given)
    return pairsOf(name, given, {
      content: { [fieldsOf(plain) === plain ? 'application/json' : textOf(contentType)]: {} },
    })
  })
  return pairs.join('&')
}

/** Whether the form's schema has a file, or a list of them, under this name. */
function takesFile(document: Fields, form: unknown, name: string): boolean {
  const layers = new Set([form])
  for (const layer of layers) {
    const { properties, allOf, anyOf, oneOf } = follow(document, layer)
    const field = follow(document, fieldsOf(properties)[name])
    const choices = [field, field.items, ...listOf(field.anyOf), ...listOf(field.oneOf)]
    if (choices.some((each) => isBinary(follow(document, each)))) return true
    for (const each of [allOf, anyOf, oneOf].flatMap(listOf)) layers.add(each)
  }
  return false
}

function multipart(document: Fields, value: unknown, { schema, encoding }: Media): FormData {
  const form = new FormData()
  for (const [name, given] of formFields(value)) {
    const style = fieldsOf(encoding[name])
    const declared = exactType(style.contentType)
    const isFile = takesFile(document, schema, name)
    if (hasStyle(style) && !isFile && ![given].flat().some(isBytes)) {
      for (const pair of new URLSearchParams(pairsOf(name, given, style).join('&'))) form.append(...pair)
      continue
    }
    const isJson = !isFile && /[/+]json/i.test(declared)
    for (const part of !isJson && (Array.isArray(given) || given instanceof Set) ? given : [given]) {
      const { data, filename, type } = isRaw(part) ? ({ data: part } as Fields) : fieldsOf(part)
      if (isBytes(data) || (isFile && isRaw(data))) {
        form.append(name, new Blob([data], { type: textOf(type) || declared }), textOf(filename) || name)
        continue
      }
      const plain = plainJson(part)
      // With no file name, a part has a type and is still a field.
      if (isJson || (typeof plain === 'object' && plain !== null))
        form.append(name, new Blob([writeJson(part)], { type: isJson ? declared : 'application/json' }), '')
      else form.append(name, String(plain ?? ''))
    }
  }
  return form
}

/** Whether a body is what only this media type can carry: bytes, or a form with a file. */
function needs(document: Fields, value: unknown, { kind, schema }: Media): boolean {
  if (isBytes(value)) return kind === 'raw'
  if (kind !== 'multipart' || !isForm(value)) return false
  const isFile = (part: unknown): boolean => isBytes(part) || isBytes(fieldsOf(part).data)
  return formFields(value).some(
    ([name, given]) => [given].flat().some(isFile) || (given !== null && takesFile(document, schema, name)),
  )
}

/** Throws an error whose message says what the body must be. */
export function writeBody(document: Fields, value: unknown, best: Media & { others: Media[] }): Body {
  const media = best.others.find((each) => needs(document, value, each)) ?? best
  const { kind, type } = media
  if (kind === 'json') return { data: writeJson(value), type }
  if (kind === 'form') return { data: formText(value, media), type }
  if (kind === 'multipart') return { data: multipart(document, value, media) }
  if (!isRaw(value)) throw new TypeError(`must be a string or a Uint8Array, which is sent as ${type}`)
  if (typeof value !== 'string') return { data: new Blob([value]), type: exactType(type) || 'application/octet-stream' }
  const named = exactType(type) || 'text/plain'
  return {
    data: value,
    type: /^text\/[^;]+$/.test(named) && /\P{ASCII}/u.test(value) ? `${named}; charset=utf-8` : named,
  }
}
