// What a model is shown of a run: JSON of a bounded size, in which every cut says what it left out.
import { MAX_DEPTH } from './shared-codec-format.ts'
import type { ExecuteResult, Failure } from './types.ts'

type Image = { type: 'image'; data: string; mimeType: string }

/** Characters kept for the outer keys and the note of a cut. */
const FRAME = 200
const MAX_IMAGES = 20
/** Characters of base64 in one answer. The MCP SDK drops a stdio connection at a 10 MiB message. */
export const IMAGE_ROOM = 8 * 1024 * 1024
const ELEMENTS_SHOWN = 10_000
const SOURCE_SHOWN = 200

/** By their first bytes and not their names, since a model's API refuses a whole request for one bad image. */
const IMAGE_TYPES = {
  'image/png': /^\x89PNG/,
  'image/jpeg': /^\xff\xd8\xff/,
  'image/gif': /^GIF8[79]a/,
  'image/webp': /^RIFF.{4}WEBP/s,
}

export function imageTypeOf(bytes: Uint8Array): string | undefined {
  const start = String.fromCharCode(...bytes.subarray(0, 12))
  return Object.entries(IMAGE_TYPES).find(([, pattern]) => pattern.test(start))?.[0]
}

function showBinary(value: ArrayBuffer | ArrayBufferView): string {
  const { buffer = value as ArrayBuffer, byteOffset, byteLength } = value as Partial<ArrayBufferView>
  const elements = 'length' in value ? (value as Uint8Array) : new Uint8Array(buffer, byteOffset, byteLength)
  const rest = elements.length > ELEMENTS_SHOWN ? `, ${elements.length - ELEMENTS_SHOWN} left out` : ''
  return `${value.constructor.name}(${elements.length}) [${elements.subarray(0, ELEMENTS_SHOWN).join(', ')}${rest}]`
}

/** A stand-in that JSON can hold, for a value that it cannot. Members are left as they are. */
function readable(value: unknown): unknown {
  if (typeof value === 'bigint') return `${value}n`
  if (Object.is(value, -0)) return '-0'
  if (value === undefined || (typeof value === 'number' && !Number.isFinite(value))) return String(value)
  if (value instanceof Date) return value.toJSON() ?? String(value)
  if (value instanceof RegExp) return String(value)
  if (value instanceof Map || value instanceof Set) return { [`${value.constructor.name}(${value.size})`]: [...value] }
  if (value instanceof Error) return { ...value, name: value.name, message: value.message }
  return value instanceof ArrayBuffer || ArrayBuffer.isView(value) ? showBinary(value) : value
}

/** For a value that is sent on whole as JSON, where a BigInt would throw and a Map would be empty. */
export function asJson(value: unknown): unknown {
  const text = JSON.stringify(value, (_, member) => (member === undefined ? member : readable(member)))
  return text === undefined ? undefined : JSON.parse(text)
}

/** An MCP image block whose data a client would accept: base64, or bytes. */
function asImage(value: unknown): Image | undefined {
  const { type, data, mimeType } = (value ?? {}) as Record<string, unknown>
  if (type !== 'image' || typeof mimeType !== 'string' || !/^image\/[\w.+-]{1,40}$/.test(mimeType)) return undefined
  if (data instanceof Uint8Array) return { type, mimeType, data: Buffer.from(data).toString('base64') }
  if (typeof data !== 'string' || !data || /[^a-z\d+/=\s]/i.test(data)) return undefined
  return { type, mimeType, data: Buffer.from(data, 'base64').toString('base64') }
}

export function clip(text: string, length: number): string {
  // A cut that saves less than its own note is not worth making.
  if (text.length <= length + 30) return text
  const kept = text.slice(0, length).replace(/[\ud800-\udbff]$/, '')
  return `${kept}[${text.length - kept.length} characters left out]`
}

function takeApart(given: unknown) {
  const value = readable(given)
  const keys = typeof value === 'object' && !Array.isArray(value) ? Object.keys(value ?? {}) : []
  return { value, keys, image: asImage(given) }
}

/** The end is kept as well as the start: it holds the latest rows, and the last words before a failure. */
function shortList(items: unknown[], shown: number): unknown[] {
  const omitted = items.length - shown
  return items.toSpliced(Math.ceil(shown * 0.75), omitted, ...(omitted > 0 ? [`[${omitted} items left out]`] : []))
}

