// Reads a tool's schemas: as JSON Schema whatever library made them, and without trusting their shape.
// Only a `$ref` into the same document resolves, and nothing is fetched.
import { orElse } from './shared-errors.ts'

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
  /** The members of the root that references went through, or under no key itself. A root with the same resolves them alike. */
  used: Map<string | undefined, unknown>
  anchors?: Map<unknown, unknown>
}

function memberOf(root: unknown, key: string | undefined): unknown {
  if (key === undefined) return root
  return isSchema(root) && Object.hasOwn(root, key) ? root[key] : undefined
}

export const definitionsOf = (root: unknown): unknown => memberOf(root, '$defs') ?? memberOf(root, 'definitions')

export const resolvesAlike = ({ used }: Document, root: unknown): boolean =>
  [...used].every(([key, value]) => memberOf(root, key) === value)

function use({ root, used }: Document, key: string | undefined): unknown {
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
  return steps.reduce(memberOf, use(document, first))
}

/** What a `$ref` points at in `root`, or undefined if it leads nowhere or to another document. */
export const resolveRef = (root: unknown, ref: string): unknown => resolve({ root, used: new Map() }, ref)

/** Of Zod 4's definitions, which it documents for library authors. Importing Zod would make it a dependency. */
type ZodCheck = Schema & { check?: string; format?: string; pattern?: RegExp }
type ZodMember = 'innerType' | 'element' | 'in' | 'out' | 'left' | 'right' | 'keyType' | 'valueType'

/** Each kind of Zod schema has some of these fields. */
interface ZodDefinition extends ZodCheck, Record<ZodMember, Zod> {
  type: string
  checks?: { _zod: { def: ZodCheck } }[]
  shape: Record<string, Zod>
  catchall?: Zod
  options: Zod[]
  items: Zod[]
  rest?: Zod | null
  partial?: boolean
  getter: () => Zod
}

interface Zod {
  _zod: { def: ZodDefinition; values?: Set<unknown>; pattern?: RegExp; optin?: string; optout?: string }
}

const FORMATS: Record<string, string> = { guid: 'uuid', url: 'uri', datetime: 'date-time' }

/** By the name of a check, its keywords. `unit` ends those that bound a size. */
const CHECKS: Record<string, (check: ZodCheck, unit: 'Length' | 'Items') => Schema> = {
  greater_than: ({ inclusive, value }) => ({ [inclusive ? 'minimum' : 'exclusiveMinimum']: value }),
  less_than: ({ inclusive, value }) => ({ [inclusive ? 'maximum' : 'exclusiveMaximum']: value }),
  multiple_of: ({ value }) => ({ multipleOf: value }),
  min_length: ({ minimum }, unit) => ({ [`min${unit}`]: minimum }),
  max_length: ({ maximum }, unit) => ({ [`max${unit}`]: maximum }),
  length_equals: ({ length }, unit) => ({ [`min${unit}`]: length, [`max${unit}`]: length }),
  string_format: ({ format = '', pattern }) => ({
    ...(format !== 'regex' && { format: FORMATS[format] ?? format }),
    ...(pattern && { pattern: pattern.source }),
  }),
}

/** For a Zod 4 schema with no converter, as in `zod/mini`. A recursive one gives a JSON Schema that holds itself. */
function zodSchema(root: unknown, side: Side): Schema | undefined {
  /** Every copy of Zod keeps descriptions and examples here. */
  const registry: WeakMap<Zod, Schema> | undefined = Reflect.get(globalThis, '__zod_globalRegistry')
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

  const wrapped = (inner: Zod | undefined): Schema => (inner ? { allOf: [convert(inner)] } : {})

  /** The kinds of schema that are more than a plain type, a list of values or a wrapper. */
  const kinds: Record<string, (def: ZodDefinition, zod: Zod['_zod']) => Schema> = {
    template_literal: (_, { pattern }) => ({ type: 'string', pattern: pattern?.source }),
    array: ({ element }) => ({ type: 'array', items: convert(element) }),
    tuple: ({ items, rest }) => ({
      type: 'array',
      prefixItems: items.map(convert),
      items: rest ? convert(rest) : false,
      minItems: items.findLastIndex(isRequired) + 1,
    }),
    object: ({ shape, catchall }) => objectOf(shape, false, catchall),
    record: ({ keyType, valueType, partial }) =>
      keyType._zod.values
        ? objectOf(Object.fromEntries([...keyType._zod.values].map((key) => [key, valueType])), partial)
        : objectOf({}, false, valueType),
    union: ({ options }) => ({ anyOf: options.map(convert) }),
    intersection: ({ left, right }) => ({ allOf: [convert(left), convert(right)] }),
    nullable: ({ innerType }) => ({ anyOf: [convert(innerType), { type: 'null' }] }),
    pipe: (def) => wrapped(side === 'output' || def.in._zod.def.type === 'transform' ? def.out : def.in),
    lazy: ({ getter }) => wrapped(getter()),
    success: () => ({}),
  }

  function typeOf({ _zod: zod }: Zod): Schema {
    const { def, values = [] } = zod
    if (['string', 'number', 'boolean', 'null'].includes(def.type)) return { type: def.type }
    if (def.type === 'enum' || def.type === 'literal') return { enum: [...values].filter((each) => each !== undefined) }
    return kinds[def.type]?.(def, zod) ?? { ...wrapped(def.innerType), default: def.defaultValue }
  }

  function convert(schema: Zod): Schema {
    const known = converted.get(schema)
    if (known) return known
    const json: Schema = {}
    converted.set(schema, json)
    const { def } = schema._zod
    // A format is its own first check.
    const checks = [def, ...(def.checks ?? []).map(({ _zod }) => _zod.def)]
    const keywords = checks.map((each) => CHECKS[each.check ?? '']?.(each, def.type === 'string' ? 'Length' : 'Items'))
    return Object.assign(json, typeOf(schema), ...keywords, registry?.get(schema))
  }

  return (root as Partial<Zod>)._zod ? convert(root as Zod) : undefined
}

type StandardSchema = { '~standard'?: { jsonSchema?: Record<Side, (options: object) => unknown> } }

/** A JSON Schema as it is, or a Standard Schema's if it can give one. */
export function jsonSchemaOf(schema: unknown, side: Side): unknown {
  const standard = (schema as StandardSchema | undefined)?.['~standard']
  if (!standard) return schema
  // Without this option, one Date or transform makes Zod refuse the whole schema.
  const libraryOptions = { unrepresentable: 'any' }
  // A converter throws for a target or a type that it does not know.
  const convert = (target: string): unknown =>
    orElse(() => standard.jsonSchema?.[side]({ target, libraryOptions }) ?? zodSchema(schema, side), undefined)
  return convert('draft-2020-12') ?? convert('draft-07')
}
