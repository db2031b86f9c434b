// What crosses in a call: measures text from the guest before it is parsed, and writes the replies.
import { decode, hasTags } from './shared-codec-decode.ts'
import { encode } from './shared-codec-encode.ts'
import {
  BYTES_PER_MEMBER,
  EMPTIED,
  MAX_DEPTH,
  PAGED,
  type Packet,
  type PageNote,
  TAG,
  tooManyMembers,
} from './shared-codec-format.ts'
import { describeError, type ErrorInfo, tooLarge } from './shared-errors.ts'
import { MAX_TEXT } from './shared-limits.ts'
import { RESPONSE_HEADERS } from './shared-private.ts'
import type { Reply } from './shared-protocol.ts'

/** Importing `node:util` would load its lazy parts, which adds to every start. */
const { types } = process.getBuiltinModule('node:util')

/** An answer this large has its arrays of this many items sent in slices of about this size. */
const MIN_SLICED_CHARS = 256 * 1024
const MIN_SLICED_ITEMS = 64
const SLICE_CHARS = 64 * 1024
/** The longest number in JSON, with its key's punctuation. */
const MOST_MEMBER_CHARS = 28

const QUOTE = 34
const BACKSLASH = 92
const COMMA = 44

/** Throws a fault for a packet that, with the `names` beside it, is larger than `limit`. */
export function checkSize({ text, bytes }: Packet, what: string, limit: number, names = ''): void {
  const room = limit - (bytes?.byteLength ?? 0)
  const length = text.length + names.length
  // A character takes one to three bytes, so most texts need no count.
  if (length > room || (length * 3 > room && Buffer.byteLength(text) + Buffer.byteLength(names) > room))
    throw tooLarge(what, limit)
}

function endOfString(text: string, opening: number): number {
  for (let at = text.indexOf('"', opening + 1); at !== -1; at = text.indexOf('"', at + 1)) {
    let escapes = 0
    while (text.charCodeAt(at - 1 - escapes) === BACKSLASH) escapes++
    if (escapes % 2 === 0) return at
  }
  return text.length
}

/** Throws for text with too many members or levels, since parsing it could cost far more than its size. */
export function checkShape(text: string, what: string, limit: number): void {
  if (text.length <= MAX_DEPTH && text.length * BYTES_PER_MEMBER <= limit) return
  // A tag adds members and levels of its own; the decoder holds tagged values to the true depth.
  const slack = hasTags(text) ? 2 : 1
  let members = 0
  for (let at = 0, depth = 0; at < text.length; at++) {
    const code = text.charCodeAt(at)
    if (code === QUOTE) at = endOfString(text, at)
    else if (code === COMMA) members++
    // Without that bit, braces read as brackets.
    else if ((code & ~32) === 93) depth--
    else if ((code & ~32) === 91) {
      if (text.charCodeAt(at + 1) !== code + 2) members++
      if (++depth > (MAX_DEPTH + 2) * slack * slack - 1)
        throw new TypeError(`${what} is nested more than ${MAX_DEPTH} levels deep. Flatten it.`)
    }
  }
  if (members * BYTES_PER_MEMBER > limit * slack) throw tooManyMembers(what, limit)
}

export function checkPacket(packet: Packet, what: string, limit: number): void {
  checkSize(packet, what, limit)
  checkShape(packet.text, what, limit)
}

/** Reads a value that a guest sent. */
export function admit(packet: Packet, what: string, limit: number): unknown {
  checkPacket(packet, what, limit)
  return decode(packet)
}

/** Decoding takes over a packet's bytes, which its journal or its tool still needs. */
export const decodeCopy = ({ text, bytes }: Packet): unknown => decode({ text, bytes: bytes?.slice(0) })

/** The packet's value, or nothing if that cannot be read. Only what a program sent has a `limit` still to meet. */
export function peek(packet: Packet, limit?: number): unknown {
  try {
    if (limit) checkShape(packet.text, 'The call', limit)
    return decodeCopy(packet)
  } catch {
    return undefined
  }
}

/** The error that a reply gives the program, if it gives one. */
export function errorOf(reply: Reply): ErrorInfo | undefined {
  if (reply.form === 'thrown') return JSON.parse(reply.text)
  if (reply.form !== 'envelope' || !reply.text.includes('"error"')) return undefined
  const { error } = Object(peek(reply))
  return error === undefined ? undefined : describeError(error)
}

