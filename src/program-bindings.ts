// A program's whole tree, with what each of its variables is given. It is built only to explain a mistake.
import { type AnyNode, type CallExpression, type Identifier, parse } from 'acorn'
import { isFunction } from './program-ending.ts'

/** A name that is given more values than this counts as unknown, which bounds the work. */
const MAX_BINDINGS = 20
const LOOPS_OVER = /^(?:map|flatMap|filter|find|forEach|some|every)$/

/** `value` is absent where it is not known. With `part`, the variable gets an item or a field of it. */
export interface Given {
  value?: AnyNode | null | undefined
  part?: 'item' | 'field'
}

export interface Tree {
  nodes: AnyNode[]
  /** Empty for a global. */
  givenTo: (use: Identifier) => Given[]
}

export const memberName = (node: AnyNode): string =>
  node.type === 'MemberExpression' && !node.computed && node.property.type === 'Identifier' ? node.property.name : ''

/** A session's `const a` is `__isolet.const.a` by now. */
function variableName(node: AnyNode): string | undefined {
  if (node.type === 'Identifier') return node.name
  return node.type === 'MemberExpression' && /^(?:const|let)$/.test(memberName(node.object))
    ? memberName(node)
    : undefined
}

export function readTree(source: string): Tree {
  const nodes: AnyNode[] = []
  const calls: CallExpression[] = []
  let callsByName: Map<string | undefined, CallExpression[]> | undefined
  /** One with a `scope` is a declaration, and any other an assignment. */
  const bindings = new Map<string, { scope: AnyNode | undefined; given: () => Given[] }[]>()

  function bind(target: AnyNode | null | undefined, scope: AnyNode | undefined, given: () => Given[]): void {
    if (!target) return
    const name = variableName(target)
    const unknown = (): Given[] => [{}]
    if (name) {
      const known = bindings.get(name) ?? []
      known.push({ scope, given })
      bindings.set(name, known)
    } else if (target.type === 'MemberExpression') bind(target.object, undefined, unknown)
    else if (target.type === 'AssignmentPattern') bind(target.left, scope, unknown)
    else if (target.type === 'RestElement') bind(target.argument, scope, unknown)
    else if (target.type === 'ArrayPattern') for (const each of target.elements) bind(each, scope, unknown)
    else if (target.type === 'ObjectPattern') {
      const fields = (): Given[] => given().map(({ value, part }) => (part ? {} : { value, part: 'field' }))
      for (const each of target.properties) bind(each.type === 'Property' ? each.value : each, scope, fields)
    }
  }

  function passed(name: string | undefined, index: number): Given[] {
    callsByName ??= Map.groupBy(calls, ({ callee }) => variableName(callee))
    const made = name ? callsByName.get(name) : undefined
    return made && made.length <= MAX_BINDINGS ? made.map((call) => ({ value: call.arguments[index] })) : [{}]
  }

  function note(node: AnyNode, parent: AnyNode): void {
    if (node.type === 'VariableDeclaration') {
      const loops = 'left' in parent && parent.left === node
      const each: Given = parent.type === 'ForOfStatement' && !parent.await ? { value: parent.right, part: 'item' } : {}
      for (const { id, init } of node.declarations)
        bind(id, parent, () => (loops ? [each] : init ? [{ value: init }] : []))
    } else if (node.type === 'AssignmentExpression') bind(node.left, undefined, () => [{ value: node.right }])
    else if (node.type === 'CallExpression') calls.push(node)
    else if (node.type === 'CatchClause') bind(node.param, node, () => [{}])
    else if (isFunction(node)) {
      if (node.type === 'FunctionDeclaration') bind(node.id, parent, () => [{ value: node }])
      const name = node.id?.name ?? (parent.type === 'VariableDeclarator' ? variableName(parent.id) : undefined)
      const callee = parent.type === 'CallExpression' ? parent.callee : undefined
      const list = callee?.type === 'MemberExpression' && LOOPS_OVER.test(memberName(callee)) && callee.object
      for (const [index, param] of node.params.entries()) {
        let given: Given[] | undefined
        bind(param, node, () => (given ??= list && index === 0 ? [{ value: list, part: 'item' }] : passed(name, index)))
      }
    }
  }

  function visit(node: AnyNode, parent: AnyNode): void {
    nodes.push(node)
    note(node, parent)
    for (const member of Object.values(node)) {
      if (typeof member !== 'object') continue
      for (const child of Array.isArray(member) ? member : [member]) if (child?.type) visit(child, node)
    }
  }

  const root = parse(source, { ecmaVersion: 'latest', sourceType: 'module', allowReturnOutsideFunction: true })
  visit(root, root)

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
