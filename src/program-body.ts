// Turns a parsed program, in whichever form it came, into the body of an async function that returns its result.
import type { AnyNode, Node } from 'acorn'
import { endings, entryFunction, isForEffect, isFunction, namedFunctions, overlooked } from './program-ending.ts'
import { mistake, type Survey } from './program-parser.ts'
import { type Anchors, applyEdits, blank, type Edit, originalOffset } from './program-positions.ts'
import { keepVariables, type Scope } from './program-variables.ts'

/** Stands in for `import` in `import()`, at the same length, so that no column moves. */
export const IMPORT_CALL = '$__imp'
export const redirectImport = (start: number): Edit => ({ start, end: start + 6, text: IMPORT_CALL })

/** The name that a session's program gets for a function that stands alone, which is called and not just declared. */
export const LONE_FUNCTION = '$__main'

export interface Program {
  source: string
  /** Applied in turn, they take an offset in `source` to one in the caller's text. */
  maps: Anchors[]
  /** One that is `optional` is left out if there is no such module. */
  imports: { specifier: string; declaration: string; offset: number; optional?: boolean | undefined }[]
  /** The variables that it adds to its session. */
  declares: string[]
  /** The functions that look like its entry, and that nothing calls. */
  unused: string[]
  /** It has a `return` outside every function. */
  returns: boolean
  isModule: boolean
  callsRequire: boolean
  importsDynamically: boolean
}

/** Guarded, since a function's source may be sent to a tool that runs it somewhere else. */
const NOTE_THROW = ' (globalThis.__isolet?.thrown??(v=>v))('

/**
 * Throws a `SyntaxError` with a `pos` where the program is empty or could mean two things. A text whose types were
 * stripped has `maps`, and a session has a `scope`.
 */
export function buildProgram(text: string, found: Survey, maps: Anchors[], scope?: Scope): Program {
  if (found.body.every((node) => node.type === 'EmptyStatement'))
    throw mistake('The program is empty. Send code that returns a result.', 0)
  const kept = scope && keepVariables(text, found, scope, maps.length > 0)
  const edits: Edit[] = kept?.edits ?? []
  for (const start of found.dynamicImports) edits.push(redirectImport(start))
  const imports: Program['imports'] = []
  const insert = (at: number, inserted: string): number => edits.push({ start: at, end: at, text: inserted })
  // The semicolon keeps the statements on either side apart.
  const erase = (start: number, end: number): number =>
    edits.push({ start, end, text: `;${blank(text.slice(start + 1, end))}` })
  const beforeSemicolon = ({ end }: Node): number => (text[end - 1] === ';' ? end - 1 : end)

  for (const { start, end } of found.thrownValues) {
    insert(start, NOTE_THROW)
    insert(end, ')')
  }

  let entry: string | undefined
  const statements: AnyNode[] = []
  for (const node of found.body) {
    if (node.type === 'ImportDeclaration') {
      const declaration = kept?.importOf(node) ?? text.slice(node.start, node.end)
      const offset = originalOffset(maps, node.source.start)
      imports.push({ specifier: String(node.source.value), declaration, offset, optional: kept?.mayBeTypes(node) })
      erase(node.start, node.end)
    } else if (node.type === 'ExportAllDeclaration' || (node.type === 'ExportNamedDeclaration' && node.source)) {
      throw mistake('A program cannot re-export a module. Import what it needs and return the result.', node.start)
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

  const exported = entry && found.body.flatMap(namedFunctions).find(({ name }) => name === entry)?.value.body
  if (!entry && !found.hasTopLevelReturn)
    entry = kept ? kept.declares.find((name) => name === LONE_FUNCTION) : entryFunction(found)
  let ending = entry ? `\n;return await __isolet.call(${kept?.rename(entry) ?? entry})` : ''
  // Whether a program calls the function it exports shows only as it runs.
  if (exported) {
    const block = exported.type === 'BlockStatement'
    insert(exported.start + Number(block), block ? '$__ran=true;' : '($__ran=true,')
    if (!block) edits.unshift({ start: exported.end, end: exported.end, text: ')' })
    ending = `\n;var $__ran,$__last;if($__ran)return $__last${ending}`
  }
  for (const node of entry && !exported ? [] : endings(statements)) {
    const { expression } = node
    const name = expression.type === 'Identifier' && expression.name
    // To name a function of an earlier program's is only to look at it.
    const named = name && !found.calls.includes(name) && (kept?.declares.includes(name) ?? true)
    const calls = !exported && (named || isFunction(expression))
    const effect = isForEffect(expression, text)
    const [open, close] = effect ? ['__isolet.sent(', `,${effect === 'maybe'})`] : ['', '']
    insert(node.start, `${exported ? '$__last=' : 'return '}${open}await ${calls ? '__isolet.call(' : ''}(`)
    insert(beforeSemicolon(node), (calls ? '))' : ')') + close)
    // With the parenthesis there, the next statement no longer ends this one.
    if (text[node.end - 1] !== ';') insert(node.end, ';')
  }
  const { source, anchors } = applyEdits(text, edits)
  return {
    source: source + ending,
    maps: [anchors, ...maps],
    imports,
    declares: kept?.declares ?? [],
    unused: entry || kept ? [] : overlooked(found),
    returns: found.hasTopLevelReturn,
    isModule: imports.length > 0 || found.usesImportMeta,
    callsRequire: found.callsRequire,
    importsDynamically: found.dynamicImports.length > 0,
  }
}
