// Turns a tool's input into a request, or into the reasons why it cannot be sent.
import { filterQuery, SENDABLE } from './http-wire.ts'
import { type Fields, fieldsOf, isTrue } from './openapi-document.ts'
import { type Operation, type Parameter, PLACEHOLDER } from './openapi-operations.ts'
import { checkShape, checkStyled, convertValue, isJsonContent, writeBody, writeStyled } from './openapi-values.ts'
import type { Added } from './outbound-headers.ts'

export type ApiRequest = Exclude<ReturnType<typeof writeRequest>, string[]>

const MAX_NAME = 80
const WILDCARDS: Record<string, string> = { '**': '.*', '*': '[^/]+' }

const cookieName = (cookie: string): string => cookie.replace(/=.*/, '').trim()
const hasCookie = (headers: Added | undefined, name: string): boolean =>
  Boolean(headers?.get('cookie')?.split(';').map(cookieName).includes(name))

/** Whether the provider's `baseUrl` or its headers stand in for a parameter. Headers that are not yet known may. */
export function isSupplied({ name, place }: Parameter, server: URL, added: Added | undefined): boolean {
  if (place === 'query' || place === 'path') return place === 'query' && server.searchParams.has(name)
  return !added || (place === 'cookie' ? hasCookie(added, name) : added.has(name.toLowerCase()))
}

function unknownKeys({ parameters, body }: Operation, input: Fields): string[] {
  const known = [...parameters.map(({ key }) => key), ...(body ? ['body'] : [])]
  const accepted = [...known, '$response', ...parameters.map(({ alias }) => alias)]
  const unknown = Object.keys(input).filter((key) => input[key] !== undefined && !accepted.includes(key))
  if (unknown.length === 0) return []
  const names = unknown.slice(0, 10).map((key) => key.slice(0, MAX_NAME))
  const advice = body ? ', and the fields of the request go inside body' : ''
  return [`${names.join(', ')}: unknown. It takes ${known.join(', ') || 'nothing'}${advice}`]
}

/** Restores the slashes of an escaped path parameter that has several segments. */
function segmentsOf(escaped: string, glob: string, fields: Fields): string {
  // Azure's resource ids begin with the slash that the template already has.
  const text = isTrue(fields['x-ms-skip-url-encoding']) ? escaped.replace(/^%2F/, '') : escaped
  if (text.split(/%2F|%5C/).some((segment) => segment === '.' || segment === '..'))
    throw new TypeError('cannot have "." or ".." as a segment')
  const pattern = glob.replace(/\*\*|[^\w/]/g, (token) => WILDCARDS[token] ?? `\\${token}`)
  if (!new RegExp(`^${pattern}$`).test(text.replaceAll('%2F', '/'))) throw new TypeError(`must have the form ${glob}`)
  // A slash that would make an empty segment stays escaped, since servers merge those away.
  return text.replace(/(?<!^|%2F)%2F/g, '/')
}

