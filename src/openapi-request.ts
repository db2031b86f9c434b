// A tool's input as a request, or the reasons why it is none.
import { SENDABLE } from './agent-http.ts'
import { type Body, writeBody } from './openapi-body.ts'
import { type Fields, fieldsOf } from './openapi-document.ts'
import { type Operation, type Parameter, PLACEHOLDER } from './openapi-operations.ts'
import { headerText, pairsOf, pathText } from './openapi-styles.ts'

export interface ApiRequest {
  url: URL
  method: string
  /** The program's own. Names are in lower case. */
  headers: Map<string, string>
  body: Body['data'] | undefined
}

/** Whether the provider's `headers` stand in for a parameter. */
export type Supplied = (parameter: Parameter) => boolean

const MAX_NAME = 80

function unknownKeys({ parameters, body }: Operation, input: Fields): string[] {
  const known = [...parameters.map(({ key }) => key), ...(body ? ['body'] : [])]
  const unknown = Object.keys(input).filter((key) => input[key] !== undefined && !known.includes(key))
  if (unknown.length === 0) return []
  const names = unknown.slice(0, 10).map((key) => key.slice(0, MAX_NAME))
  const advice = body ? ', and the fields of the request go inside body' : ''
  return [`${names.join(', ')}: unknown. It takes ${known.join(', ') || 'nothing'}${advice}`]
}

function fillPath({ path, method, parameters }: Operation, texts: Map<string, string>, problems: string[]): string {
  const segments = path
    .replace(/[?#].*/, '')
    .replace(/^\//, '')
    .split('/')
  const filled = segments.map((template, index) => {
    const segment = template.replace(PLACEHOLDER, (whole, name) => texts.get(name) ?? whole)
    const named = parameters.filter(({ name }) => template.includes(`{${name}}`))
    const empty = named.filter(({ name, place }) => place === 'path' && texts.get(name) === '')
    const { key, fields } = named[0] ?? {}
    // GitHub marks the parameters that are paths of their own, where the empty one is the root.
    const isRoot = !segment && method === 'GET' && index === segments.length - 1 && fields?.['x-multi-segment']
    // However they are escaped, servers and the URL parser read these as another path.
    if (key && !isRoot && /^(\.|%2e){0,2}$/i.test(segment))
      problems.push(`${key}: "${segment}" cannot be a segment of a path`)
    else if (segment) problems.push(...empty.map((each) => `${each.key}: cannot be empty in a path`))
    return segment
  })
  return filled.join('/')
}

/** Sends nothing, so it also serves to check a call before anyone is asked to approve it. */
export function writeRequest(
  document: Fields,
  operation: Operation,
  given: unknown,
  supplied: Supplied,
): ApiRequest | string[] {
  const { method, server, parameters, body: media, answers } = operation
  const input = given instanceof Map ? Object.fromEntries(given) : (given ?? {})
  if (fieldsOf(input) !== input) return ['it must be one object, with the parameters by name']
  const problems = unknownKeys(operation, input)
  const inPath = new Map<string, string>()
  const query = [server.search.slice(1), /\?([^#]*)/.exec(operation.path)?.[1] ?? '']
  const cookies: string[] = []
  const headers = new Map([['accept', answers.find(Boolean)?.type ?? '*/*']])
  let body: Body | undefined

  function take(key: string, required: boolean, write: (value: unknown) => void, takesNull = false): void {
    const value = Object.hasOwn(input, key) ? input[key] : undefined
    try {
      if (value !== undefined && (value !== null || takesNull)) write(value)
      else if (required) problems.push(`${key}: is required`)
    } catch (error) {
      problems.push(
        `${key}: ${error instanceof URIError ? 'holds half of a surrogate pair' : (error as Error).message}`,
      )
    }
  }

  if (media)
    take(
      'body',
      media.required,
      (value) => {
        body = writeBody(document, value, media)
      },
      media.kind === 'json' && media.required,
    )
  if (body?.type) headers.set('content-type', body.type)
  for (const parameter of parameters) {
    const { key, name, place, required, fields } = parameter
    const isNeeded = required && !supplied(parameter)
    take(key, isNeeded, (value) => {
      if (place === 'path') inPath.set(name, pathText(name, value, fields))
      else if (place !== 'header') {
        const pairs = pairsOf(name, value, fields)
        // An API may take a filter that is missing for "all".
        if (isNeeded && pairs.length === 0) throw new TypeError('is required, and an empty one would be left out')
        if (place === 'query') query.push(pairs.join('&'))
        else cookies.push(pairs.join('; '))
      } else if (!SENDABLE.test(headerText(value, fields)))
        throw new TypeError('has a character that a header cannot hold')
      else headers.set(name.toLowerCase(), headerText(value, fields))
    })
  }
  if (cookies.length > 0) headers.set('cookie', [headers.get('cookie'), ...cookies].filter(Boolean).join('; '))
  const url = new URL(server)
  url.pathname = `${server.pathname.replace(/\/+$/, '')}/${fillPath(operation, inPath, problems)}`
  url.search = query
    .filter(Boolean)
    .join('&')
    .replace(PLACEHOLDER, (whole, name) => inPath.get(name) ?? whole)
  return problems.length > 0 ? problems : { url, method, headers, body: body?.data }
}
