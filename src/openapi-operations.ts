// Reads a document's operations: where each is sent, and what it takes and answers.
import { CONNECTION_HEADER } from './http-wire.ts'
import { type Fields, fieldsOf, follow, isTrue, listOf, type Shape, shapeOf, textOf } from './openapi-document.ts'
import { invalid } from './shared-errors.ts'

export interface Parameter {
  /** Its name in the tool's input. */
  key: string
  /** Its name in the request. In a path, that is the whole placeholder, such as `+name`. */
  name: string
  /** Another name that the input may use. */
  alias?: string
  place: Place
  required: boolean
  shape: Shape
  /** For a path parameter of several segments: what it must match, such as `shelves/*`, or `**` for any. */
  glob?: string | undefined
  /** The parameter as the document has it. */
  fields: Fields
}

export interface Media extends Shape {
  type: string
  kind: 'json' | 'form' | 'multipart' | 'raw'
  encoding: Fields
  /** For an answer: what the document says its body is, where that is clear. */
  readAs?: 'json' | 'text' | 'bytes' | undefined
}

export type Place = keyof typeof STYLES
export type Operation = ReturnType<typeof readOperation>

export const PLACEHOLDER = /\{([^{}]+)\}/g
export const JSON_TYPE = /[/+-]json(-[\d.]+)?\s*(;|$)/i
/** Never text, though some servers give every type a charset. */
export const BINARY_TYPE = /^(image|audio|video)\/|\/(octet-stream|pdf|zip|gzip)\b/i

/** The first of each is its default. Where parameters share a name, the first place keeps it. */
export const STYLES = {
  path: ['simple', 'label', 'matrix'],
  query: ['form', 'spaceDelimited', 'pipeDelimited', 'deepObject'],
  header: ['simple'],
  cookie: ['form'],
}
const PLACES = Object.keys(STYLES)
/** Best first. */
const KINDS: [RegExp, Media['kind']][] = [
  [/^application\/json\s*(;|$)/i, 'json'],
  [new RegExp(`^(?!.*json-patch).*${JSON_TYPE.source}`, 'i'), 'json'],
  [JSON_TYPE, 'json'],
  [/^application\/x-www-form-urlencoded/i, 'form'],
  [/^multipart\/form-data/i, 'multipart'],
  [/^/, 'raw'],
]

/** Best first. A media type that may be either JSON or raw is listed as both. */
function mediaOf(document: Fields, content: unknown): Media[] {
  const rankOf = (type: string): number => KINDS.findIndex(([pattern]) => pattern.test(type))
  const declared = Object.entries(fieldsOf(content)).sort(([a], [b]) => rankOf(a) - rankOf(b))
  return declared.flatMap(([type, given]) => {
    const { schema, encoding } = fieldsOf(given)
    const kind = KINDS[rankOf(type)]?.[1] ?? 'raw'
    const media: Media = { ...shapeOf(document, schema), type, kind, encoding: fieldsOf(encoding) }
    const raw: Media = { ...media, kind: 'raw' }
    const { types, takesBytes } = media
    if (!type.includes('*')) return kind === 'json' && (takesBytes || !/[/+]json/i.test(type)) ? [media, raw] : media
    // Some generators write */* where they mean JSON.
    const json: Media = { ...media, type: 'application/json', kind: 'json' }
    if (kind === 'json' || types.some((each) => each !== 'string')) return json
    return schema && !takesBytes && types.length === 0 && /^(\*|application)\//.test(type) ? [json, raw] : raw
  })
}

/** The name in a placeholder such as `+name`, `name+` or `name=shelves/*`. */
const bareName = (placeholder: string): string => placeholder.replace(/^[+*]+|[+*]+$|=.*/g, '')