/** Writes a value in at most `room` characters, at the greatest detail that fits. Its images follow `earlier`. */
export function fitJson(root: unknown, room: number, imageRoom = 0, earlier: Image[] = []) {
  // Each attempt costs no more than `room`, provided that large values are only taken apart once.
  const parts = new Map<unknown, ReturnType<typeof takeApart>>()

  /** `detail` bounds the items of a list and, in proportion, keys, characters and depth. */
  function attempt(detail: number) {
    const images = [...earlier]
    /** Falls by no more than is written. Below 0 the attempt has failed, and writes nothing more. */
    let left = room

    function say(words: string): string {
      const kept = clip(words, detail * 20)
      left -= kept.length
      return left < 0 ? '' : JSON.stringify(kept)
    }

    function writeImage(image: Image): string {
      const size = [...images, image].reduce((sum, { data }) => sum + data.length, 0)
      const label = images.length < MAX_IMAGES && size <= imageRoom ? `image ${images.push(image)}` : 'image left out'
      return `"[${label}: ${image.mimeType}, ${Buffer.byteLength(image.data, 'base64')} bytes]"`
    }

    function write(given: unknown, depth: number): string {
      // One level of Maps is three of JSON, so a value that the codec allows could overflow the stack.
      if (depth > MAX_DEPTH + 1) left = -1
      if (left < 0) return ''
      const found = parts.get(given) ?? takeApart(given)
      if (typeof given === 'object') parts.set(given, found)
      const { value, keys, image } = found
      if (image) return writeImage(image)
      if (typeof value === 'string') return say(value)
      if (typeof value !== 'object' || value === null) return JSON.stringify(value)
      const isList = Array.isArray(value)
      const { length } = isList ? value : keys
      const shown = depth > detail ? 0 : Math.min(length, isList ? detail : detail * 4)
      left -= shown
      if (left < 0) return ''
      if (isList) return `[${shortList(value, shown).map((item) => write(item, depth + 1))}]`
      const members = keys.slice(0, shown).map((key) => `${say(key)}:${write(Reflect.get(value, key), depth + 1)}`)
      if (shown < length) members.push(`"[${length - shown} keys left out]":null`)
      return `{${members}}`
    }

    const text = write(root, 0)
    return left >= 0 && text.length <= room ? { text, images } : undefined
  }

  const whole = attempt(Infinity)
  if (whole) return { ...whole, whole: true }
  let best = { text: '"[left out]"', images: earlier }
  for (let low = 0, high = room; low <= high; ) {
    const detail = Math.floor((low + high) / 2)
    const written = attempt(detail)
    if (written) [best, low] = [written, detail + 1]
    else high = detail - 1
  }
  return { ...best, whole: false }
}

/** What became of a file, in a few words, or as an image block. */
function showFile(data: Uint8Array | null): unknown {
  if (!data) return 'removed'
  const mimeType = imageTypeOf(data)
  return mimeType ? { type: 'image', data, mimeType } : `written, ${data.length} bytes`
}

export const logLines = ({ logs }: ExecuteResult): string[] =>
  logs.map(({ level, text }) => (level === 'log' ? text : `[${level}] ${text}`))

function showFailure({ code, name, hint, cause, line, column }: Failure, message: string, program?: string): object {
  const said = { code, name, message, ...(hint && { hint }), ...(cause && { cause }) }
  if (line === undefined) return said
  const placed = { ...said, line, ...(column !== undefined && { column }) }
  const text = program ? program.split(/\r\n|[\n\r\u2028\u2029]/, line)[line - 1] : undefined
  if (text === undefined) return program ? said : placed
  const start = text.length > SOURCE_SHOWN ? Math.max(0, (column ?? 0) - SOURCE_SHOWN / 2) : 0
  return { ...placed, source: `${start > 0 ? '…' : ''}${clip(text.slice(start).trim(), SOURCE_SHOWN)}` }
}

/**
 * The JSON of `{ result }` or `{ error }`, with any `files` and `logs`, in at most `limit` characters. Images are taken out
 * of the files and the result, and returned as far as `imageRoom` allows. `more` are further fields as JSON, and are never cut.
 */
export function render(outcome: ExecuteResult, more: string[], limit: number, imageRoom: number, program?: string) {
  const whole = limit - FRAME - more.join().length
  const written = Object.entries(outcome.files ?? {}).map(([path, data]) => [path, showFile(data)])
  const files = written.length > 0 ? fitJson(Object.fromEntries(written), Math.floor(whole / 4), imageRoom) : undefined
  const room = whole - (files ? files.text.length + ',"files":'.length : 0)
  const lines = logLines(outcome)
  const [key, value] = outcome.failure
    ? ['error', showFailure(outcome.failure, outcome.error, program)]
    : ['result', outcome.result]
  // Logs are sure of a quarter of the room, and get whatever the result leaves.
  const reserved = lines.length > 0 ? fitJson(lines, Math.floor(room / 4)).text.length : 0
  const main = fitJson(value, room - reserved, imageRoom, files?.images)
  const logs = lines.length > 0 ? fitJson(lines, room - main.text.length) : undefined
  const parts = Object.entries({ [key]: main, files, logs })
  const fields = parts.flatMap(([name, part]) => (part ? `"${name}":${part.text}` : []))
  if (parts.some(([, part]) => part?.whole === false))
    fields.push(`"truncated":"Cut to fit ${limit} characters. Return or log less to see it whole."`)
  return { text: `{${[...fields, ...more].join()}}`, images: main.images }
}
