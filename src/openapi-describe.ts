// What a model and an `approve` are told of an operation.
import { distinctKeys } from './agent-names.ts'
import type { ToolAnnotations, ToolDefinition } from './index.ts'
import { type Fields, fieldsOf, follow, textOf } from './openapi-document.ts'
import type { Media, Operation, Parameter } from './openapi-operations.ts'
import type { Supplied } from './openapi-request.ts'
import { isBinary, type Schemas } from './openapi-schemas.ts'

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
  'A tool takes one object: the parameters by name, and the request in `body`. It answers with the parsed body, and a ' +
  'status of 400 or more throws an error with `status`. An integer too large for a number arrives as a string; send one as a BigInt.'

export function describeApi({ info }: Fields): string {
  const { title, description } = fieldsOf(info)
  const [opening = ''] = textOf(description).split(/\n\s*\n/)
  const introduction = opening.length > INTRODUCTION ? `${opening.slice(0, INTRODUCTION).toWellFormed()}…` : opening
  return [...new Set([textOf(title), introduction, CONVENTIONS])].filter(Boolean).join('\n')
}

/** Each operation's `operationId`, or else its method and path. A name that is taken gets a number. */
export function nameOperations(operations: Operation[]): string[] {
  const ids = operations.map(({ fields }) => String(fields.operationId ?? '').trim())
  const declared = new Set(ids)
  const taken = new Set<string>()
  const names = operations.map(({ method, path }, index) => {
    const stem = ids[index] || [method.toLowerCase(), ...(path.match(/[\p{L}\p{N}]+/gu) ?? [])].join('_')
    let name = stem
    for (let count = 2; taken.has(name) || (name !== ids[index] && declared.has(name)); count++)
      name = `${stem}_${count}`
    taken.add(name)
    return name
  })
  const keys = distinctKeys(names)
  return names.map((name) => keys.get(name) as string)
}

const described = (schema: unknown, ...texts: unknown[]): Fields => {
  const description = texts.map(textOf).filter(Boolean).join(' ')
  return { ...fieldsOf(schema), ...(description && { description }) }
}

export function describeOperation(
  document: Fields,
  { convert, $defs }: Schemas,
  operation: Operation,
  supplied: Supplied,
): Omit<ToolDefinition, 'execute'> {
  const { method, path, body, answers, fields } = operation

  function parameterSchema({
    key,
    name,
    place,
    fields: { schema, content, description, deprecated },
  }: Parameter): Fields {
    const own = fieldsOf(convert(schema ?? fieldsOf(Object.values(fieldsOf(content))[0]).schema, 'input'))
    const renamed = key !== name && `The ${place} parameter "${name}".`
    return { ...described(own, renamed, description ?? own.description), ...(deprecated === true && { deprecated }) }
  }

  function bodySchema({ kind, type, schema, description }: NonNullable<Operation['body']>): Fields {
    if (kind === 'raw') return described({}, description, `A string or a Uint8Array, sent as ${type}.`)
    const own = fieldsOf(convert(schema, 'input'))
    return described(own, description ?? own.description)
  }

  function answerSchema(media: Media | undefined): unknown {
    if (!media || method === 'HEAD') return { type: 'null' }
    if (media.kind === 'json') return convert(media.schema ?? true, 'output')
    if (media.type.startsWith('text/')) return { type: 'string' }
    return {
      description: `${media.type}, as a Uint8Array${isBinary(follow(document, media.schema)) ? '' : ' or a string'}`,
    }
  }

  const members = operation.parameters
    .filter((each) => !supplied(each))
    .map((each) => ({ ...each, schema: parameterSchema(each) }))
  const all = [...members, ...(body ? [{ key: 'body', required: body.required, schema: bodySchema(body) }] : [])]
  const properties = Object.fromEntries(all.map(({ key, schema }) => [key, schema]))
  const required = all.filter((each) => each.required).map(({ key }) => key)
  const choices = answers.map(answerSchema)
  const summary = textOf(fields.summary)
  const lines = [summary, `${method} ${path}`, textOf(fields.description), fields.deprecated === true && '@deprecated']
  return {
    description: [...new Set(lines)].filter(Boolean).join('\n'),
    inputSchema: { type: 'object', properties, required, additionalProperties: false, $defs },
    outputSchema:
      choices.length === 0 ? undefined : { ...(choices.length > 1 ? { anyOf: choices } : fieldsOf(choices[0])), $defs },
    annotations: { ...(summary && { title: summary }), ...(BY_METHOD[method] ?? READS), openWorldHint: true },
  }
}
