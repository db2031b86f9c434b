// acorn, taught the few things that programs do and modules may not, and made to note what the later steps ask about.
import type { AnyNode, BinaryExpression, Expression, Identifier, Node, Options, VariableDeclaration } from 'acorn'
import { Parser, parseExpressionAt } from 'acorn'

const emptySurvey = () => ({
  body: [] as AnyNode[],
  /** Each `var` outside every function, and whether it is a statement, starts a loop, or takes each of a loop's values. */
  vars: new Map<VariableDeclaration, 'statement' | 'init' | 'each'>(),
  /** Only if asked for: every use or declaration of a variable, by where it starts. */
  names: new Map<number, { name: string; end: number; shorthand: boolean }>(),
  references: [] as { name: string; start: number }[],
  /** The plain names that are called outside every function. */
  calls: [] as string[],
  callsRequire: false,
  hasTopLevelAwait: false,
  dynamicImports: [] as number[],
  /** Operands of `throw` that may not be errors. */
  thrownValues: [] as Node[],
  hasTopLevelReturn: false,
  usesImportMeta: false,
  /** Three backticks in a row parse, as an empty template used as a tag, which can never run. */
  hasFence: false,
  /** `f<T>(x)` parses too, as two comparisons. */
  hasTypeArguments: false,
})

export type Survey = ReturnType<typeof emptySurvey>

/** The members of acorn's parser that its plugins override. */
interface Internals {
  input: string
  start: number
  inFunction: boolean
  currentVarScope(): { flags: number }
  currentScope(): Record<'var' | 'lexical' | 'functions', string[]>
  declareName(name: string, kind: number, pos: number): void
  parseIdent(liberal?: boolean): Identifier
  parse(): { body: AnyNode[] }
  startNode(): Node
  finishNode(node: Node, type: string): AnyNode
  parseStatement(context: unknown, topLevel: boolean, exports: unknown): Node
  parseExpression(): Expression
  parseExpressionStatement(node: Node, expression: Expression): Node
  parseExprAtom(...args: unknown[]): Expression
}

