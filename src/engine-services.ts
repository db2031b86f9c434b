// What the guest's libraries may ask for, whatever the execution. Each runs on the worker's own thread, so each is quick.
import { compressBrotli, decompressBrotli } from './engine-brotli.ts'
import { LIBRARY_SOURCES } from './engine-runtime.generated.ts'
import { editUrl, parseUrl } from './engine-url.ts'
import type { Asks, Serves } from './shared-bridge.ts'
import { MAX_ENGINE_TEXT } from './shared-limits.ts'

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
