// Turns a parsed program, in whichever form it came, into the body of an async function that returns its result.
import type { AnyNode, Expression, Node } from 'acorn'
import type { Survey } from './parser.ts'
import { type Anchors, blank } from './positions.ts'

/** Stands in for `import` in `import()`, at the same length, so that no column moves. */
export const IMPORT_CALL = '$__imp'

export interface Body {
  source: string
  anchors: Anchors
  imports: { specifier: string; declaration: string; offset: number }[]
}

interface Edit {
  start: number
  end: number
  text: string
}

interface NamedFunction {
  name: string
  node: Node
  needsArguments: boolean
}

const FUNCTIONS = ['ArrowFunctionExpression', 'FunctionExpression', 'FunctionDeclaration']
const DECLARATIONS = /Declaration$|^EmptyStatement$/

const problem = (message: string, pos: number): Error => Object.assign(new SyntaxError(message), { pos })
const declared = (node: AnyNode): AnyNode => (node.type === 'ExportNamedDeclaration' && node.declaration) || node
const isDirective = (node: AnyNode): boolean => node.type === 'ExpressionStatement' && node.directive === 'use strict'

/** The statement that runs last: declarations that are hoisted do not count. */
const lastOf = (statements: AnyNode[]): AnyNode | undefined =>
  statements.findLast(
    (node) => !['EmptyStatement', 'FunctionDeclaration', 'ImportDeclaration'].includes(declared(node).type),
  )

/** The expression statements that can give `node` its completion value. */
function endings(node: AnyNode | null | undefined): (Node & { expression: Expression })[] {
  if (node?.type === 'ExpressionStatement') return [node as Node & { expression: Expression }]
  if (node?.type === 'BlockStatement') return endings(lastOf(node.body))
  if (node?.type === 'IfStatement') return [...endings(node.consequent), ...endings(node.alternate)]
  if (node?.type === 'TryStatement') return [...endings(node.block), ...endings(node.handler?.body)]
  return []
}

function namedFunctions(statement: AnyNode): NamedFunction[] {
  const named = (id: AnyNode | null | undefined, value: AnyNode | null | undefined, node: Node): NamedFunction[] =>
    id?.type === 'Identifier' && value && FUNCTIONS.includes(value.type) && 'params' in value
      ? [{ name: id.name, node, needsArguments: value.params.some(({ type }) => !/^(?:Assignment|Rest)/.test(type)) }]
      : []
  const node = declared(statement)
  if (node.type === 'FunctionDeclaration') return named(node.id, node, node)
  return node.type === 'VariableDeclaration' ? node.declarations.flatMap((each) => named(each.id, each.init, each)) : []
}

/** In a program that only declares things, the function that nothing else uses is the one to run. */
function entryFunction({ body, references }: Survey): string | undefined {
  const statements = body.filter((node) => !isDirective(node))
  if (!statements.every(({ type }) => DECLARATIONS.test(type))) return undefined
  const functions = statements.flatMap(namedFunctions)
  const byName = new Map(functions.map((each) => [each.name, each]))
  for (const { name, start } of references) {
    const node = byName.get(name)?.node
    if (node && (start < node.start || start >= node.end)) byName.delete(name)
  }
  if (byName.has('main')) return 'main'
  const alone = statements.filter(({ type }) => type !== 'EmptyStatement' && type !== 'ImportDeclaration').length === 1
  const [only, second] = [...byName.values()].filter(({ needsArguments }) => alone || !needsArguments)
  if (!only || !second) return only?.name
  throw problem(
    `The program declares ${only.name} and ${second.name} but calls neither. End it with a call, such as: return await ${second.name}()`,
    second.node.start,
  )
}

function applyEdits(text: string, edits: Edit[]): { source: string; anchors: Anchors } {
  const anchors: Anchors = []
  let source = ''
  let at = 0
  for (const { start, end, text: inserted } of edits.sort((a, b) => a.start - b.start || a.end - b.end)) {
    source += text.slice(at, start) + inserted
    at = end
    if (inserted.length !== end - start) anchors.push([source.length, end])
  }
  return { source: source + text.slice(at), anchors }
}

/** Throws a `SyntaxError` with a `pos` where the program is empty or could mean two things. */
export function buildBody(text: string, found: Survey): Body {
  if (found.body.every((node) => node.type === 'EmptyStatement')) {
    throw problem('The program is empty. Send code that returns a result.', 0)
  }
  const edits: Edit[] = found.dynamicImports.map((start) => ({ start, end: start + 6, text: IMPORT_CALL }))
  const imports: Body['imports'] = []
  const insert = (at: number, inserted: string): number => edits.push({ start: at, end: at, text: inserted })
  // The semicolon keeps the statements on either side apart.
  const erase = (start: number, end: number): number =>
    edits.push({ start, end, text: `;${blank(text.slice(start + 1, end))}` })
  const beforeSemicolon = ({ end }: Node): number => (text[end - 1] === ';' ? end - 1 : end)
  const runsItself = (name: string): boolean => found.calls.some((call) => call.topLevel && call.name === name)

  for (const { start, end } of found.thrownValues) {
    insert(start, ' __isolet.thrown(')
    insert(end, ')')
  }

  let entry: string | undefined
  const statements: AnyNode[] = []
  for (const node of found.body) {
    if (node.type === 'ImportDeclaration') {
      const declaration = text.slice(node.start, node.end)
      imports.push({ specifier: String(node.source.value), declaration, offset: node.source.start })
      erase(node.start, node.end)
    } else if (node.type === 'ExportAllDeclaration' || (node.type === 'ExportNamedDeclaration' && node.source)) {
      throw problem('A program cannot re-export a module. Import what it needs and return the result.', node.start)
    } else if (node.type === 'ExportNamedDeclaration') {
      erase(node.start, node.declaration?.start ?? node.end)
      if (node.declaration) statements.push(node)
      const { local } =
        node.specifiers.find(({ exported }) => exported.type === 'Identifier' && exported.name === 'default') ?? {}
      if (local?.type === 'Identifier') entry = local.name
    } else if (node.type === 'ExportDefaultDeclaration') {
      const value = node.declaration
      const name =
        value.type === 'Identifier' ? value.name : value.type.endsWith('Declaration') && 'id' in value && value.id?.name
      entry = name || '$__default'
      // Whatever follows the keywords may be in parentheses, which the node leaves out.
      const keywords = /export(?:\s|\/\*[\s\S]*?\*\/|\/\/.*)+default/y
      keywords.lastIndex = node.start
      keywords.test(text)
      erase(node.start, keywords.lastIndex)
      if (!name) insert(keywords.lastIndex, 'const $__default=')
      insert(node.end, ';')
    } else statements.push(node)
  }

  if (entry && runsItself(entry)) entry = undefined
  else if (!entry && !found.hasTopLevelReturn) entry = entryFunction(found)
  if (!entry) {
    for (const node of endings(lastOf(statements))) {
      const { expression } = node
      const calls =
        expression.type === 'Identifier' ? !runsItself(expression.name) : FUNCTIONS.includes(expression.type)
      insert(node.start, `return await ${calls ? '__isolet.call(' : ''}(`)
      insert(beforeSemicolon(node), calls ? '))' : ')')
      // With the parenthesis there, the next statement no longer ends this one.
      if (text[node.end - 1] !== ';') insert(node.end, ';')
    }
  }
  const { source, anchors } = applyEdits(text, edits)
  return { source: entry ? `${source}\n;return await __isolet.call(${entry})` : source, anchors, imports }
}
