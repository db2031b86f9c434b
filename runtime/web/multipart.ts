// Forms as the bytes of a body, and back.
import { load } from '../core.ts'
import { bytesOfBlob, File } from './blob.ts'
import { joinBytes } from './chunks.ts'
import { entriesOf, FormData } from './form-data.ts'
import { extractMimeType } from './mime.ts'
import { decodeUtf8, encodeUtf8 } from './utf8.ts'

const BLANK_LINE = encodeUtf8('\r\n\r\n')
const DASH = 45
const PARAMETER = /;\s*([\w*-]+)\s*=\s*(?:"([^"]*)"|([^;\s]*))/g

const withCrlf = (text: string): string => text.replace(/\r\n?|\n/g, '\r\n')
const escapeName = (name: string): string => name.replace(/[\r\n"]/g, encodeURIComponent)
const unescapeName = (name: string): string => name.replace(/%(0a|0d|22)/gi, (code) => decodeURIComponent(code))

export function writeMultipart(form: object): [bytes: Uint8Array, type: string] {
  // In lower case, so that it survives being the type of a blob.
  const boundary = `----isolet${Math.random().toString(36).slice(2)}${Math.random().toString(36).slice(2)}`
  const chunks = entriesOf(form as FormData).flatMap(([name, value]) => {
    const head = `--${boundary}\r\nContent-Disposition: form-data; name="${escapeName(withCrlf(name))}"`
    if (typeof value === 'string') return [encodeUtf8(`${head}\r\n\r\n${withCrlf(value)}\r\n`)]
    const type = value.type || 'application/octet-stream'
    const fileHead = `${head}; filename="${escapeName(value.name)}"\r\nContent-Type: ${type}\r\n\r\n`
    return [encodeUtf8(fileHead), bytesOfBlob(value), encodeUtf8('\r\n')]
  })
  return [joinBytes([...chunks, encodeUtf8(`--${boundary}--\r\n`)]), `multipart/form-data; boundary=${boundary}`]
}

function malformed(): never {
  throw new TypeError('The body is not valid multipart/form-data.')
}

const holdsAt = (bytes: Uint8Array, wanted: Uint8Array, at: number): boolean =>
  wanted.every((byte, offset) => bytes[at + offset] === byte)

function find(bytes: Uint8Array, wanted: Uint8Array, from: number): number {
  const first = wanted[0] as number
  for (let at = bytes.indexOf(first, from); at !== -1; at = bytes.indexOf(first, at + 1))
    if (holdsAt(bytes, wanted, at)) return at
  malformed()
}

function decodeExtended(value: string | undefined): string | undefined {
  try {
    return value && /^utf-8'/i.test(value) ? decodeURIComponent(value.replace(/^.*?'.*?'/, '')) : undefined
  } catch {
    return undefined
  }
}

/** `head` is what lies between a boundary and the blank line. */
function appendPart(form: FormData, head: string, content: Uint8Array): void {
  const field = (name: string) => new RegExp(`\r\n${name}[ \t]*:([^\r]*)`, 'i').exec(head)?.[1]?.trim()
  const disposition = field('content-disposition') ?? ''
  const parameters = new Map<string | undefined, string>()
  for (const [, key, quoted, bare = ''] of disposition.matchAll(PARAMETER))
    parameters.set(key?.toLowerCase(), quoted ?? bare)
  const name = parameters.get('name')
  const plain = parameters.get('filename')
  const filename = decodeExtended(parameters.get('filename*')) ?? (plain && unescapeName(plain))
  if (!/^[ \t]*\r\n/.test(head) || !/^form-data\s*;/i.test(disposition) || name === undefined) malformed()
  const type = field('content-type') ?? 'text/plain'
  form.append(
    unescapeName(name),
    filename === undefined ? decodeUtf8(content) : new File([content], filename, { type }),
  )
}

function readMultipart(form: FormData, bytes: Uint8Array, boundary: string): void {
  const delimiter = encodeUtf8(`\r\n--${boundary}`)
  // Only after a preamble does a line break come before the first boundary.
  let at = (holdsAt(bytes, delimiter.subarray(2), 0) ? -2 : find(bytes, delimiter, 0)) + delimiter.length
  while (bytes[at] !== DASH || bytes[at + 1] !== DASH) {
    const blank = find(bytes, BLANK_LINE, at)
    const end = find(bytes, delimiter, blank + 2)
    appendPart(form, decodeUtf8(bytes.subarray(at, blank)), bytes.subarray(blank + 4, end))
    at = end + delimiter.length
  }
}

export function readForm(bytes: Uint8Array, contentType: string | null): FormData {
  const type = extractMimeType(contentType)
  const form = new FormData()
  if (type?.essence === 'multipart/form-data')
    readMultipart(form, bytes, type.parameters.get('boundary') || malformed())
  else if (type?.essence === 'application/x-www-form-urlencoded') {
    const { URLSearchParams } = load<typeof import('./url.ts')>('web/url')
    // The constructor drops one leading question mark, which must not be the body's own.
    for (const [name, value] of new URLSearchParams(`?${decodeUtf8(bytes)}`)) form.append(name, value)
  } else throw new TypeError('A form needs the Content-Type multipart/form-data or application/x-www-form-urlencoded.')
  return form
}
