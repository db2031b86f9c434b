// From the text that a model wrote, fenced or typed, to source that can run. Pure, so that it also runs in an isolate.
import { buildProgram, LONE_FUNCTION, type Program } from './program-body.ts'
import { type Survey, survey } from './program-parser.ts'
import { type Anchors, blank, normalizeText, originalOffset, positionAt } from './program-positions.ts'
import type { Scope } from './program-variables.ts'
import { type Fault, fault } from './shared-errors.ts'

/** A Markdown code fence. */
interface Fence {
  language: string
  /** Where the opening marker starts. */
  opensAt: number
  start: number
  end: number
}

const SCRIPT_LANGUAGE = /^(?:[cm]?[jt]s|[jt]sx|javascript|typescript|ecmascript|node(?:js)?)$/
const TYPED_LANGUAGE = /^(?:[cm]?ts|typescript)/
/** Whatever else follows the language is a title or an attribute. */
const STARTS_CODE = /^\s+(?:const|let|var|return|await|async|function|import|export)\b/

/** As in CommonMark, but a marker may also share its line with prose or with code. */
function findFences(text: string): Fence[] {
  const fences: Fence[] = []
  const opener =
    /(?:(?:^|:)[ \t]*|(?<!`)(?=`{3,}(?:[jt]s|javascript|typescript)\b))(`{3,}|~{3,})[ \t]*([\w+#-]*)(.*)/gim
  for (let match = opener.exec(text); match; match = opener.exec(text)) {
    const [whole, marker = '', word = '', rest = ''] = match
    const opensAt = match.index + whole.indexOf(marker)
    const language = word.toLowerCase()
    const lineEnd = opener.lastIndex
    const closesHere = rest.indexOf(marker)
    if (closesHere !== -1) {
      const named = SCRIPT_LANGUAGE.test(language)
      const start = named ? lineEnd - rest.length : opensAt + marker.length
      fences.push({ language: named ? language : '', opensAt, start, end: lineEnd - rest.length + closesHere })
      continue
    }
    const run = `${marker[0]}{${marker.length},}`
    const close = (pattern: string): RegExpExecArray | null =>
      Object.assign(new RegExp(pattern, 'gm'), { lastIndex: lineEnd }).exec(text)
    const closer = close(`^[ \\t]*${run}(?![\\w${marker[0]}])`) ?? close(`(?<!${marker[0]})${run}[ \\t]*$`)
    const start = STARTS_CODE.test(rest) ? lineEnd - rest.length : lineEnd
    // A lone marker at the very end closes a fence that the prompt opened.
    if (!closer && !word && fences.length === 0 && !text.slice(start).trim())
      fences.push({ language, opensAt, start: 0, end: opensAt })
    else fences.push({ language, opensAt, start, end: closer?.index ?? text.length })
    opener.lastIndex = closer ? closer.index + closer[0].length : text.length
  }
  return fences
}

/** The fence's code, where it stood in the text. */
const codeOf = (text: string, { start, end }: Fence): string =>
  blank(text.slice(0, start)) + text.slice(start, end).replace(/^\n#!.*/, blank)

/** `onRead` hears how many characters each token took, and may throw to stop the work. */
export type StripTypes = (
  text: string,
  keepUnusedImports: boolean,
  onRead?: (chars: number) => void,
) => { code: string; anchors: Anchors }

export type Prepared = { program: Program } | { fault: Fault }

interface Reader {
  stripTypes: StripTypes
  /** Given for a program of a session. */
  scope?: Scope | undefined
}

/** `fenced` says that the text parsed only because three backticks do. */
type Mistake = { message: string; pos: number; fenced?: true }
type Reading = Program | Mistake

const isMistake = (reading: Reading): reading is Mistake => 'pos' in reading

function mistakeIn(error: unknown, maps: Anchors[] = []): Mistake {
  const { message, pos = 0 } = error as Partial<Mistake>
  const text = error instanceof RangeError ? 'The program is nested too deeply to parse' : String(message)
  const reason = text.replace(/^Error transforming [\w.]+: /, '').replace(/ \(\d+:\d+\)$/, '')
  return { message: reason, pos: originalOffset(maps, pos) }
}

function build(text: string, found: Survey, maps: Anchors[], { scope }: Reader): Reading {
  if (found.hasFence) return { message: 'Unexpected code fence', pos: text.indexOf('```'), fenced: true }
  try {
    return buildProgram(text, found, maps, scope)
  } catch (error) {
    return mistakeIn(error, maps)
  }
}

function readTypeScript(text: string, reader: Reader, earlier: Anchors[] = []): Reading {
  let maps = earlier
  try {
    const { code, anchors } = reader.stripTypes(text, Boolean(reader.scope))
    maps = [anchors, ...earlier]
    return build(code, survey(code, Boolean(reader.scope)), maps, reader)
  } catch (error) {
    const { pos = 0 } = error as Partial<Mistake>
    // The stripper wants a name for a function that stands alone.
    if (maps.length > 0 || text[pos] !== '(' || !/function\s*\*?\s*$/.test(text.slice(Math.max(0, pos - 40), pos)))
      return mistakeIn(error, maps)
    const name = reader.scope ? ` ${LONE_FUNCTION}` : ' main'
    return readTypeScript(text.slice(0, pos) + name + text.slice(pos), reader, [[[pos + name.length, pos]]])
  }
}

/** JavaScript if it is that, else TypeScript. `mayBeTypeScript` spares the stripper text that is plainly prose. */
function read(text: string, reader: Reader, mayBeTypeScript: boolean, declaredTypeScript = false): Reading {
  let plain: Reading
  try {
    const found = survey(text, Boolean(reader.scope))
    plain = build(text, found, [], reader)
    if (found.hasFence || !(found.hasTypeArguments || declaredTypeScript)) return plain
  } catch (error) {
    plain = mistakeIn(error)
    if (!mayBeTypeScript) return plain
  }
  const typed = readTypeScript(text, reader)
  if (!isMistake(typed)) return typed
  // The reading that got further is the one the author meant.
  return isMistake(plain) && typed.pos > plain.pos ? typed : plain
}

function readFence(text: string, fences: Fence[], reader: Reader): Reading {
  const [fence, second] = fences.filter(({ language }) => language === '' || SCRIPT_LANGUAGE.test(language))
  const refuse = (message: string, { opensAt }: Fence): Mistake => ({ message, pos: opensAt })
  if (second)
    return refuse('The text holds more than one code fence. Send one program, in a single fence or none.', second)
  if (fence) return read(codeOf(text, fence), reader, true, TYPED_LANGUAGE.test(fence.language))
  const other = fences[0] as Fence
  return refuse(`The code fence is marked ${other.language}, but only JavaScript and TypeScript run here.`, other)
}

function readAnyForm(text: string, reader: Reader): Reading {
  const fences = /```|~~~/.test(text) ? findFences(text) : []
  const [first] = fences
  if (!first) return read(text, reader, true)
  // A line in a comment, a string or a template can look like a fence. Then the parser reads past it.
  const whole = read(text, reader, /\/\*|\/\/|[`'"]/.test(text.slice(0, first.opensAt)))
  if (!isMistake(whole)) return whole
  const hidden = !whole.fenced && whole.pos > first.opensAt && !reachesFence(text, first)
  return hidden ? whole : readFence(text, fences, reader)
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

export function prepareProgram(code: string, reader: Reader): Prepared {
  const text = normalizeText(code).replace(/^\s*#!.*/, blank)
  const reading = readAnyForm(text, reader)
  if (!isMistake(reading)) return { program: reading }
  const { message, pos } = reading
  const { line, column } = positionAt(text, pos)
  const sentence = message.endsWith('.') ? message : `Syntax error at line ${line}, column ${column}: ${message}.`
  return { fault: { ...fault('SYNTAX_ERROR', sentence), line, column } }
}