export const PROGRAM: Options = { ecmaVersion: 'latest', sourceType: 'module', allowReturnOutsideFunction: true }
/** In acorn's flags for a scope. */
const TOP_SCOPE = 1
const TYPE_NAME = /^(?:[A-Z]|(?:string|number|boolean|bigint|object|unknown|any|never)$)/
const ANONYMOUS_FUNCTION = /(?:async\s+)?function\s*\*?\s*\(/y
const ONLY_TRIVIA = /(?:[\s;]|\/\/.*$|\/\*(?:[^*]|\*(?!\/))*\*\/)*/my

const matchesAt = (pattern: RegExp, text: string, at: number): boolean =>
  Object.assign(pattern, { lastIndex: at }).test(text)

/** As in a REPL, braces that end the program and read as an object are one. */
function isFinalObject(text: string, start: number): boolean {
  try {
    const { type, end } = parseExpressionAt(text, start, PROGRAM)
    return type === 'ObjectExpression' && matchesAt(ONLY_TRIVIA, text, end) && ONLY_TRIVIA.lastIndex === text.length
  } catch {
    return false
  }
}

/** `a < b > (c)` means nothing in JavaScript, and in `f<A, B>(c)` or `f<A | null>(c)` only a type stands before the `>`. */
function endsTypeArguments({ operator, left, right }: BinaryExpression, text: string): boolean {
  if (!operator.startsWith('>') || !/^\s*>+\s*\(/.test(text.slice(left.end, right.start + 1))) return false
  if (left.type === 'Identifier') return TYPE_NAME.test(left.name) && text[left.end] === '>'
  return left.type === 'BinaryExpression' ? left.operator === '<' : left.type === 'Literal' && text[left.end] === '>'
}

/** acorn searches a scope's lists for each name that it declares, which takes quadratic time in a long one. */
function indexIfLong(names: string[]): void {
  if (names.length < 64 || Object.hasOwn(names, 'indexOf')) return
  const places = new Map<string, number>()
  let indexed = 0
  names.indexOf = (name) => {
    for (; indexed < names.length; indexed++) places.set(names[indexed] as string, indexed)
    return places.get(name) ?? -1
  }
}

/** A refusal of our own, in the shape of acorn's. */
export const mistake = (message: string, pos: number): Error => Object.assign(new SyntaxError(message), { pos })

/** Throws acorn's `SyntaxError`, whose `pos` is an offset. */
export function survey(text: string, withNames = false, options = PROGRAM): Survey {
  const parser = new (Parser as unknown as new (options: Options, text: string) => Internals)(options, text)
  const base = Parser.prototype as unknown as Internals
  const found = emptySurvey()
  let sawLessThan = false

  parser.parseStatement = (context, topLevel, exports) => {
    const { start } = parser
    const expression =
      topLevel && (text[start] === '{' ? isFinalObject(text, start) : matchesAt(ANONYMOUS_FUNCTION, text, start))
    if (!expression) return base.parseStatement.call(parser, context, topLevel, exports)
    return parser.parseExpressionStatement(parser.startNode(), parser.parseExpression())
  }

  parser.declareName = (name, kind, pos) => {
    const scope = parser.currentScope()
    indexIfLong(scope.lexical)
    indexIfLong(scope.var)
    indexIfLong(scope.functions)
    base.declareName.call(parser, name, kind, pos)
  }

  parser.parseExprAtom = (first, second, third) => {
    const atom = base.parseExprAtom.call(parser, first, second, third)
    if (atom.type === 'Identifier') found.references.push({ name: atom.name, start: atom.start })
    return atom
  }

  function noteName({ name, start, end }: Identifier, shorthand: boolean): void {
    if (withNames) found.names.set(start, { name, end, shorthand })
  }

  function noteLoop(head: AnyNode | null | undefined, place: 'init' | 'each'): void {
    if (head?.type === 'VariableDeclaration' && found.vars.has(head)) found.vars.set(head, place)
  }

  parser.parseIdent = (liberal) => {
    const node = base.parseIdent.call(parser, liberal)
    // A liberal name is a property's.
    if (!liberal) noteName(node, false)
    return node
  }

  parser.finishNode = (unfinished, type) => {
    const node = base.finishNode.call(parser, unfinished, type)
    if (node.type === 'BlockStatement') {
      // Nothing later reads a function's body, and keeping them would multiply the memory a parse takes.
      if (parser.inFunction) node.body = []
    } else if (node.type === 'CallExpression') {
      const { callee } = node
      const root = callee.type === 'MemberExpression' ? callee.object : callee
      found.callsRequire ||= root.type === 'Identifier' && root.name === 'require'
      if (callee.type === 'Identifier' && !parser.inFunction) found.calls.push(callee.name)
    } else if (node.type === 'Property') {
      if (node.shorthand && node.key.type === 'Identifier') {
        found.references.push({ name: node.key.name, start: node.start })
        noteName(node.key, true)
      }
    } else if (node.type === 'VariableDeclaration') {
      if (node.kind === 'var' && parser.currentVarScope().flags & TOP_SCOPE) found.vars.set(node, 'statement')
    } else if ('label' in node) found.names.delete(node.label?.start ?? -1)
    else if (node.type === 'ForStatement') noteLoop(node.init, 'init')
    else if (node.type === 'ForOfStatement' || node.type === 'ForInStatement') noteLoop(node.left, 'each')
    else if (node.type === 'BinaryExpression') {
      sawLessThan ||= node.operator === '<'
      found.hasTypeArguments ||= sawLessThan && endsTypeArguments(node, text)
    } else if (node.type === 'ThrowStatement') {
      if (node.argument.type !== 'NewExpression') found.thrownValues.push(node.argument)
    } else if (node.type === 'TemplateLiteral') found.hasFence ||= text.startsWith('```', node.start)
    else if (node.type === 'ReturnStatement') found.hasTopLevelReturn ||= !parser.inFunction
    else if (node.type === 'AwaitExpression') found.hasTopLevelAwait ||= !parser.inFunction
    else if (node.type === 'MetaProperty') found.usesImportMeta ||= node.meta.name === 'import'
    else if (node.type === 'ImportExpression') found.dynamicImports.push(node.start)
    return node
  }

  found.body = parser.parse().body
  return found
}

/** Where a module or a CommonJS source says `import(`. One that does not parse has none: V8 will say what is wrong. */
export function findDynamicImports(source: string): number[] {
  for (const sourceType of ['module', 'script'] as const) {
    try {
      return survey(source, false, { ...PROGRAM, sourceType }).dynamicImports.sort((a, b) => a - b)
    } catch {
      // Sloppy code parses only as a script.
    }
  }
  return []
}