/** Each vendor has its own way to say that a path parameter holds several segments. */
function globOf(placeholder: string, fields: Fields, { pattern }: Fields): string | undefined {
  const asGlob = textOf(pattern)
    .replaceAll('\\/', '/')
    .replaceAll('[^/]+', '*')
    .replace(/\.[*+]/g, '**')
  const hasFlag = isTrue(fields['x-multi-segment']) || isTrue(fields['x-ms-skip-url-encoding'])
  const isMarked = hasFlag || bareName(placeholder) !== placeholder
  return (/=(.*\*.*)/.exec(placeholder) ?? /^\^(\w+\/[\w/*-]+)\$$/.exec(asGlob))?.[1] ?? (isMarked ? '**' : undefined)
}

function readParameters(document: Fields, declared: unknown[], path: string, label: string): Parameter[] {
  const inPath = [...path.matchAll(PLACEHOLDER)].map(([, name]) => name as string)
  const implied = inPath.map((name) => ({ name, in: 'path', schema: { type: 'string' } }))
  const found = new Map<string, Parameter>()
  for (const fields of [...implied, ...declared].map((each) => follow(document, each))) {
    let name = String(fields.name ?? '')
    const place = fields.in as Place
    const what = `The parameter "${name}" of ${label}`
    if (!name || !PLACES.includes(place))
      throw invalid(`${what} is in "${place}". It needs a name, and to be in one of ${PLACES.join(', ')}.`)
    if (fields.style !== undefined && !STYLES[place].includes(fields.style as string))
      throw invalid(`${what} has the style "${fields.style}", which no ${place} parameter can have.`)
    if (place === 'path' && !inPath.includes(name)) name = inPath.find((each) => bareName(each) === name) ?? ''
    if (!name || (place === 'header' && CONNECTION_HEADER.test(name))) continue
    // These two have a default, from the operation's media types.
    const hasDefault = place === 'header' && /^(accept|content-type)$/i.test(name)
    const required = place === 'path' || (isTrue(fields.required) && !hasDefault)
    const schema = fields.schema ?? fieldsOf(Object.values(fieldsOf(fields.content))[0]).schema
    const glob = place === 'path' ? globOf(name, fields, follow(document, schema)) : undefined
    const identity = `${place} ${place === 'header' ? name.toLowerCase() : name}`
    // An operation's own parameter replaces its path's.
    found.set(identity, { key: name, name, place, required, shape: shapeOf(document, schema), glob, fields })
  }
  return [...found.values()].sort((a, b) => PLACES.indexOf(a.place) - PLACES.indexOf(b.place))
}

/** Gives each parameter a key of its own in the input. */
function assignKeys(parameters: Parameter[], taken: Set<string>): void {
  const displaced = parameters.filter(({ key }) => taken.has(key) || !taken.add(key))
  for (const parameter of displaced) {
    while (taken.has(parameter.key)) parameter.key = `${parameter.place}_${parameter.key}`
    taken.add(parameter.key)
  }
  for (const parameter of parameters.filter(({ glob }) => glob)) {
    const key = bareName(parameter.name)
    if (key && !taken.has(key) && taken.add(key)) Object.assign(parameter, { key, alias: parameter.key })
  }
}

function readingOf({ type, kind, types, takesBytes }: Media): Media['readAs'] {
  if (kind === 'json') return takesBytes || types.includes('string') ? undefined : 'json'
  if (type.startsWith('text/')) return types.every((one) => one === 'string') ? 'text' : undefined
  if (takesBytes) return 'bytes'
  return types.join() === 'string' && !type.includes('*') && !BINARY_TYPE.test(type) ? 'text' : undefined
}

/** One way to succeed. It has no `media` if it has no body. */
function readAnswer(document: Fields, status: string, content: unknown): { status: string; media: Media[] } {
  const media = mediaOf(document, content).map((each): Media => ({ ...each, readAs: readingOf(each) }))
  // Some generators list a JSON string beside a download's real type.
  if (media[0]?.kind === 'json' && media[0].types.join() === 'string')
    media.sort((a, b) => +(b.readAs === 'bytes') - +(a.readAs === 'bytes'))
  // Many documents leave out a body that the API does send.
  if (media.length === 0 && status !== '204' && status !== '205')
    media.push({ ...shapeOf(document, true), type: '*/*', kind: 'json', encoding: {} })
  return { status, media }
}

/** Throws an `invalid` fault, which does not quote the URL: it may hold a key. */
export function readBaseUrl(text: string, what: string): URL {
  const url = URL.canParse(text) ? new URL(text) : undefined
  if (url?.protocol !== 'http:' && url?.protocol !== 'https:')
    throw invalid(`${what} must be a whole http: or https: URL. Give a baseUrl such as 'https://api.example.com/v1'.`)
  if (url.username || url.password) throw invalid(`${what} cannot hold credentials. Give them in headers.`)
  return url
}

/** The first server that any of these names, with its variables at their defaults. */
function serverUrl(...owners: Fields[]): URL {
  const { url, variables } = fieldsOf(owners.flatMap(({ servers }) => listOf(servers))[0])
  if (typeof url !== 'string') throw invalid('The document names no server. Give a baseUrl.')
  const filled = url.replace(PLACEHOLDER, (_, name: string) => {
    const { default: value } = fieldsOf(fieldsOf(variables)[name])
    if (value === undefined) throw invalid(`The server "${url}" has no default for {${name}}. Give a baseUrl.`)
    return String(value)
  })
  return readBaseUrl(filled, `The document's server${url.includes('@') ? '' : ` "${url}"`}`)
}

/** `baseUrl` replaces every server that the document names. Throws an `invalid` fault. */
export function readOperation(document: Fields, path: string, item: Fields, key: string, baseUrl: URL | undefined) {
  const method = key.toUpperCase()
  const label = `${method} ${path}`
  const fields = follow(document, item[key])
  const { content, required, description } = follow(document, fields.requestBody)
  // HTTP gives the body of these no meaning.
  const media = method === 'GET' || method === 'HEAD' ? [] : mediaOf(document, content)
  const body = media[0] && { best: media[0], media, required: isTrue(required), description }
  const parameters = readParameters(document, [...listOf(item.parameters), ...listOf(fields.parameters)], path, label)
  assignKeys(parameters, new Set(body && ['body']))
  const server = baseUrl ?? serverUrl(fields, item, document)
  const [summary, details] = ['summary', 'description'].map((name) => textOf(fields[name]) || textOf(item[name]))
  const responses = Object.entries(fieldsOf(fields.responses))
  const successes = responses.filter(([status]) => status.startsWith('2'))
  const described = successes.length > 0 ? successes : responses.filter(([status]) => status === 'default')
  const answers = described.map(([status, each]) => readAnswer(document, status, follow(document, each).content))
  return { method, path, label, server, parameters, body, answers, summary, details, fields }
}
