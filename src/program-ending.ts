// Where a program's result comes from when it has no `return`: its last expression, or a function it only declares.
import type { AnyNode, Expression, Function as FunctionNode, Node } from 'acorn'
import { mistake, type Survey } from './program-parser.ts'

/** `node` is the declaration, and `value` the function in it. */
type NamedFunction = { name: string; node: Node; value: FunctionNode }

export const isFunction = (node: AnyNode | null | undefined): node is AnyNode & FunctionNode =>
  ['ArrowFunctionExpression', 'FunctionExpression', 'FunctionDeclaration'].includes(node?.type ?? '')

/** The declaration in an `export`, or else the statement itself. */
export const declared = (node: AnyNode): AnyNode => ('declaration' in node && node.declaration) || node

/** A stripped enum is `(function (E) { ... })(E || (E = {}))`. */
export function isEnum(node: AnyNode): boolean {
  const call = node.type === 'ExpressionStatement' && node.expression.type === 'CallExpression' && node.expression
  const argument = call && call.callee.type === 'FunctionExpression' && call.arguments[0]
  return Boolean(argument && argument.type === 'LogicalExpression' && argument.right.type === 'AssignmentExpression')
}

const isDirective = (node: AnyNode): boolean => node.type === 'ExpressionStatement' && node.directive === 'use strict'
const isInert = (node: AnyNode): boolean => /^(?:Empty|Import)/.test(node.type) || isDirective(node) || isEnum(node)
const isDeclaration = (node: AnyNode): boolean => node.type.endsWith('Declaration') || isInert(node)

/** The expression statements that can give a list of statements its completion value. Hoisted ones do not count. */
export function endings(statements: (AnyNode | null | undefined)[]): (Node & { expression: Expression })[] {
  const node = statements.findLast((each) => each && !isInert(each) && declared(each).type !== 'FunctionDeclaration')
  if (node?.type === 'ExpressionStatement') return [node as Node & { expression: Expression }]
  if (node?.type === 'BlockStatement') return endings(node.body)
  if (node?.type === 'IfStatement') return [...endings([node.consequent]), ...endings([node.alternate])]
  if (node?.type === 'TryStatement') return [...endings([node.block]), ...endings([node.handler?.body])]
  return []
}

/** Whether a last expression is there for its effect, and so may give a `Response` that nobody meant to return. */
export function isForEffect(expression: AnyNode, text: string): 'surely' | 'maybe' | undefined {
  const node = expression.type === 'AwaitExpression' ? expression.argument : expression
  if (node.type === 'AssignmentExpression') return 'surely'
  if (node.type !== 'CallExpression' || node.arguments.length === 0) return undefined
  if (text.slice(node.callee.start, node.callee.end) !== 'fetch') return 'maybe'
  const [, options] = node.arguments
  return options && (/\bmethod\b/.test(text.slice(options.start, options.end)) ? 'surely' : 'maybe')
}

export function namedFunctions(statement: AnyNode): NamedFunction[] {
  const named = (id: AnyNode | null | undefined, value: AnyNode | null | undefined, node: Node): NamedFunction[] =>
    id?.type === 'Identifier' && isFunction(value) ? [{ name: id.name, node, value }] : []
  const node = declared(statement)
  if (node.type === 'FunctionDeclaration') return named(node.id, node, node)
  return node.type === 'VariableDeclaration' ? node.declarations.flatMap((each) => named(each.id, each.init, each)) : []
}

const needsArguments = ({ value }: NamedFunction): boolean =>
  value.params.some(({ type }) => !/^(?:Assignment|Rest)/.test(type))

/** How a script for Node asks whether it is the main module. */
export const ENTRY_GUARD =
  /\brequire\.main ?===? ?module\b|\bmodule\.parent\b|\bimport\.meta\.url\)? ?===?|=== ?(?:fileURLToPath\()?import\.meta\.url/

export const isEntryName = (name: string): boolean => /^(?:main|run|handler|execute)$/.test(name)

function unusedFunctions({ body, references }: Survey): Map<string, NamedFunction> {
  const unused = new Map(body.flatMap(namedFunctions).map((each) => [each.name, each]))
  for (const { name, start } of references) {
    const node = unused.get(name)?.node
    if (node && (start < node.start || start >= node.end)) unused.delete(name)
  }
  return unused
}

/** The names of the functions that nothing calls, and that may have been meant as the program. */
export const overlooked = (found: Survey): string[] =>
  [...unusedFunctions(found).values()].flatMap(({ name, value }) => (value.async || isEntryName(name) ? name : []))

/** The function to run: a `main` that nothing uses or follows, else the one unused function of a program that does nothing. */
export function entryFunction(found: Survey): string | undefined {
  const { body, hasTopLevelAwait } = found
  const unused = unusedFunctions(found)
  const lastAction = body.findLast((node) => !isDeclaration(node))
  const main = unused.get('main')
  if (main && main.node.start > (lastAction?.start ?? -1)) return main.name
  if (lastAction || hasTopLevelAwait) return undefined
  const alone = body.filter((node) => !isInert(node)).length === 1
  const [only, second] = [...unused.values()].filter((each) => alone || !needsArguments(each))
  if (!only || !second) return only?.name
  const advice = `End it with a call, such as: return await ${second.name}()`
  throw mistake(`The program declares ${only.name} and ${second.name} but calls neither. ${advice}`, second.node.start)
}
