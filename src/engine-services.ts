// What the guest's libraries may ask the engine for and wait on. Each runs on the worker's own thread, so each is quick.
import { compressBrotli, decompressBrotli } from './engine-brotli.ts'
import { randomBytes } from './engine-crypto.ts'
import { editUrl, parseUrl } from './engine-url.ts'
import { MAX_HOST_TEXT } from './shared-protocol.ts'

export type Service = (first: never, second: never, third: never) => unknown

export const SERVICES: Record<string, Service> = {
  'brotli-compress': compressBrotli,
  'brotli-decompress': decompressBrotli,
  'parse-url': parseUrl,
  'edit-url': editUrl,
  'encode-utf8': (text: string) => new TextEncoder().encode(text),
  'decode-utf8': (bytes: Uint8Array, fatal: boolean) =>
    new TextDecoder('utf-8', { fatal, ignoreBOM: true }).decode(bytes.subarray(0, MAX_HOST_TEXT)),
  random: randomBytes,
}
