// Where a `$ref` leads. Only references into the same document resolve, and nothing is fetched.
import { asSchema, isSchema } from './agent-schema-values.ts'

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

export function resolve(document: Document, ref: string): unknown {
  const $id = ref.startsWith('#') ? '' : use(document, '$id')
  const local = typeof $id === 'string' && ref.startsWith($id) ? ref.slice($id.length) || '#' : ref
  if (local !== '#' && !local.startsWith('#/')) {
    document.anchors ??= anchorsOf(document)
    return document.anchors.get(ref)
  }
  const unescaped = local.replace(/(%[\da-f]{2})+/gi, (run) => Buffer.from(run.replaceAll('%', ''), 'hex').toString())
  const [first, ...steps] = unescaped
    .split('/')
    .slice(1)
    .map((step) => step.replaceAll('~1', '/').replaceAll('~0', '~'))
  return steps.reduce(memberOf, use(document, first ?? WHOLE))
}
