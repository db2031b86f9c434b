// Converts a document's schemas to JSON Schema. References stay references, into one `$defs` of all that they reach.
import { type Fields, fieldsOf, follow, isBinary, isTrue, listOf, partsOf, targetOf } from './openapi-document.ts'
import { isRecord } from './options-rules.ts'
import { stepsOf } from './schema-read.ts'

type Side = 'input' | 'output'

/** Keywords that hold a schema or a list of them, and those that hold them by name. Any other holds data. */
const NESTED = new Set(
  `items prefixItems additionalItems contains additionalProperties unevaluatedProperties unevaluatedItems propertyNames
  allOf anyOf oneOf not if then else contentSchema`.split(/\s+/),
)
const NAMED = new Set(['properties', 'patternProperties', 'dependentSchemas'])
const NOT_CARRIED = /^(x-|(xml|externalDocs|discriminator|nullable|definitions|\$defs|\$id|\$schema|__proto__)$)/
const HIDDEN_BY = { input: 'readOnly', output: 'writeOnly' }

const entriesOf = (value: unknown): [string, unknown][] => Object.entries(fieldsOf(value))

/** Rewrites what 3.0 spells its own way. */
function modernise(schema: Fields, nullable: boolean): void {
  for (const [flag, bound] of Object.entries({ exclusiveMinimum: 'minimum', exclusiveMaximum: 'maximum' })) {
    if (!/^(true|false|yes|no)$/i.test(String(schema[flag]))) continue
    const isExclusive = isTrue(schema[flag])
    schema[flag] = schema[bound]
    delete schema[isExclusive ? bound : flag]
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

export function createSchemas(document: Fields) {
  const $defs: Fields = {}
  const names = { input: new Map<unknown, string>(), output: new Map<unknown, string>() }
  const copies = { input: new Map<unknown, Fields>(), output: new Map<unknown, Fields>() }
  /** A document whose references were resolved in memory still holds these very objects. */
  const components = new Map(entriesOf(fieldsOf(document.components).schemas).map(([name, each]) => [each, name]))
  const sameBothWays = new Set<unknown>()
  const unbroken = new Set<unknown>()
  /** Definitions are written in turn and not by recursion, since a chain of them can be longer than the stack. */
  const unwritten: (() => void)[] = []

  /** The schemas that `root` reaches, short of those that are `known`. Throws an `invalid` fault for a broken reference. */
  function reach(root: unknown, known: Set<unknown>): unknown[] {
    const reached = new Set([root])
    for (const schema of reached) {
      if (known.has(schema)) continue
      follow(document, schema)
      for (const [key, value] of entriesOf(schema)) {
        if (key === '$ref' && typeof value === 'string') reached.add(targetOf(document, value))
        else if (NESTED.has(key)) for (const each of [value].flat()) reached.add(each)
        else if (NAMED.has(key)) for (const each of Object.values(fieldsOf(value))) reached.add(each)
      }
    }
    return [...reached]
  }

  function differsBySide(root: unknown): boolean {
    const reached = reach(root, sameBothWays)
    if (reached.map(fieldsOf).some(({ readOnly, writeOnly }) => isTrue(readOnly) || isTrue(writeOnly))) return true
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

  /** Leaves out what is `readOnly` or `writeOnly`. One part of an `allOf` may mark a property that another requires. */
  function withoutHidden(schema: Fields, side: Side): Fields {
    if (!schema.properties && !schema.required && !schema.allOf) return schema
    const parts = partsOf(document, schema, ['allOf'])
    const hiddenIn = ({ properties }: Fields): unknown[] =>
      entriesOf(properties).flatMap(([name, each]) => (isTrue(follow(document, each)[HIDDEN_BY[side]]) ? name : []))
    const hidden = parts.flatMap(hiddenIn)
    if (hidden.length === 0) return schema
    const isKept = (name: unknown): boolean => !hidden.includes(name)
    const keptOf = (properties: unknown) => Object.fromEntries(entriesOf(properties).filter(([name]) => isKept(name)))
    const strip = (part: Fields): Fields => ({
      ...part,
      ...(isRecord(part.properties) && { properties: keptOf(part.properties) }),
      ...(Array.isArray(part.required) && { required: part.required.filter(isKept) }),
    })
    const namesIn = ({ required, properties }: Fields) => [...listOf(required), ...Object.keys(fieldsOf(properties))]
    const shows = (part: Fields) => namesIn(part).some((name) => !isKept(name) && !hiddenIn(part).includes(name))
    if (!parts.slice(1).some(shows)) return strip(schema)
    // The parts may be shared with other schemas, so this one gets copies of its own.
    const [own, ...others] = parts.map(({ $ref, allOf, ...part }) => strip(part))
    return { ...own, allOf: others.filter((part) => Object.keys(part).length > 0) }
  }

  function copy(given: unknown, side: Side): unknown {
    if (!isRecord(given)) return given
    if (copies[side].has(given)) return copies[side].get(given)
    const schema: Fields = {}
    copies[side].set(given, schema)
    for (const [key, value] of Object.entries(withoutHidden(given as Fields, side))) {
      if (key === '$ref' && typeof value === 'string')
        schema.$ref = refer(targetOf(document, value), stepsOf(value).at(-1) as string, side)
      else if (NESTED.has(key)) schema[key] = nested(value, side)
      else if (NAMED.has(key))
        schema[key] = Object.fromEntries(entriesOf(value).map(([name, each]) => [name, nested(each, side)]))
      else if (!NOT_CARRIED.test(key)) schema[key] = value
    }
    // JSON Schema has no type for bytes, and `string` would mislead.
    if (isBinary(schema)) {
      delete schema.type
      schema.description =
        `${schema.description ?? ''} A Uint8Array or a string. In a form, also { data, filename?, type? }.`.trim()
    }
    modernise(schema, isTrue((given as Fields).nullable))
    return schema
  }

  function convert(schema: unknown, side: Side): unknown {
    // Checked first, so that a broken schema leaves nothing half written for the other operations.
    for (const each of reach(schema, unbroken)) unbroken.add(each)
    const converted = nested(schema, side)
    while (unwritten.length > 0) unwritten.shift()?.()
    return converted
  }

  return { $defs, convert }
}