/** Ends the search for long arrays, so that it costs little in a value that has none. */
const isOutlined = (json: object, depth: number): boolean =>
  depth < 4 && !(TAG in json) && Object.keys(json).length <= 32

/** `share` is the fraction of its array's unsent items that a slice holds. */
type SendSlice = (slice: string, share: number) => void

/**
 * Writes JSON as `JSON.stringify` would, and hands each long array to `send` in slices as it goes, so that the guest
 * parses one while the next is written. The outline is the same JSON with a tag in place of each such array.
 */
function writeInSlices(json: unknown, send: SendSlice, depth = 0): { text: string; outline: string } {
  if (Array.isArray(json) && json.length >= MIN_SLICED_ITEMS) {
    let text = ''
    let count = 0
    for (let at = 0, items = MIN_SLICED_ITEMS / 4; at < json.length; count++) {
      const slice = JSON.stringify(Array.prototype.slice.call(json, at, at + items))
      send(slice, items / (json.length - at))
      text += (at > 0 ? ',' : '') + slice.slice(1, -1)
      at += items
      items = Math.ceil((items * SLICE_CHARS) / slice.length)
    }
    return { text: `[${text}]`, outline: `{"${TAG}":"slices","v":${count}}` }
  }
  if (typeof json !== 'object' || json === null || Array.isArray(json) || !isOutlined(json, depth)) {
    const text = JSON.stringify(json)
    return { text, outline: text }
  }
  let [text, outline] = ['', '']
  for (const [key, value] of Object.entries(json)) {
    if (value === undefined) continue
    const label = `${text ? ',' : ''}${JSON.stringify(key)}:`
    const field = writeInSlices(value, send, depth + 1)
    text += label + field.text
    outline += label + field.outline
  }
  return { text: `{${text}}`, outline: `{${outline}}` }
}

/** The reply that carries a tool's answer. Throws a fault if that is past the limit, whatever slices have been sent. */
export function valueReply(
  answer: unknown,
  what: string,
  limit: number,
  page: PageNote | undefined,
  sendSlice: (text: string) => void,
): Reply {
  let warning: string | undefined
  let outline: string | undefined
  let sliced = 0
  const held: string[] = []
  function send(slice: string, share: number): void {
    const size = Buffer.byteLength(slice) - 2
    // Escapes and wide characters can make it far larger than it seemed. Then it waits to be measured.
    if (held.length > 0 || sliced + size / Math.min(share, 1) > limit / 2) held.push(slice)
    else sendSlice(slice)
    sliced += size
    if (sliced > limit) throw tooLarge(what, limit)
  }
  function write(json: unknown, size: number, members: number): string {
    // An answer that is refused must not fill the guest's memory first, so one that may pass the limit goes whole.
    if (size + members < MIN_SLICED_CHARS || 2 * size + MOST_MEMBER_CHARS * members > limit) return JSON.stringify(json)
    const written = writeInSlices(json, send)
    outline = written.outline
    return written.text
  }
  const { text, bytes } = encode(answer, { what, limit, write, onEmptied: (first) => (warning ??= first) })
  const reply: Reply = { form: 'value', text, bytes, outline }
  checkSize(reply, what, limit)
  for (const slice of held) sendSlice(slice)
  // The guest writes the warning, so that a replay counts it among the program's own lines.
  const opening = warning ? EMPTIED + JSON.stringify(warning) : page && PAGED + JSON.stringify(page)
  const wrap = (result: string): string => `${opening},"result":${result}}`
  return opening ? { form: 'envelope', text: wrap(text), bytes, outline: outline && wrap(outline) } : reply
}

function errorText(error: unknown): string {
  const info = describeError(error)
  return JSON.stringify({ ...info, message: info.message.slice(0, MAX_TEXT) })
}

/** The tool failed or was refused. That is an answer, which `__dispatch` resolves to. */
export function failedReply(error: unknown): Reply {
  const headers = types.isNativeError(error) && Object.getOwnPropertyDescriptor(error, RESPONSE_HEADERS)?.value
  // As text, so that no header's name is read as a tag.
  const more = headers ? `,"$headers":${JSON.stringify(JSON.stringify(headers))}` : ''
  return { form: 'envelope', text: `{"error":${errorText(error)}${more}}` }
}

/** The call itself could not be carried, so even `__dispatch` rejects. */
export const thrownReply = (error: unknown): Reply => ({ form: 'thrown', text: errorText(error) })
