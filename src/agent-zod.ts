// JSON Schema for a Zod 4 schema that carries no converter, as those of `zod/mini` do not. It reads the definitions that
// Zod documents for library authors, since importing Zod would make it a dependency.
import type { Schema } from './agent-schema-values.ts'

interface Check {
  check?: string
  format?: string
  pattern?: RegExp
  value?: unknown
  inclusive?: boolean
  minimum?: number
  maximum?: number
  length?: number
}

/** Each kind has some of these. */
interface Definition extends Check, Record<'innerType' | 'element' | 'in' | 'out' | 'left' | 'right', Zod> {
  type: string
  checks?: { _zod: { def: Check } }[]
  shape: Record<string, Zod>
  catchall?: Zod
  options: Zod[]
  items: Zod[]
  rest?: Zod | null
  keyType: Zod
  valueType: Zod
  partial?: boolean
  defaultValue: unknown
  getter: () => Zod
}

interface Zod {
  _zod: { def: Definition; values?: Set<unknown>; pattern?: RegExp; optin?: string; optout?: string }
}

const FORMATS: Record<string, string> = { guid: 'uuid', url: 'uri', datetime: 'date-time' }

/** Every copy of Zod keeps descriptions and examples here. */
const registry = (): { get: (schema: Zod) => Schema | undefined } | undefined =>
  Reflect.get(globalThis, '__zod_globalRegistry')

function keywordsOf(
  { check, format = '', pattern, value, inclusive, minimum, maximum, length }: Check,
  type: string,
): Schema {
  const unit = type === 'string' ? 'Length' : 'Items'
  if (check === 'greater_than') return { [inclusive ? 'minimum' : 'exclusiveMinimum']: value }
  if (check === 'less_than') return { [inclusive ? 'maximum' : 'exclusiveMaximum']: value }
  if (check === 'multiple_of') return { multipleOf: value }
  if (check === 'min_length') return { [`min${unit}`]: minimum }
  if (check === 'max_length') return { [`max${unit}`]: maximum }
  if (check === 'length_equals') return { [`min${unit}`]: length, [`max${unit}`]: length }
  if (check !== 'string_format') return {}
  return {
    ...(format !== 'regex' && { format: FORMATS[format] ?? format }),
    ...(pattern && { pattern: pattern.source }),
  }
}

/** Undefined for anything but a Zod 4 schema. A recursive one gives a JSON Schema that holds itself. */
export function zodSchema(root: unknown, side: 'input' | 'output'): Schema | undefined {
  const converted = new Map<Zod, Schema>()
  const isRequired = ({ _zod }: Zod): boolean => !(side === 'input' ? _zod.optin : _zod.optout)

  function objectOf(shape: Record<string, Zod>, partial?: boolean, others?: Zod): Schema {
    const members = Object.entries(shape)
    return {
      type: 'object',
      properties: Object.fromEntries(members.map(([key, member]) => [key, convert(member)])),
      required: members.flatMap(([key, member]) => (!partial && isRequired(member) ? key : [])),
      additionalProperties: others && others._zod.def.type !== 'never' && convert(others),
    }
  }

  function typeOf({ def, values, pattern }: Zod['_zod']): Schema {
    switch (def.type) {
      case 'string':
      case 'number':
      case 'boolean':
      case 'null':
        return { type: def.type }
      case 'template_literal':
        return { type: 'string', pattern: pattern?.source }
      case 'enum':
      case 'literal':
        return { enum: [...(values ?? [])].filter((value) => value !== undefined) }
      case 'array':
        return { type: 'array', items: convert(def.element) }
      case 'tuple': {
        const minItems = def.items.findLastIndex(isRequired) + 1
        return {
          type: 'array',
          prefixItems: def.items.map(convert),
          items: def.rest ? convert(def.rest) : false,
          minItems,
        }
      }
      case 'object':
        return objectOf(def.shape, false, def.catchall)
      case 'record': {
        const keys = def.keyType._zod.values
        if (!keys) return objectOf({}, false, def.valueType)
        return objectOf(Object.fromEntries([...keys].map((key) => [key, def.valueType])), def.partial)
      }
      case 'union':
        return { anyOf: def.options.map(convert) }
      case 'intersection':
        return { allOf: [convert(def.left), convert(def.right)] }
      case 'nullable':
        return { anyOf: [convert(def.innerType), { type: 'null' }] }
      case 'default':
      case 'prefault':
        return { allOf: [convert(def.innerType)], default: def.defaultValue }
      case 'pipe':
        return { allOf: [convert(side === 'output' || def.in._zod.def.type === 'transform' ? def.out : def.in)] }
      case 'lazy':
        return { allOf: [convert(def.getter())] }
      default:
        return def.innerType && def.type !== 'success' ? { allOf: [convert(def.innerType)] } : {}
    }
  }

  function convert(schema: Zod): Schema {
    const known = converted.get(schema)
    if (known) return known
    const json: Schema = {}
    converted.set(schema, json)
    const { def } = schema._zod
    // A format is its own first check.
    const checks = [def, ...(def.checks ?? []).map(({ _zod }) => _zod.def)]
    return Object.assign(
      json,
      typeOf(schema._zod),
      ...checks.map((check) => keywordsOf(check, def.type)),
      registry()?.get(schema),
    )
  }

  return (root as Partial<Zod>)._zod ? convert(root as Zod) : undefined
}
