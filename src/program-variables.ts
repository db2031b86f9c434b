// Makes a program's top-level declarations its session's: each becomes a property of the global object, which later
// programs see, earlier functions read afresh, and a new declaration may replace.
import type { AnyNode, Identifier, ImportDeclaration, Node, VariableDeclaration } from 'acorn'
import { declared, isEnum, isFunction } from './program-ending.ts'
import type { Survey } from './program-parser.ts'
import { blank, type Edit } from './program-positions.ts'
import { SHADOW } from './shared-names.ts'

export interface Scope {
  /** The globals that libraries and providers need as they are. */
  reserved: ReadonlySet<string>
  /** The reserved names that a program has declared. Each such variable is renamed, so that the global stays. */
  shadowed: ReadonlySet<string>
}

type Specifier = ImportDeclaration['specifiers'][number]

const quote = JSON.stringify
const aliasOf = ({ start }: Specifier): string => `$__import${start}`

/** The name that it imports, as a string literal. A namespace has none. */
function exportOf(specifier: Specifier): string | undefined {
  if (specifier.type !== 'ImportSpecifier') return specifier.type === 'ImportDefaultSpecifier' ? '"default"' : undefined
  const { imported } = specifier
  return quote(imported.type === 'Identifier' ? imported.name : imported.value)
}

/** The patterns or names directly inside a pattern. */
export function partsOfPattern(node: AnyNode): AnyNode[] {
  if (node.type === 'AssignmentPattern') return [node.left]
  if (node.type === 'RestElement') return [node.argument]
  if (node.type === 'ArrayPattern') return node.elements.filter((each) => each !== null)
  return node.type === 'ObjectPattern' ? node.properties.map((each) => ('value' in each ? each.value : each)) : []
}

const bindings = (node: AnyNode): Identifier[] =>
  node.type === 'Identifier' ? [node] : partsOfPattern(node).flatMap(bindings)

function boundBy(node: AnyNode): Identifier[] {
  if (node.type === 'VariableDeclaration') return node.declarations.flatMap(({ id }) => bindings(id))
  if (node.type === 'ImportDeclaration') return node.specifiers.map(({ local }) => local)
  return (node.type === 'FunctionDeclaration' || node.type === 'ClassDeclaration') && node.id ? [node.id] : []
}

export const declaredNames = ({ body, vars }: Survey): string[] => [
  ...new Set([...body.map(declared), ...vars.keys()].flatMap(boundBy).map(({ name }) => name)),
]

