// A document's schemas as JSON Schema. A reference stays a reference, into one `$defs` that all of them share.
import { isRecord } from './agent-http.ts'
import { type Fields, fieldsOf, follow, listOf, stepsOf, targetOf } from './openapi-document.ts'

type Side = 'input' | 'output'

export interface Schemas {
  /** Holds only what the converted schemas reach. */
  $defs: Fields
  convert: (schema: unknown, side: Side) => unknown
}

/** Keywords that hold a schema or a list of them, and those that hold them by name. Any other holds data. */
const NESTED = new Set(
  `items prefixItems additionalItems contains additionalProperties unevaluatedProperties unevaluatedItems propertyNames
  allOf anyOf oneOf not if then else contentSchema`.split(/\s+/),
)
const NAMED = new Set(['properties', 'patternProperties', 'dependentSchemas'])
const NOT_CARRIED = /^(x-|(xml|externalDocs|discriminator|nullable|definitions|\$defs|\$id|\$schema|__proto__)$)/
const HIDDEN_BY = { input: 'readOnly', output: 'writeOnly' }

export const isBinary = ({ format, contentMediaType, contentEncoding, type }: Fields): boolean =>
  format === 'binary' ||
  (contentMediaType !== undefined && !contentEncoding && (!type || contentMediaType === 'application/octet-stream'))

/** Rewrites what 3.0 spells its own way. */
function modernise(schema: Fields, nullable: boolean): void {
  for (const [flag, bound] of [
    ['exclusiveMinimum', 'minimum'],
    ['exclusiveMaximum', 'maximum'],
  ] as const) {
    if (typeof schema[flag] !== 'boolean') continue
    if (schema[flag]) schema[flag] = schema[bound]
    delete schema[schema[flag] === false ? flag : bound]
  }
  if (!nullable) return
  if (schema.$ref || schema.allOf || schema.anyOf || schema.oneOf || !schema.type) {
    const inner = { ...schema }
    for (const key of Object.keys(schema)) delete schema[key]
    schema.anyOf = [inner, { type: 'null' }]
    return
  }
  schema.type = [...new Set([schema.type, 'null'].flat())]
  if (Array.isArray(schema.enum)) schema.enum = [...new Set([...schema.enum, null])]
}

export function createSchemas(document: Fields): Schemas {
  const $defs: Fields = {}
  const names = { input: new Map<unknown, string>(), output: new Map<unknown, string>() }
  const copies = { input: new Map<unknown, Fields>(), output: new Map<unknown, Fields>() }
  /** A document whose references were resolved in memory still holds these very objects. */
  const components = new Map(
    Object.entries(fieldsOf(fieldsOf(document.components).schemas)).map(([name, each]) => [each, name]),
  )
  const sameBothWays = new Set<unknown>()
  /** Definitions are written in turn and not by recursion, since a chain of them can be longer than the stack. */
  const unwritten: (() => void)[] = []

  function differsBySide(root: unknown): boolean {
    const reached = new Set([root])
    for (const schema of reached) {
      if (sameBothWays.has(schema)) continue
      for (const [key, value] of Object.entries(fieldsOf(schema))) {
        if ((key === 'readOnly' || key === 'writeOnly') && value === true) return true
        if (key === '$ref' && typeof value === 'string') reached.add(targetOf(document, value))
        else if (NESTED.has(key)) for (const each of [value].flat()) reached.add(each)
        else if (NAMED.has(key)) for (const each of Object.values(fieldsOf(value))) reached.add(each)
      }
    }
    for (const schema of reached) sameBothWays.add(schema)
    return false
  }

  function refer(target: unknown, hint: string, side: Side): string {
    if (side === 'input' && !names.input.has(target) && !differsBySide(target)) return refer(target, hint, 'output')
    if (!names[side].has(target)) {
      const stem = hint.replace(/[^\w.-]/g, '_') + (side === 'input' ? 'Input' : '')
      let name = stem
      for (let count = 2; name in $defs; count++) name = `${stem}${count}`
      names[side].set(target, name)
      $defs[name] = true
      unwritten.push(() => Object.assign($defs, { [name]: copy(target, side) }))
    }
    return `#/$defs/${names[side].get(target)}`
  }

  function nested(schema: unknown, side: Side): unknown {
    if (Array.isArray(schema)) return schema.map((each) => nested(each, side))
    const name = isRecord(schema) ? components.get(schema) : undefined
    return name === undefined ? copy(schema, side) : { $ref: refer(schema, name, side) }
  }

  function copy(given: unknown, side: Side): unknown {
    if (!isRecord(given)) return given
    if (copies[side].has(given)) return copies[side].get(given)
    const schema: Fields = {}
    copies[side].set(given, schema)
    const hidden = new Set<unknown>()
    for (const [key, value] of Object.entries(given)) {
      if (key === '$ref' && typeof value === 'string')
        schema.$ref = refer(targetOf(document, value), stepsOf(value).at(-1) as string, side)
      else if (NESTED.has(key)) schema[key] = nested(value, side)
      else if (NAMED.has(key)) {
        const members = Object.entries(fieldsOf(value))
        for (const [name, each] of members) if (follow(document, each)[HIDDEN_BY[side]] === true) hidden.add(name)
        schema[key] = Object.fromEntries(
          members.flatMap(([name, each]) => (hidden.has(name) ? [] : [[name, nested(each, side)]])),
        )
      } else if (!NOT_CARRIED.test(key)) schema[key] = value
    }
    if (hidden.size > 0 && schema.required)
      schema.required = listOf(schema.required).filter((name) => !hidden.has(name))
    // JSON Schema has no type for bytes, and `string` would mislead.
    if (isBinary(schema)) {
      delete schema.type
      schema.description =
        `${schema.description ?? ''} A Uint8Array or a string. In a form, also { data, filename?, type? }.`.trim()
    }
    modernise(schema, (given as Fields).nullable === true)
    return schema
  }

  function convert(schema: unknown, side: Side): unknown {
    const converted = nested(schema, side)
    for (const write of unwritten) write()
    unwritten.length = 0
    return converted
  }

  return { $defs, convert }
}
