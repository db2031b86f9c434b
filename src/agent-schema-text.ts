// The pieces of a declaration's text. A draft is such text with marks where its comments and its shared parts are.
// The marks are control characters, which no name, literal or comment can hold.
import { quote } from './agent-schema-values.ts'
import { isIdentifier } from './shared-identifier.ts'

const [PART, NOTE] = ['\0', '\x01']
const LINE_WIDTH = 100
/** Characters that a shortened comment keeps. */
const BRIEF = 100

/** Unquoted, a method called `new` would be a construct signature. */
export const memberName = (name: string): string => (isIdentifier(name) && name !== 'new' ? name : quote(name))

/** A doc comment and the line break after it, or nothing. No text can end it early. */
export function comment(text: unknown): string {
  if (typeof text !== 'string' || !text.trim()) return ''
  const lines = text
    .trim()
    .replaceAll(PART, ' ')
    .replaceAll(NOTE, ' ')
    .replaceAll('*/', '*\\/')
    .split(/\r\n|[\n\r\u2028\u2029]/)
  return lines.length === 1 ? `/** ${lines[0]} */\n` : `/**\n${lines.map((line) => ` * ${line}\n`).join('')} */\n`
}

/** A comment that a draft can shorten. */
export const markedComment = (text: string, end: string): string =>
  text.trim() && `${NOTE}${comment(text).slice(0, -1)}${NOTE}${end}`

function shorten(written: string): string {
  const text = written.slice(3, -2).replace(/\s+/g, ' ').replaceAll(' * ', ' ').trim()
  if (text.length <= BRIEF + 20) return written
  const start = text.slice(0, BRIEF)
  return `/** ${/^.{20,}?\.(?= )|^.{20,}(?= )/.exec(start)?.[0] ?? start.replace(/[\ud800-\udbff]$/, '')} … */`
}

/** Changes every other piece of a text, which are those between two marks. */
const between = (text: string, mark: string, change: (piece: string, before: string) => string): string =>
  text
    .split(mark)
    .map((piece, at, pieces) => (at % 2 === 0 ? piece : change(piece, pieces[at - 1] as string)))
    .join('')

export const withComments = (draft: string, brief: boolean): string =>
  between(draft, NOTE, (written) => (brief ? shorten(written) : written))

export const block = (members: string[]): string =>
  members.length === 0 ? '{}' : `{\n  ${members.join(';\n').replaceAll('\n', '\n  ')};\n}`

export function objectText(members: string[]): string {
  const line = `{ ${members.join('; ')} }`
  const fits = members.length > 0 && line.length <= LINE_WIDTH && !line.includes('\n') && !line.includes(PART)
  return fits ? line : block(members)
}

/** Stands for the part of that number in a draft. */
export const slot = (number: number): string => `${PART}${number}${PART}`

export const renumber = (draft: string, change: (number: number) => number): string =>
  between(draft, PART, (piece) => PART + piece.replace(/\d+/, (number) => `${change(Number(number))}`) + PART)

/** The number in each slot, in order. */
export const slotsIn = (draft: string): number[] =>
  draft.split(PART).flatMap((piece, at) => (at % 2 === 0 ? [] : Number(piece.replace('(', ''))))

/** Brackets a type unless it plainly needs none. Of a part, that is known only once it is filled in. */
export function grouped(type: string): string {
  if (type.startsWith(PART) && type.indexOf(PART, 1) === type.length - 1) return `${PART}(${type.slice(1)}`
  return / [|&] |^\//.test(type) || type.startsWith(NOTE) ? `(${type})` : type
}

/** A draft with each part's text in its slot, indented as that line is. */
export function fill(draft: string, textOf: (number: number) => string): string {
  if (!draft.includes(PART)) return draft
  let indent = ''
  const text = between(draft, PART, (piece, before) => {
    if (before.includes('\n')) indent = /^(?: {2})*/.exec(before.slice(before.lastIndexOf('\n') + 1))?.[0] ?? ''
    const type = piece.startsWith('(') ? grouped(textOf(Number(piece.slice(1)))) : textOf(Number(piece))
    return type.replaceAll('\n', `\n${indent}`)
  })
  const isPlainBlock = text.length < 2 * LINE_WIDTH && /^{\n(?: {2}\S.*;\n)+}$/.test(text)
  return isPlainBlock ? objectText(text.slice(4, -3).split(';\n  ')) : text
}
