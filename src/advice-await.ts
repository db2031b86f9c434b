// Finds a place where a program uses what is surely a promise as if it were the promise's value.
import { type AnyNode, type CallExpression, type Identifier, parse } from 'acorn'
import { isFunction } from './program-ending.ts'
import { PROGRAM } from './program-parser.ts'
import { positionAt } from './program-positions.ts'
import { partsOfPattern } from './program-variables.ts'
import { SHADOW } from './shared-names.ts'
import { isBare, type ProviderSpec } from './shared-protocol.ts'

/** A name that is given more values than this counts as unknown, which bounds the work. */
const MAX_BINDINGS = 20
const LOOPS_OVER = /^(?:map|flatMap|filter|find|forEach|some|every)$/
const CHAINS = /^(?:then|catch|finally)$/
const READS_BODY = /^(?:json|text|bytes|arrayBuffer|blob|formData)$/
const GIVES_PROMISE = /^(?:\$__imp|Promise\.(?:all|allSettled|any|race|resolve)|Array\.fromAsync|crypto\.subtle\.\w+)$/
const READS_ARGUMENT = /^(?:JSON\.(?:parse|stringify)|Object\.(?:keys|values|entries)|Array\.from|Number|String)$/
const TAKES_TEST = /^(?:filter|some|every|find(?:Last)?(?:Index)?|sort|toSorted)$/
const UNAWAITED_NAME = /(?<![\w$.]|\bawait \(?)[\w$]+/g
/** An async function other than the program itself, or a body that is read with no `await` before it. */
const MAKES_PROMISE =
  /\basync function (?!main\b)|(?:[=:] ?|\w\()async\b|(?<!\bawait [\w$]{1,64})\.(?:json|text|bytes|arrayBuffer)\(/

type MaybeNode = AnyNode | null | undefined
/** What a variable is given: `value`, or with `part` an item or a field of it. It is empty where that is not known. */
type Given = { value?: MaybeNode; part?: 'item' | 'field' }
/** `async` is a function that gives a promise, `promises` an array of them, and `fetching` a promise of a `response`. */
type Kind = 'promise' | 'promises' | 'async' | 'provider' | 'response' | 'fetching' | undefined

const unknown = (): Given[] => [{}]
const isPromise = (kind: Kind): boolean => kind === 'promise' || kind === 'fetching'
const hasTool = ({ tools = [] }: ProviderSpec, name: string): boolean => tools.some((names) => names.includes(name))
const memberName = (node: AnyNode): string =>
  node.type === 'MemberExpression' && !node.computed && node.property.type === 'Identifier' ? node.property.name : ''

/** In a session's source, `const a` has become `__isolet.const.a`. */
function variableName(node: AnyNode): string {
  if (node.type === 'Identifier') return node.name
  return node.type === 'MemberExpression' && /^(?:const|let)$/.test(memberName(node.object)) ? memberName(node) : ''
}

/** Parses the whole of a program, and notes what each of its variables is given. */
export function readTree(source: string) {
  const nodes: AnyNode[] = []
  const calls: CallExpression[] = []
  let callsByName: Map<string, CallExpression[]> | undefined
  /** By name. A binding with a `scope` is a declaration, and any other an assignment. */
  const bindings = new Map<string, { scope: AnyNode | undefined; given: () => Given[] }[]>()

  function bind(target: MaybeNode, scope: AnyNode | undefined, given: () => Given[]): void {
    if (!target) return
    const name = variableName(target)
    const fields = (): Given[] => given().map(({ value, part }) => (part ? {} : { value, part: 'field' }))
    if (name) {
      const known = bindings.get(name) ?? []
      known.push({ scope, given })
      bindings.set(name, known)
    } else if (target.type === 'MemberExpression') bind(target.object, undefined, unknown)
    else
      for (const part of partsOfPattern(target)) bind(part, scope, target.type === 'ObjectPattern' ? fields : unknown)
  }

  function argumentsAt(name: string, index: number): Given[] {
    callsByName ??= Map.groupBy(calls, ({ callee }) => variableName(callee))
    const made = name ? callsByName.get(name) : undefined
    return made && made.length <= MAX_BINDINGS ? made.map((call) => ({ value: call.arguments[index] })) : [{}]
  }

  function noteBindings(node: AnyNode, parent: AnyNode): void {
    if (node.type === 'VariableDeclaration') {
      const loops = 'left' in parent && parent.left === node
      const each: Given = parent.type === 'ForOfStatement' && !parent.await ? { value: parent.right, part: 'item' } : {}
      for (const { id, init } of node.declarations)
        bind(id, parent, () => (loops ? [each] : init ? [{ value: init }] : []))
    } else if (node.type === 'AssignmentExpression') bind(node.left, undefined, () => [{ value: node.right }])
    else if (node.type === 'CallExpression') calls.push(node)
    else if (node.type === 'CatchClause') bind(node.param, node, unknown)
    else if (isFunction(node)) {
      if (node.type === 'FunctionDeclaration') bind(node.id, parent, () => [{ value: node }])
      const name = node.id?.name ?? (parent.type === 'VariableDeclarator' ? variableName(parent.id) : '')
      const callee = parent.type === 'CallExpression' ? parent.callee : undefined
      const list = callee?.type === 'MemberExpression' && LOOPS_OVER.test(memberName(callee)) && callee.object
      const passedAt = (index: number): Given[] =>
        list && index === 0 ? [{ value: list, part: 'item' }] : argumentsAt(name, index)
      for (const [index, param] of node.params.entries()) {
        let given: Given[] | undefined
        bind(param, node, () => (given ??= passedAt(index)))
      }
    }
  }

  function visit(node: AnyNode, parent: AnyNode): void {
    nodes.push(node)
    noteBindings(node, parent)
    for (const [key, member] of Object.entries(node)) {
      const isLabel = (key === 'key' || key === 'property') && 'computed' in node && !node.computed
      if (typeof member !== 'object' || isLabel) continue
      for (const child of Array.isArray(member) ? member : [member]) if (child?.type) visit(child, node)
    }
  }

  const root = parse(source, PROGRAM)
  visit(root, root)

  /** Empty for a global. */
  function givenTo({ name, start }: Identifier): Given[] {
    const all = bindings.get(name) ?? []
    if (all.length > MAX_BINDINGS) return [{}]
    const [innermost] = all
      .flatMap(({ scope }) => (scope && scope.start <= start && start < scope.end ? scope : []))
      .sort((a, b) => a.end - a.start - (b.end - b.start))
    return all.flatMap(({ scope, given }) => (!scope || scope === innermost ? given() : []))
  }

  return { nodes, givenTo }
}

/** A quick test, which spares a program that awaits everything at once a second parse. */
export function mayMissAwait(source: string, providers: ProviderSpec[]): boolean {
  const unawaited = new Set(source.match(UNAWAITED_NAME))
  const isUnawaited = (each: ProviderSpec): boolean =>
    unawaited.has(each.name) || (isBare(each) && (each.tools ?? []).some(([name]) => unawaited.has(name)))
  return unawaited.has('fetch') || providers.some(isUnawaited) || MAKES_PROMISE.test(source)
}

function inferKinds(source: string, givenTo: (use: Identifier) => Given[], providers: ProviderSpec[]) {
  const known = new Map<AnyNode, Kind>()
  const textOf = ({ start, end }: AnyNode): string => source.slice(start, end)
  const isTool = (provider: string, tool: string): boolean =>
    providers.some((each) => each.name === provider && hasTool(each, tool))

  function ofGiven({ value, part }: Given): Kind {
    const whole = kindOf(value)
    if (part === 'item') return whole === 'promises' ? 'promise' : undefined
    return part ? (whole === 'provider' ? 'async' : undefined) : whole
  }

  function ofCall({ callee, arguments: [first] }: CallExpression): Kind {
    if (kindOf(callee) === 'async' || GIVES_PROMISE.test(textOf(callee))) return 'promise'
    if (callee.type === 'Identifier') return callee.name === 'fetch' && !givenTo(callee)[0] ? 'fetching' : undefined
    if (callee.type !== 'MemberExpression') return undefined
    const method = memberName(callee)
    if (method === 'map') return kindOf(first) === 'async' ? 'promises' : undefined
    const reads = READS_BODY.test(method) && kindOf(callee.object) === 'response'
    return reads || (CHAINS.test(method) && isPromise(kindOf(callee.object))) ? 'promise' : undefined
  }

  function infer(node: AnyNode): Kind {
    if (node.type === 'CallExpression') return ofCall(node)
    if (node.type === 'NewExpression') return textOf(node.callee) === 'Promise' ? 'promise' : undefined
    if (node.type === 'AwaitExpression') return kindOf(node.argument) === 'fetching' ? 'response' : undefined
    if (isFunction(node)) return !node.generator && (node.async || isPromise(kindOf(node.body))) ? 'async' : undefined
    if (node.type === 'MemberExpression') {
      const { object, computed, property } = node
      const owner = kindOf(object)
      if (owner === 'promises') return computed && property.type === 'Literal' ? 'promise' : undefined
      const named = object.type === 'Identifier' && !givenTo(object)[0] && isTool(object.name, memberName(node))
      return named || owner === 'provider' ? 'async' : undefined
    }
    if (node.type !== 'Identifier') return undefined
    const kinds = givenTo(node).map(ofGiven)
    if (kinds.length > 0) return kinds.every((kind) => kind === kinds[0]) ? kinds[0] : undefined
    if (providers.some((each) => isBare(each) && hasTool(each, node.name))) return 'async'
    const provider = providers.find(({ name }) => name === node.name)
    // A provider's own source may have added functions that answer at once.
    return provider && !provider.prelude && !provider.proxySource ? 'provider' : undefined
  }

  function kindOf(node: MaybeNode): Kind {
    if (!node) return undefined
    // Set first, for a variable that is defined by itself.
    if (!known.has(node)) known.set(node, undefined).set(node, infer(node))
    return known.get(node)
  }

  return kindOf
}

/** The parts of a node that make no sense as promises. */
function valuesIn(node: AnyNode, source: string): MaybeNode[] {
  // A variable may be tested to learn whether it holds a promise yet.
  function tested(test: MaybeNode): AnyNode[] {
    if (test?.type === 'LogicalExpression') return [...tested(test.left), ...tested(test.right)]
    return test?.type === 'CallExpression' ? [test] : []
  }
  if (node.type === 'MemberExpression')
    return CHAINS.test(memberName(node)) || memberName(node) === 'constructor' ? [] : [node.object]
  if (node.type === 'ForOfStatement' || node.type === 'ForInStatement') return [node.right]
  if (node.type === 'SpreadElement') return [node.argument]
  if (node.type === 'VariableDeclarator') return node.id.type.endsWith('Pattern') ? [node.init] : []
  if (node.type === 'AssignmentExpression')
    return node.left.type.endsWith('Pattern') || node.operator === '+=' ? [node.right] : []
  if (node.type === 'TemplateLiteral') return source[node.start - 1]?.match(/[\w$)]/) ? [] : node.expressions
  if (node.type === 'BinaryExpression') return /^(?:[-+*/%]|[<>]=?)$/.test(node.operator) ? [node.left, node.right] : []
  if (node.type === 'UnaryExpression') return node.operator === '!' ? tested(node.argument) : []
  if (node.type === 'CallExpression')
    return READS_ARGUMENT.test(source.slice(node.callee.start, node.callee.end)) ? [node.arguments[0]] : []
  return 'test' in node && node.type !== 'SwitchCase' ? tested(node.test) : []
}

/** A call such as `list.filter(async ...)`. A method that is awaited, or that the program defines, may allow that. */
function findAsyncTest(source: string, nodes: AnyNode[], kindOf: (node: MaybeNode) => Kind) {
  const awaited = new Set(nodes.flatMap((node) => (node.type === 'AwaitExpression' ? node.argument : [])))
  const defined = new Set(nodes.flatMap((node) => ('key' in node ? source.slice(node.key.start, node.key.end) : [])))
  return nodes.find((node): node is CallExpression => {
    if (node.type !== 'CallExpression' || awaited.has(node) || kindOf(node)) return false
    const method = memberName(node.callee)
    return TAKES_TEST.test(method) && !defined.has(method) && kindOf(node.arguments[0]) === 'async'
  })
}

/** Says what to await. Of several places, it takes the nearest that is not after `failedAt`, a line. */
export function findMissingAwait(source: string, providers: ProviderSpec[], failedAt = Infinity): string | undefined {
  // Such a program handles both a promise and a plain value.
  if (source.includes('instanceof Promise')) return undefined
  try {
    const { nodes, givenTo } = readTree(source)
    const kindOf = inferKinds(source, givenTo, providers)
    const lastStart = source.split('\n', Math.min(failedAt, source.length)).join('\n').length
    const testing = findAsyncTest(source, nodes, kindOf)
    if (testing && testing.start <= lastStart)
      return `On line ${positionAt(source, testing.callee.end).line}, ${memberName(testing.callee)} is given a function that returns a promise, which it does not wait for. Get the answers first, with await Promise.all(list.map(...)).`
    const misused = nodes.flatMap((node) =>
      node.type === 'AwaitExpression'
        ? [node.argument].filter((value) => kindOf(value) === 'promises')
        : valuesIn(node, source).filter((value) => isPromise(kindOf(value))),
    )
    const value = misused.findLast((each) => each && each.start <= lastStart)
    if (!value) return undefined
    const { line } = positionAt(source, value.start)
    const { start, end } = value.type === 'CallExpression' ? value.callee : value
    const text = source.slice(start, end).replaceAll(SHADOW, '').replace('$__imp', 'import')
    const name = /^[\w$.[\]]{1,80}$/.test(text) ? text + (end < value.end ? '(...)' : '') : 'the value'
    if (kindOf(value) === 'promises')
      return `On line ${line}, ${name} is an array of promises, which await does not wait for. Use await Promise.all(...).`
    const fix = value.type === 'CallExpression' ? `Write (await ${name}).` : 'Put await before the call that gives it.'
    return `On line ${line}, ${name} is a promise, and is used as its value. ${fix}`
  } catch {
    // Advice must not change an outcome, and a deep tree can use up the stack.
    return undefined
  }
}
