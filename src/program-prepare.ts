// From the text a model wrote to source we can run. Pure, so that it also runs inside an isolate.

import { type Body, buildBody } from './program-body.ts'
import { codeOf, type Fence, findFences, isScript, isTypeScript } from './program-fence.ts'
import { type Survey, survey } from './program-parser.ts'
import { type Anchors, blank, normalizeText, originalOffset, positionAt } from './program-positions.ts'
import { type Fault, fault } from './shared-errors.ts'

export type StripTypes = (text: string) => { code: string; anchors: Anchors }

export interface Program {
  source: string
  /** Applied in turn, they take an offset in `source` to one in the caller's text. */
  maps: Anchors[]
  imports: Body['imports']
  isModule: boolean
  callsRequire: boolean
  importsDynamically: boolean
}

/** `needsTypeScript` comes back only when no type stripper was given. */
export type Prepared = { program: Program } | { fault: Fault } | { needsTypeScript: true }

interface Mistake {
  message: string
  pos: number
}

/** `fenced` says that the text parsed only because three backticks do. */
type Reading = { program: Program } | { mistake: Mistake; fenced?: true } | { needsTypeScript: true }

function mistakeIn(error: unknown, maps: Anchors[] = []): { mistake: Mistake } {
  const { message, pos } = error as Partial<Mistake>
  const text = error instanceof RangeError ? 'The program is nested too deeply to parse' : String(message)
  const reason = text.replace(/^Error transforming [\w.]+: /, '').replace(/ \(\d+:\d+\)$/, '')
  return { mistake: { message: reason, pos: maps.reduce((offset, map) => originalOffset(map, offset), pos ?? 0) } }
}

function build(text: string, found: Survey, maps: Anchors[]): Reading {
  if (found.hasFence) return { mistake: { message: 'Unexpected code fence', pos: text.indexOf('```') }, fenced: true }
  try {
    const { source, anchors, imports } = buildBody(text, found)
    for (const each of imports) each.offset = maps.reduce((offset, map) => originalOffset(map, offset), each.offset)
    return {
      program: {
        source,
        maps: [anchors, ...maps],
        imports,
        isModule: imports.length > 0 || found.usesImportMeta,
        callsRequire: found.callsRequire,
        importsDynamically: found.dynamicImports.length > 0,
      },
    }
  } catch (error) {
    return mistakeIn(error, maps)
  }
}

function readTypeScript(text: string, stripTypes: StripTypes, earlier: Anchors[] = []): Reading {
  let maps = earlier
  try {
    const { code, anchors } = stripTypes(text)
    maps = [anchors, ...earlier]
    return build(code, survey(code), maps)
  } catch (error) {
    const { pos = 0 } = error as Partial<Mistake>
    // The stripper wants a name for a function that stands alone.
    if (maps.length > 0 || text[pos] !== '(' || !/function\s*\*?\s*$/.test(text.slice(Math.max(0, pos - 40), pos)))
      return mistakeIn(error, maps)
    return readTypeScript(`${text.slice(0, pos)} main${text.slice(pos)}`, stripTypes, [[[pos + 5, pos]]])
  }
}

/** JavaScript if it is that, else TypeScript. `mayBeTypeScript` spares the stripper text that is plainly prose. */
function read(
  text: string,
  stripTypes: StripTypes | undefined,
  mayBeTypeScript: boolean,
  declaredTypeScript = false,
): Reading {
  let plain: Reading
  try {
    const found = survey(text)
    plain = build(text, found, [])
    if (found.hasFence || !(found.hasTypeArguments || declaredTypeScript)) return plain
  } catch (error) {
    plain = mistakeIn(error)
    if (!mayBeTypeScript) return plain
  }
  if (!stripTypes) return { needsTypeScript: true }
  const typed = readTypeScript(text, stripTypes)
  if (!('mistake' in typed)) return typed
  // The reading that got further is the one the author meant.
  return 'mistake' in plain && typed.mistake.pos > plain.mistake.pos ? typed : plain
}

function readFence(text: string, fences: Fence[], stripTypes: StripTypes | undefined): Reading {
  const [fence, second] = fences.filter(isScript)
  const refuse = (message: string, { opensAt }: Fence): Reading => ({ mistake: { message, pos: opensAt } })
  if (second)
    return refuse('The text holds more than one code fence. Send one program, in a single fence or none.', second)
  if (fence) return read(codeOf(text, fence), stripTypes, true, isTypeScript(fence))
  const other = fences[0] as Fence
  return refuse(`The code fence is marked ${other.language}, but only JavaScript and TypeScript run here.`, other)
}

function readAnyForm(text: string, stripTypes: StripTypes | undefined): Reading {
  const fences = /```|~~~/.test(text) ? findFences(text) : []
  const [first] = fences
  if (!first) return read(text, stripTypes, true)
  // A line in a comment, a string or a template can look like a fence. Then the parser reads past it.
  const whole = read(text, stripTypes, /\/\*|\/\/|[`'"]/.test(text.slice(0, first.opensAt)))
  if (!('mistake' in whole)) return whole
  const hidden = !whole.fenced && whole.mistake.pos > first.opensAt && !reachesFence(text, first)
  return hidden ? whole : readFence(text, fences, stripTypes)
}

/** Whether the marker stands where a token could, and not inside a comment, a string or a template. */
function reachesFence(text: string, { opensAt }: Fence): boolean {
  try {
    survey(`${text.slice(0, opensAt)}\0`)
    return false
  } catch (error) {
    const { message, pos } = error as Mistake
    if (pos === opensAt) return true
    // The parser stopped early, at a type, so it cannot tell. An open comment before the marker settles it.
    return !message.startsWith('Unterminated') && text.lastIndexOf('/*', opensAt) <= text.lastIndexOf('*/', opensAt)
  }
}

export function prepareProgram(code: string, stripTypes?: StripTypes): Prepared {
  const text = normalizeText(code).replace(/^\s*#!.*/, blank)
  const reading = readAnyForm(text, stripTypes)
  if (!('mistake' in reading)) return reading
  const { message, pos } = reading.mistake
  const { line, column } = positionAt(text, pos)
  const sentence = message.endsWith('.') ? message : `Syntax error at line ${line}, column ${column}: ${message}.`
  return { fault: { ...fault('SYNTAX_ERROR', sentence), line, column } }
}
