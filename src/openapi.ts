/**
 * A REST API as a provider, from its OpenAPI document.
 *
 * @module isolet/openapi
 */

import { distinctKeys, freeName, providerName } from './agent-catalog.ts'
import { type Provider, type ToolAnnotations, type ToolDefinition, toolContext } from './index.ts'
import { type Fields, fieldsOf, follow, isTrue, readDocument, textOf } from './openapi-document.ts'
import { type Operation, type Parameter, readBaseUrl, readOperation } from './openapi-operations.ts'
import { isSupplied, writeRequest } from './openapi-request.ts'
import { createSchemas } from './openapi-schemas.ts'
import { send } from './openapi-send.ts'
import { checked, checkFields, rule } from './options-rules.ts'
import { readSource } from './outbound-headers.ts'
import { type Fault, invalid, isFault } from './shared-errors.ts'

type Schemas = ReturnType<typeof createSchemas>
type Credentials = ReturnType<typeof readSource>

const OPTION_RULES = { baseUrl: rule.anything, headers: rule.anything }
/** Not `trace`, which `fetch` refuses to send. */
const METHODS = new Set(['get', 'put', 'post', 'delete', 'options', 'head', 'patch'])
const NO_CREDENTIALS = "The API's credentials could not be had, so nothing was sent."
const READS: ToolAnnotations = { readOnlyHint: true, destructiveHint: false, idempotentHint: true }
const REPLACES: ToolAnnotations = { readOnlyHint: false, destructiveHint: true, idempotentHint: true }
const BY_METHOD: Record<string, ToolAnnotations> = {
  PUT: REPLACES,
  DELETE: REPLACES,
  PATCH: { ...REPLACES, idempotentHint: false },
  // It may create, and it may as well refund, so it is not said to be harmless.
  POST: { readOnlyHint: false, idempotentHint: false },
}
/** Characters of the document's own description. Some hold a whole manual. */
const INTRODUCTION = 500
const CONVENTIONS =
  'A tool takes one object: the parameters by name, and the request in `body`. It answers with the parsed body, or, given ' +
  '`$response: true`, with `{ status, headers, body }`, where `headers.link` may name a next page. A status of 400 or more ' +
  'throws an error with `status` and `headers`. An integer too large for a number arrives as a string; send one as a BigInt.'

function describeApi({ info }: Fields): string {
  const { title, description } = fieldsOf(info)
  const [opening = ''] = textOf(description).split(/\n\s*\n/)
  const introduction = opening.length > INTRODUCTION ? `${opening.slice(0, INTRODUCTION).toWellFormed()}…` : opening
  return [...new Set([textOf(title), introduction, CONVENTIONS])].filter(Boolean).join('\n')
}

/** Each operation's `operationId`, or else its method and path. A name that is taken gets a number. */
function nameOperations(operations: Operation[]): string[] {
  const ids = operations.map(({ fields }) => String(fields.operationId ?? '').trim())
  const declared = new Set(ids)
  const names = new Set<string>()
  for (const [index, { method, path }] of operations.entries()) {
    const stem = ids[index] || [method.toLowerCase(), ...(path.match(/[\p{L}\p{N}]+/gu) ?? [])].join('_')
    names.add(freeName(stem, (each) => names.has(each) || (each !== ids[index] && declared.has(each))))
  }
  const keys = distinctKeys([...names])
  return [...names].map((name) => keys.get(name) as string)
}

const described = (schema: unknown, ...texts: unknown[]): Fields => {
  const description = texts.map(textOf).filter(Boolean).join(' ')
  return { ...fieldsOf(schema), ...(description && { description }) }
}

function inputSchemaOf({ convert, $defs }: Schemas, { method, body }: Operation, parameters: Parameter[]): Fields {
  function parameterSchema({ key, name, alias, place, shape, fields }: Parameter): Fields {
    const own = fieldsOf(convert(shape.schema, 'input'))
    const renamed = key !== name && !alias && `The ${place} parameter "${name}".`
    const deprecated = isTrue(fields.deprecated) && { deprecated: true }
    return { ...described(own, renamed, fields.description ?? own.description), ...deprecated }
  }

  function bodySchema({ best, media, description }: NonNullable<Operation['body']>): Fields {
    if (best.kind === 'raw') return described({}, description, `A string or a Uint8Array, sent as ${best.type}.`)
    const own = fieldsOf(convert(best.schema, 'input'))
    const raw = media.filter(({ kind }) => kind === 'raw').map(({ type }) => type)
    const orRaw = raw.length > 0 && `A string or a Uint8Array is sent as ${raw.join(' or ')}.`
    const takesPatch = method === 'PATCH' && media.slice(1).some(({ type }) => type.includes('json-patch'))
    const orPatch = takesPatch && 'A list of { op, path, value } is sent as a JSON Patch.'
    return described(own, description ?? own.description, orPatch, orRaw)
  }

  const properties = Object.fromEntries(parameters.map((each) => [each.key, parameterSchema(each)]))
  const required = parameters.filter((each) => each.required).map(({ key }) => key)
  if (body) properties.body = bodySchema(body)
  if (body?.required) required.push('body')
  return { type: 'object', properties, required, additionalProperties: false, $defs }
}