function fillPath({ path, method, parameters }: Operation, texts: Map<string, string>, problems: string[]): string {
  const segments = path.replace(/^\/|[?#].*/g, '').split(/\/(?![^{}]*\})/)
  const filled = segments.map((template, index) => {
    const segment = template.replace(PLACEHOLDER, (whole, name) => texts.get(name) ?? whole)
    const named = parameters.filter(({ name }) => template.includes(`{${name}}`))
    const empty = named.filter(({ name, place }) => place === 'path' && texts.get(name) === '')
    const { key, fields } = named[0] ?? {}
    // GitHub marks the parameters that are paths of their own, where the empty one is the root.
    const isRoot = !segment && method === 'GET' && index === segments.length - 1 && isTrue(fields?.['x-multi-segment'])
    // However they are escaped, servers and the URL parser read these as another path.
    if (key && !isRoot && /^$|(^|\/)(\.|%2e){1,2}(\/|$)/i.test(segment))
      problems.push(`${key}: "${segment}" cannot be a segment of a path`)
    else if (segment) problems.push(...empty.map((each) => `${each.key}: cannot be empty in a path`))
    return segment
  })
  return filled.join('/')
}

/**
 * Sends nothing, so it also serves to check a call before anyone is asked to approve it. The headers that a function
 * adds are known only after that.
 */
export function writeRequest(operation: Operation, given: unknown, added: Added | undefined) {
  const { method, server, parameters, body: declared, answers } = operation
  const input = given instanceof Map ? Object.fromEntries(given) : (given ?? {})
  if (fieldsOf(input) !== input) return ['it must be one object, with the parameters by name']
  const problems = unknownKeys(operation, input)
  const inPath = new Map<string, string>()
  const query = /\?([^#]+)/.exec(operation.path)?.slice(1) ?? []
  const cookies: string[] = []
  const offered = answers.find(({ media }) => media.length > 0)?.media ?? []
  // A download may come in any of its types. Otherwise the best is asked for alone, since it is the one described.
  const downloads = offered.filter(({ readAs, kind }) => readAs === 'bytes' || kind === 'json')
  const accepted = offered[0]?.readAs === 'bytes' ? downloads : offered.slice(0, 1)
  const headers = new Map([['accept', accepted.map(({ type }) => type).join(', ') || '*/*']])
  const read = (key?: string): unknown => (key !== undefined && Object.hasOwn(input, key) ? input[key] : undefined)

  function take<Written>(key: string, value: unknown, required: boolean, write: () => Written): Written | undefined {
    try {
      if (value !== undefined) return write()
      if (required) problems.push(`${key}: is required`)
    } catch (error) {
      const { name, message } = error as Error
      problems.push(`${key}: ${name === 'URIError' ? 'holds half of a surrogate pair' : message}`)
    }
    return undefined
  }

  function writeParameter({ name, place, shape, glob, fields }: Parameter, raw: unknown, isNeeded: boolean): void {
    const value = convertValue(shape, raw)
    if (isJsonContent(fields)) checkShape(shape, value)
    else checkStyled(shape, value)
    const text = writeStyled(place, name, value, fields)
    if (place === 'path') inPath.set(name, glob ? segmentsOf(text, glob, fields) : text)
    else if (place === 'header') {
      if (!SENDABLE.test(text)) throw new TypeError('has a character that a header cannot hold')
      headers.set(name.toLowerCase(), text)
    } else if (text) (place === 'query' ? query : cookies).push(text)
    // An API may take a filter that is missing for "all".
    else if (isNeeded) throw new TypeError('is required, and an empty one would be left out')
    else if (method === 'DELETE')
      throw new TypeError('is empty and would be left out, which may delete more than was meant')
  }

  for (const parameter of parameters) {
    const value = read(parameter.key) ?? read(parameter.alias) ?? undefined
    const isNeeded = parameter.required && !isSupplied(parameter, server, added)
    take(parameter.key, value, isNeeded, () => writeParameter(parameter, value, isNeeded))
  }
  // `null` is a body only where JSON is required.
  const content = declared?.required && declared.best.kind === 'json' ? read('body') : (read('body') ?? undefined)
  const type = headers.get('content-type')
  const body = declared && take('body', content, declared.required, () => writeBody(content, declared.media, type))
  const wantsResponse = parameters.some(({ key }) => key === '$response') ? false : (read('$response') ?? false)
  if (typeof wantsResponse !== 'boolean') problems.push('$response: must be true or false')
  if (body?.type && type === undefined) headers.set('content-type', body.type)
  const ownCookies = [headers.get('cookie') ?? '', ...cookies].flatMap((each) => each.split(/ *; */))
  const cookie = [added?.get('cookie'), ...ownCookies.filter((each) => !hasCookie(added, cookieName(each)))]
  for (const [name, value] of added ?? []) headers.set(name, value)
  if (cookie.some(Boolean)) headers.set('cookie', cookie.filter(Boolean).join('; '))
  const url = new URL(server)
  url.pathname = `${server.pathname.replace(/\/+$/, '')}/${fillPath(operation, inPath, problems)}`
  url.search = query.join('&').replace(PLACEHOLDER, (whole, name) => inPath.get(name) ?? whole)
  // The query of the `baseUrl` may hold a key, which replaces the program's own.
  const { search } = filterQuery(url, (name) => !server.searchParams.has(name))
  url.search = [server.search, search.slice(1)].filter(Boolean).join('&')
  return problems.length > 0 ? problems : { url, method, headers, body: body?.data, wantsResponse }
}
