// Reads a tool's schemas: as JSON Schema whatever library made them, and without trusting their shape.
// Only a `$ref` into the same document resolves, and nothing is fetched.
export type Schema = Record<string, unknown>
type Side = 'input' | 'output'

export const isSchema = (value: unknown): value is Schema => typeof value === 'object' && value !== null
export const asSchema = (value: unknown): Schema => (isSchema(value) ? value : {})
export const asList = (value: unknown): unknown[] => (Array.isArray(value) ? value : [])

/** JSON on one line whatever it holds, so that quoted text cannot pass for a line of the prompt. */
export const quote = (value: unknown, replacer?: (key: string, member: unknown) => unknown): string =>
  JSON.stringify(value, replacer).replace(
    /[\u0085\u2028\u2029]/g,
    (end) => `\\u${end.charCodeAt(0).toString(16).padStart(4, '0')}`,
  )

/** A schema that references start from. */
export interface Document {
  root: unknown
  /** The members of the root that references went through. Any root with the same ones resolves them alike. */
  used: Map<string | typeof WHOLE, unknown>
  anchors?: Map<unknown, unknown>
}

const WHOLE = Symbol('the root itself')

const memberOf = (root: unknown, key: string | typeof WHOLE): unknown =>
  key === WHOLE ? root : isSchema(root) && Object.hasOwn(root, key) ? root[key] : undefined

export const definitionsOf = (root: unknown): unknown => memberOf(root, '$defs') ?? memberOf(root, 'definitions')

export const resolvesAlike = ({ used }: Document, root: unknown): boolean =>
  [...used].every(([key, value]) => memberOf(root, key) === value)

function use({ root, used }: Document, key: string | typeof WHOLE): unknown {
  used.set(key, memberOf(root, key))
  return used.get(key)
}

function anchorsOf(document: Document): Map<unknown, unknown> {
  const named = Object.values(asSchema(use(document, '$defs') ?? use(document, 'definitions'))).map(asSchema)
  const namesOf = ({ $id, $anchor }: Record<string, unknown>) => [$id, typeof $anchor === 'string' && `#${$anchor}`]
  return new Map(named.toReversed().flatMap((each) => namesOf(each).map((name) => [name, each])))
}

/** The keys that a reference such as `#/$defs/a~1b` leads through. */
export const stepsOf = (ref: string): string[] =>
  ref
    .split('/')
    .slice(1)
    .map((step) => step.replace(/(%[\da-f]{2})+/gi, (run) => Buffer.from(run.replaceAll('%', ''), 'hex').toString()))
    .map((step) => step.replaceAll('~1', '/').replaceAll('~0', '~'))

export function resolve(document: Document, ref: string): unknown {
  const $id = ref.startsWith('#') ? '' : use(document, '$id')
  const local = typeof $id === 'string' && ref.startsWith($id) ? ref.slice($id.length) || '#' : ref
  if (local !== '#' && !local.startsWith('#/')) {
    document.anchors ??= anchorsOf(document)
    return document.anchors.get(ref)
  }
  const [first, ...steps] = stepsOf(local)
  return steps.reduce(memberOf, use(document, first ?? WHOLE))
}

/** What a `$ref` points at in `root`, or undefined if it leads nowhere or to another document. */
export const resolveRef = (root: unknown, ref: string): unknown => resolve({ root, used: new Map() }, ref)

/** Of Zod 4's definitions, which it documents for library authors. Importing Zod would make it a dependency. */
interface ZodCheck {
  check?: string
  format?: string
  pattern?: RegExp
  value?: unknown
  inclusive?: boolean
  minimum?: number
  maximum?: number
  length?: number
}

/** Each kind of Zod schema has some of these fields. */
interface ZodDefinition extends ZodCheck, Record<'innerType' | 'element' | 'in' | 'out' | 'left' | 'right', Zod> {
  type: string
  checks?: { _zod: { def: ZodCheck } }[]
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
  _zod: { def: ZodDefinition; values?: Set<unknown>; pattern?: RegExp; optin?: string; optout?: string }
}

const FORMATS: Record<string, string> = { guid: 'uuid', url: 'uri', datetime: 'date-time' }

/** Every copy of Zod keeps descriptions and examples here. */
const registry = (): { get: (schema: Zod) => Schema | undefined } | undefined =>
  Reflect.get(globalThis, '__zod_globalRegistry')

function keywordsOf(
  { check, format = '', pattern, value, inclusive, minimum, maximum, length }: ZodCheck,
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

/** For a Zod 4 schema with no converter, as in `zod/mini`. A recursive one gives a JSON Schema that holds itself. */
function zodSchema(root: unknown, side: Side): Schema | undefined {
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

interface StandardSchema {
  '~standard'?: { jsonSchema?: Record<Side, (options: object) => unknown> }
}

/** A JSON Schema as it is, or a Standard Schema's if it can give one. */
export function jsonSchemaOf(schema: unknown, side: Side): unknown {
  const standard = (schema as StandardSchema | undefined)?.['~standard']
  if (!standard) return schema
  for (const target of ['draft-2020-12', 'draft-07']) {
    try {
      // Without this option, one Date or transform makes Zod refuse the whole schema.
      return (
        standard.jsonSchema?.[side]({ target, libraryOptions: { unrepresentable: 'any' } }) ?? zodSchema(schema, side)
      )
    } catch {
      // A converter throws for a target or a type that it does not know.
    }
  }
  return undefined
}