function outputSchemaOf({ convert, $defs }: Schemas, { method, answers }: Operation): Fields | undefined {
  const choices = answers.map(({ media: [media] }) => {
    if (!media || method === 'HEAD') return { type: 'null' }
    if (media.kind === 'json') return convert(media.schema ?? true, 'output')
    if (media.readAs === 'text' || media.type.startsWith('text/')) return { type: 'string' }
    return { description: `${media.type}, as a Uint8Array${media.readAs === 'bytes' ? '' : ' or a string'}` }
  })
  if (choices.length === 0) return undefined
  return { ...(choices.length > 1 ? { anyOf: choices } : fieldsOf(choices[0])), $defs }
}

function toolOf(operation: Operation, schemas: Schemas, { fixed, get }: Credentials): ToolDefinition {
  const { method, label, server, parameters, summary, details, fields } = operation
  const asked = parameters.filter((each) => !isSupplied(each, server, fixed ?? new Map()))
  const inputSchema = inputSchemaOf(schemas, operation, asked)
  const schema = (): Fields => inputSchema

  function validate(value: unknown): object {
    const request = writeRequest(operation, value, fixed)
    return Array.isArray(request) ? { issues: request.map((message) => ({ message })) } : { value: value ?? {} }
  }

  async function execute(input: unknown): Promise<unknown> {
    const context = toolContext()
    const added = await get()
    const request = writeRequest(operation, input, added)
    if (!Array.isArray(request)) return send(request, added, operation, context)
    const message = `Invalid input for ${context.provider}.${context.tool}: ${request.join('; ')}`
    throw Object.assign(new Error(message), { name: 'ToolInputError' })
  }

  // The JSON Schema is a Standard Schema too, so that nobody is asked to approve a call that cannot be sent.
  const standard = { version: 1, vendor: 'isolet', validate, jsonSchema: { input: schema, output: schema } }
  const lines = new Set([summary, label, details, isTrue(fields.deprecated) && '@deprecated'])
  return {
    description: [...lines].filter(Boolean).join('\n'),
    inputSchema: Object.defineProperty(inputSchema, '~standard', { value: standard }),
    outputSchema: outputSchemaOf(schemas, operation),
    annotations: { ...(summary && { title: summary }), ...(BY_METHOD[method] ?? READS), openWorldHint: true },
    execute,
  }
}

/** An operation that cannot be read is left out with a warning, unless none is left. */
function readTools(name: string, document: Fields, baseUrl: URL | undefined, credentials: Credentials) {
  const schemas = createSchemas(document)
  const tools = new Map<Operation, ToolDefinition>()
  const problems: [label: string, fault: Fault][] = []
  function attempt(label: string, read: () => void): void {
    try {
      read()
    } catch (error) {
      if (!isFault(error)) throw error
      problems.push([label, error])
    }
  }
  for (const [path, given] of Object.entries(fieldsOf(document.paths)).filter(([path]) => !path.startsWith('x-')))
    attempt(path, () => {
      const item = follow(document, given)
      for (const key of Object.keys(item).filter((key) => METHODS.has(key)))
        attempt(`${key.toUpperCase()} ${path}`, () => {
          const operation = readOperation(document, path, item, key, baseUrl)
          tools.set(operation, toolOf(operation, schemas, credentials))
        })
    })
  if (tools.size === 0)
    throw problems[0]?.[1] ?? invalid('The document has no operations under "paths". Webhooks cannot be called.')
  for (const [label, { message }] of problems)
    process.emitWarning(`${name}: ${label} is left out. ${message}`, 'OpenApiWarning')
  const names = nameOperations([...tools.keys()])
  return Object.fromEntries([...tools.values()].map((tool, index) => [names[index], tool]))
}

/**
 * A tool for each operation of a parsed OpenAPI 3.0 or 3.1 document, named by its `operationId`. Its input has the
 * parameters by name, and `body`. It answers with the parsed body, or with `{ status, headers, body }` if the input has
 * `$response: true`, and throws for a status of 400 or more. An operation that cannot be read is left out, with a process
 * warning. Throws an `INVALID_REQUEST` error that names the cause if the document is not supported, or none is left.
 *
 * @example
 * ```ts
 * import { openApiProvider } from 'isolet/openapi'
 *
 * const github = (document: object, token: string) =>
 *   openApiProvider('github', document, { headers: { authorization: `Bearer ${token}` } })
 * ```
 */
export function openApiProvider(
  name: string,
  document: object,
  options: {
    /** Replaces every server that the document names. Its query is added to each request. */
    baseUrl?: string | URL | undefined
    /** Added to each request, and kept from the program. A function is asked for each call. */
    headers?: Record<string, string> | (() => Record<string, string> | PromiseLike<Record<string, string>>) | undefined
  } = {},
): Provider {
  return checked(() => {
    if (typeof name !== 'string')
      throw invalid("openApiProvider takes the provider's name first, and then the document.")
    const { baseUrl, headers = {} } = checkFields(options, OPTION_RULES, 'option')
    const root = readDocument(document)
    const credentials = readSource(headers, 'The option headers', 'headers', NO_CREDENTIALS)
    const server = baseUrl === undefined ? baseUrl : readBaseUrl(String(baseUrl), 'The option baseUrl')
    const tools = readTools(name, root, server, credentials)
    return { name: providerName(name), description: describeApi(root), tools }
  })
}
