// Work that the engine does for the guest's libraries: URLs, UTF-8 and brotli. It runs on the worker's own thread, where
// no limit of the run's applies, so every input is bounded.
import { LIBRARY_SOURCES } from './engine-runtime.generated.ts'
import type { Asks, Gives, Serves } from './shared-bridge.ts'
import { MAX_BROTLI_SIZE, MAX_ENGINE_TEXT } from './shared-limits.ts'

/** Punycode and normalization are quadratic in a host's length. DNS allows 253 characters. */
const MAX_HOST_LENGTH = 4096
/** Captures the authority (user, host and port) of a URL whose scheme has domain names, or of a `//host` reference. */
const AUTHORITY = /^[\0- ]*(?:(?:https?|wss?|ftp):[/\\]*|(?:file:)?[/\\]{2,})([^/\\?#]*)/i
const URL_PART = /^(?:protocol|username|password|host|hostname|port|pathname|search|hash)$/

function hasLongHost(input: string, base: URL | undefined): boolean {
  if (input.length <= MAX_HOST_LENGTH) return false
  const text = input.replace(/[\t\n\r]+/g, '')
  const authority = AUTHORITY.exec(text)?.[1] ?? ''
  // A file URL has no credentials, so all of its authority goes to the host parser.
  const isFile = base?.protocol === 'file:' || /^[\0- ]*file:/i.test(text)
  return authority.length - (isFile ? 0 : authority.lastIndexOf('@') + 1) > MAX_HOST_LENGTH
}

const parse = (input: string, base?: URL): URL | null =>
  hasLongHost(input, base) ? null : URL.parse(input, base?.href)

/** The serialized URL, or `undefined` for an invalid one. A parser in the guest would need 500 KB of IDNA tables. */
function parseUrl(input: string, base: string | undefined): string | undefined {
  const parent = base === undefined ? undefined : parse(base)
  return parent === null ? undefined : parse(input, parent)?.href
}

/** As with the standard's setters, a value that does not fit changes nothing. */
function editUrl(href: string, part: string, value: string): string {
  const url = parse(href)
  if (!url || !URL_PART.test(part) || (part.startsWith('host') && value.length > MAX_HOST_LENGTH)) return href
  return Object.assign(url, { [part]: value }).href
}

/** Higher qualities take up to a hundred times as long. */
const BROTLI_QUALITY = 4

// Loaded on first use, since most workers never need it.
const zlib = (): typeof import('node:zlib') => process.getBuiltinModule('node:zlib')

/** A result is copied out of its buffer, which may be a slice of a pool that holds other data. */
function compressBrotli(input: Uint8Array): Uint8Array {
  const { brotliCompressSync, constants } = zlib()
  return new Uint8Array(brotliCompressSync(input, { params: { [constants.BROTLI_PARAM_QUALITY]: BROTLI_QUALITY } }))
}

type WithInfo = { buffer: Buffer; engine: { bytesWritten: number } }

/** Returns the output and the bytes read, or an error's text, or `undefined` if the stream is incomplete. */
function decompressBrotli(input: Uint8Array): Gives<Asks['brotli-decompress']> {
  try {
    const options = { info: true, maxOutputLength: MAX_BROTLI_SIZE }
    const { buffer, engine } = zlib().brotliDecompressSync(input, options) as unknown as WithInfo
    return [new Uint8Array(buffer), engine.bytesWritten]
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException
    if (code === 'Z_BUF_ERROR') return undefined
    return code === 'ERR_BUFFER_TOO_LARGE'
      ? `brotli is limited to ${MAX_BROTLI_SIZE} bytes here, unlike gzip`
      : 'it is not valid brotli'
  }
}

export const SERVICES = {
  library: ({ name }) => LIBRARY_SOURCES[name],
  'brotli-compress': ({ input }) => compressBrotli(input),
  'brotli-decompress': ({ input }) => decompressBrotli(input),
  'parse-url': ({ input, base }) => parseUrl(input, base),
  'edit-url': ({ href, part, value }) => editUrl(href, part, value),
  'encode-utf8': ({ text }) => new TextEncoder().encode(text),
  'decode-utf8': ({ bytes, fatal }) =>
    new TextDecoder('utf-8', { fatal, ignoreBOM: true }).decode(bytes.subarray(0, MAX_ENGINE_TEXT)),
} satisfies Partial<Serves<Asks>>