/** If the program `wasTyped`, what it imports and does not use may be a type, or be meant for a later program. */
export function keepVariables(text: string, found: Survey, { reserved, shadowed }: Scope, wasTyped: boolean) {
  const declares = declaredNames(found)
  const shadows = new Set(declares.filter((name) => reserved.has(name)))
  /** The name that a variable has in the source that runs. */
  const rename = (name: string): string => (shadows.has(name) || shadowed.has(name) ? SHADOW + name : name)
  const edits: Edit[] = []
  /** What must be done before the program's first statement. */
  const hoisted = [...shadows].map((name) => `__isolet.shadow(${quote(name)});`)
  /** What goes before each name that a declaration binds, by the name's offset. */
  const prefixes = new Map<number, string>()
  /** The offsets of the names that another edit has replaced. */
  const replaced = new Set<number>()
  const mentions = Map.groupBy(found.names, ([, { name }]) => name)
  const insert = (at: number, inserted: string): number => edits.push({ start: at, end: at, text: inserted })

  /** `const a = 1, { b } = c` becomes `0, __isolet.const.a = 1, { b: __isolet.const.b } = c`. */
  function declareVariables(node: VariableDeclaration, kind: string): void {
    const place = found.vars.get(node)
    edits.push({ start: node.start, end: node.start + node.kind.length, text: place === 'each' ? ' ' : '0,' })
    for (const { name, start } of boundBy(node)) {
      const own = rename(name)
      if (kind === 'var' || kind === 'nested') hoisted.push(`__isolet.var(${quote(own)});`)
      // It may be in a loop, so it is declared once and then only assigned.
      if (kind === 'nested') hoisted.push(`__isolet.let.${own}=${own};`)
      else prefixes.set(start, kind === 'const' ? '__isolet.const.' : '__isolet.let.')
    }
    for (const { id, init, end } of kind === 'nested' ? [] : node.declarations) {
      if (id.type !== 'Identifier') continue
      if (!init) insert(end, kind === 'var' ? `=${rename(id.name)}` : '=void 0')
      else if (isFunction(init) || init.type === 'ClassExpression') {
        // A function takes its name from a key, and not from a property that it is assigned to.
        const key = `{[${quote(id.name)}]:`
        insert(id.start, key)
        insert(id.end, '}')
        const opensAt = text.indexOf('=', id.end) + 1
        const plain = /^[\s=]*$/.test(text.slice(id.end, init.start))
        insert(plain ? opensAt : init.start, key)
        insert(plain ? end : init.end, '}')
      }
    }
    if (place !== 'each' && place !== 'init' && text[node.end - 1] !== ';') insert(node.end, ';')
  }

  /** The function stays where it is, so that no line moves, inside another that is hoisted. */
  function hoist({ start, end }: Node, id: Identifier): void {
    const [maker, key] = [`$__hoist${start}`, `[${quote(id.name)}]`]
    // With a name of its own, it would not see a later value under that name.
    const namesItself = mentions.get(id.name)?.some(([at]) => at > id.start && at < end)
    const name = text.slice(id.start, id.end)
    const head = text.slice(start, id.start) + (namesItself ? blank(name) : name)
    edits.push({ start, end: id.end, text: `function ${maker}(){return{${key}:${head}` })
    replaced.add(id.start)
    insert(end, `}${key}}`)
    hoisted.push(`__isolet.let.${rename(id.name)}=${maker}();`)
  }

  const mayBeType = ({ local }: Specifier): boolean =>
    wasTyped && (mentions.get(local.name) ?? []).every(([start]) => start === local.start)

  function bindImport(specifier: Specifier): void {
    const alias = aliasOf(specifier)
    const bindTo = (value: string): string => `__isolet.bind(${quote(rename(specifier.local.name))},()=>${value});`
    const key = exportOf(specifier)
    replaced.add(specifier.local.start)
    if (!mayBeType(specifier)) hoisted.push(bindTo(alias))
    else if (!key) hoisted.push(`if(typeof ${alias}==="object")${bindTo(alias)}`)
    else hoisted.push(`if(typeof ${alias}==="object"&&${key} in ${alias})${bindTo(`${alias}[${key}]`)}`)
  }

  const rewritten = new Set<Node>()
  const enums = new Set<string>()
  for (const [index, statement] of found.body.entries()) {
    const node = declared(statement)
    if (node.type === 'FunctionDeclaration' && node.id) hoist(node, node.id)
    else if (node.type === 'ClassDeclaration' && node.id) {
      edits.push({ start: node.start, end: node.start + 5, text: `__isolet.let.${rename(node.id.name)}=class` })
      insert(node.end, ';')
    } else if (node.type === 'VariableDeclaration' && !node.kind.endsWith('using')) {
      const [first] = boundBy(node)
      const next = found.body[index + 1]
      // An enum that is declared again would otherwise keep its old members.
      const isNewEnum = node.kind === 'var' && first && next && isEnum(next) && !enums.has(first.name)
      if (isNewEnum) enums.add(first.name)
      declareVariables(node, isNewEnum && !node.declarations[0]?.init ? 'let' : node.kind)
      rewritten.add(node)
    } else if (node.type === 'ImportDeclaration') node.specifiers.forEach(bindImport)
  }
  for (const node of found.vars.keys()) if (!rewritten.has(node)) declareVariables(node, 'nested')

  for (const [start, { name, end, shorthand }] of found.names) {
    const target = (prefixes.get(start) ?? '') + rename(name)
    if (target !== name && !replaced.has(start))
      edits.push({ start, end, text: shorthand ? `${name}:${target}` : target })
  }
  if (mentions.has('globalThis') || mentions.has('global')) hoisted.push('__isolet.beLenient();')
  if (hoisted.length > 0) edits.unshift({ start: 0, end: 0, text: hoisted.join('') })

  /** Imports under aliases, since a local name would hide a later declaration from the program's functions. */
  function importOf({ specifiers, source, end }: ImportDeclaration): string {
    const from = text.slice(source.start, end)
    const clauses = specifiers.map((each) => {
      const key = exportOf(each)
      return key && !mayBeType(each) ? `{${key} as ${aliasOf(each)}}` : `*as ${aliasOf(each)}`
    })
    return clauses.map((clause) => `import ${clause} from ${from}`).join('\n;') || `import ${from}`
  }

  /** Whether all that it imports may be types, whose module need not exist. */
  const mayBeTypes = ({ start, source, specifiers }: ImportDeclaration): boolean =>
    wasTyped && specifiers.every(mayBeType) && text.slice(start, source.start).includes('from')

  return { edits, declares, rename, importOf, mayBeTypes }
}
