// Places a fault in the text the caller sent, and keeps only the frames that the caller can act on.
import type { Program } from './program-body.ts'
import { normalizeText, offsetAt, originalOffset, type Position, positionAt } from './program-positions.ts'
import { describeError, type Fault, fault, invalid } from './shared-errors.ts'
import { MAX_TEXT } from './shared-limits.ts'
import { SHADOW } from './shared-names.ts'

const FRAME = /^ +at (async )?(?:(.*?) \()?(program(?:-(\d+))?\.js|\.\/.*):(\d+):(\d+)\)?$/
/** The text is the guest's, so the work spent on it is bounded. */
const MAX_FRAMES = 40
const MAX_FRAME_LENGTH = 500

/** The text that was sent, and what was made of it. */
export interface Source {
  code: string
  program: Program
}

/** Undefined for a place in our own wrapper or in a provider's source. */
function mapPosition(code: string, program: Program, position: Position): Position | undefined {
  const offset = offsetAt(program.source, position)
  if (offset === undefined) return undefined
  const original = originalOffset(program.maps, offset)
  const text = normalizeText(code)
  return original > text.length ? undefined : positionAt(text, original)
}

/** `fault.stack` holds raw frames. `sources` has the programs by number, of which `current` has just failed. */
export function locate({ stack = '', ...raised }: Fault, current: number, sources: ReadonlyMap<number, Source>): Fault {
  const thrown = { ...raised, message: raised.message.replaceAll(SHADOW, '') }
  const frames: string[] = []
  let first: Position | undefined
  for (const raw of stack.split('\n', MAX_FRAMES)) {
    const [, async = '', label = '', file, numeral = 1, line, column] =
      (raw.length < MAX_FRAME_LENGTH && FRAME.exec(raw)) || []
    if (!file || label.includes('eval at ')) continue
    const given = { line: Number(line), column: Number(column) }
    const number = file.startsWith('./') ? undefined : Number(numeral)
    const source = number === undefined ? undefined : sources.get(number)
    const position = number === undefined ? given : source && mapPosition(source.code, source.program, given)
    // A program from long ago may have been forgotten.
    const forgotten = number !== undefined && number < current && !source
    if (!position && !forgotten) continue
    if (number === current) first ??= position
    const where = number === undefined ? file : number === current ? 'program.js' : `earlier program ${number}`
    const place = position ? `${where}:${position.line}:${position.column}` : where
    const name = label.replaceAll(SHADOW, '')
    frames.push(`    at ${async}${name && !name.includes('$__') ? `${name} (${place})` : place}`)
  }
  if (frames.length === 0) return thrown
  return { ...thrown, ...first, stack: [`${thrown.name}: ${thrown.message}`, ...frames].join('\n') }
}

/** V8 refused source that acorn accepted: the program's newest syntax, or else a provider's source. */
export function entrySyntaxFault(error: unknown, code: string, program: Program): Fault {
  const { message } = describeError(error)
  const [suffix = '', line, column] = / \[program(?:-\d+)?\.js:(\d+):(\d+)\]$/.exec(message) ?? []
  const reason = message.slice(0, message.length - suffix.length)
  const position = suffix ? mapPosition(code, program, { line: Number(line), column: Number(column) }) : undefined
  if (suffix && !position) return invalid(`A provider's prelude or proxySource does not parse: ${reason}.`)
  return { ...fault('SYNTAX_ERROR', `Syntax error: ${reason}.`), ...position }
}

/** What an ES module threw at its top level, from the addon's copy of it, with the modules' own frames. */
export function copiedThrow(error: unknown): Fault {
  const { name, message } = describeError(error)
  if (message.startsWith('An object was thrown from supplied code'))
    return fault('THROWN', 'A module threw an object that has no message.')
  const raw = String((error as Error | undefined)?.stack ?? '').slice(message.length, message.length + MAX_TEXT)
  const frames = raw.split('\n', MAX_FRAMES).filter((frame) => frame.length < MAX_FRAME_LENGTH && FRAME.test(frame))
  const text = message.slice(0, MAX_TEXT) || `${name} was thrown with no message.`
  return { ...fault('THROWN', text, name.slice(0, 200)), stack: frames.map((frame) => `\n${frame}`).join('') }
}
