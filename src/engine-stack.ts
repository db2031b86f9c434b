// Places a fault in the text the caller sent, and keeps only the frames that the caller can act on.
import { ENTRY_ORIGIN } from './engine-wrapper.ts'
import { normalizeText, offsetAt, originalOffset, type Position, positionAt } from './program-positions.ts'
import type { Program } from './program-prepare.ts'
import { describeError, type Fault, fault, invalid } from './shared-errors.ts'
import { MAX_TEXT } from './shared-limits.ts'

const FRAME = /^ +at (async )?(?:(.*?) \()?(program\.js|\.\/.*):(\d+):(\d+)\)?$/
/** The text is the guest's, so the work spent on it is bounded. */
const MAX_FRAMES = 40
const MAX_FRAME_LENGTH = 500

export const positionIn = (code: string, offset: number): Position => positionAt(normalizeText(code), offset)

/** Undefined for a place in our own wrapper or in a provider's source. */
function mapPosition(code: string, program: Program, position: Position): Position | undefined {
  const offset = offsetAt(program.source, position)
  if (offset === undefined) return undefined
  const original = program.maps.reduce((at, anchors) => originalOffset(anchors, at), offset)
  const text = normalizeText(code)
  return original > text.length ? undefined : positionAt(text, original)
}

/** `fault.stack` holds raw frames. */
export function locate({ stack = '', ...thrown }: Fault, code: string, program: Program | undefined): Fault {
  const frames: string[] = []
  let first: Position | undefined
  for (const raw of stack.split('\n', MAX_FRAMES)) {
    const [, async = '', name = '', file, line, column] = (raw.length < MAX_FRAME_LENGTH && FRAME.exec(raw)) || []
    if (!file || name.includes('eval at ')) continue
    const given = { line: Number(line), column: Number(column) }
    const own = file === ENTRY_ORIGIN.filename
    const position = own ? program && mapPosition(code, program, given) : given
    if (!position) continue
    if (own) first ??= position
    const place = `${file}:${position.line}:${position.column}`
    frames.push(`    at ${async}${name && !name.includes('$__') ? `${name} (${place})` : place}`)
  }
  if (frames.length === 0) return thrown
  return { ...thrown, ...first, stack: [`${thrown.name}: ${thrown.message}`, ...frames].join('\n') }
}

/** V8 refused source that acorn accepted: the program's newest syntax, or else a provider's source. */
export function entrySyntaxFault(error: unknown, code: string, program: Program): Fault {
  const { message } = describeError(error)
  const [suffix = '', line, column] = / \[program\.js:(\d+):(\d+)\]$/.exec(message) ?? []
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
