// A value as the text of a path, a query, a header or a cookie, in each of OpenAPI's styles.
import { plainJson, writeJson } from './agent-json.ts'
import { type Fields, fieldsOf } from './openapi-document.ts'

/** The first of each is its default. Where parameters share a name, the first place keeps it. */
export const STYLES: Record<'path' | 'query' | 'header' | 'cookie', string[]> = {
  path: ['simple', 'label', 'matrix'],
  query: ['form', 'spaceDelimited', 'pipeDelimited', 'deepObject'],
  header: ['simple'],
  cookie: ['form'],
}

const DELIMITERS: Fields = { spaceDelimited: '%20', pipeDelimited: '%7C' }
/** What `allowReserved` lets through: not `&`, `=`, `+` or `#`, which would end the value or change it. */
const RESERVED = /%(3A|2F|3F|40|24|2C|3B|5B|5D)/g

type Escape = (text: string) => string

/** No style says how to write what is nested, so that is JSON. */
const wordOf = (value: unknown): string =>
  value === null ? '' : typeof value === 'object' ? JSON.stringify(value) : String(value)

/** A parameter with `content` has a media type in place of a style. */
function plainValue(value: unknown, { content }: Fields): unknown {
  return /[/+]json/i.test(Object.keys(fieldsOf(content))[0] ?? '') ? writeJson(value) : plainJson(value)
}

/** The escaped members of a value. Exploded, an object's are `key=value`. */
function membersOf(value: unknown, explode: boolean, escaped: Escape): string[] {
  if (typeof value !== 'object' || value === null || Array.isArray(value))
    return (Array.isArray(value) ? value : [value]).map((each) => escaped(wordOf(each)))
  const pairs = Object.entries(value).map(([key, each]) => [escaped(key), escaped(wordOf(each))])
  return explode ? pairs.map((pair) => pair.join('=')) : pairs.flat()
}

function namedMembers(name: string, value: unknown, explode: boolean, delimiter: string, escaped: Escape): string[] {
  const members = membersOf(value, explode, escaped)
  if (explode && fieldsOf(value) === value) return members
  return (explode ? members : [members.join(delimiter)]).map((each) => `${encodeURIComponent(name)}=${each}`)
}

function deepPairs(name: string, value: unknown): string[] {
  const members = typeof value === 'object' && value !== null ? Object.entries(value) : []
  if (members.length > 0) return members.flatMap(([key, each]) => deepPairs(`${name}[${key}]`, each))
  if (fieldsOf(value) === value) return []
  // An empty value is how such APIs are told to empty a list.
  return [`${encodeURIComponent(name)}=${Array.isArray(value) ? '' : encodeURIComponent(wordOf(value))}`]
}

/** The `name=value` pairs of a query parameter, a cookie or a form's field. */
export function pairsOf(name: string, given: unknown, fields: Fields): string[] {
  const { style = 'form', explode = style === 'form', allowReserved } = fields
  const value = plainValue(given, fields)
  if (style === 'deepObject') return deepPairs(name, value)
  const escaped: Escape = (text) =>
    allowReserved ? encodeURIComponent(text).replace(RESERVED, decodeURIComponent) : encodeURIComponent(text)
  return namedMembers(name, value, explode === true, String(DELIMITERS[style as string] ?? ','), escaped)
}

/** Never holds a slash. */
export function pathText(name: string, given: unknown, fields: Fields): string {
  const value = plainValue(given, fields)
  const explode = fields.explode === true
  if (fields.style === 'matrix')
    return namedMembers(name, value, explode, ',', encodeURIComponent)
      .map((each) => `;${each.replace(/=$/, '')}`)
      .join('')
  const members = membersOf(value, explode, encodeURIComponent)
  return fields.style === 'label' ? `.${members.join(explode ? '.' : ',')}` : members.join(',')
}

export const headerText = (given: unknown, fields: Fields): string =>
  membersOf(plainValue(given, fields), fields.explode === true, String).join(',')
