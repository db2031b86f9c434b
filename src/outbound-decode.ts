// Undoes a response's content encodings: as it arrives, or once it is whole if brotli is among them.
import type { IncomingMessage } from 'node:http'
import { pipeline, Readable, type Transform } from 'node:stream'
import zlib from 'node:zlib'
import type { Expand } from './http-body.ts'

interface Decoding {
  chunks: AsyncIterable<Uint8Array>
  expand?: Expand
}

/** Each decoder holds memory of its own, which the limit does not see. */
const MAX_CODINGS = 3

/** As in browsers, a stream that stops short of its trailer is not an error. */
const LENIENT = { finishFlush: zlib.constants.Z_SYNC_FLUSH }
/** Each chunk is a trip to the thread pool, and other bodies wait for this one. */
const BROTLI = { finishFlush: zlib.constants.BROTLI_OPERATION_FLUSH, chunkSize: 128 * 1024 }
const DECODERS = new Map<string, (firstByte: number) => Transform>([
  ['gzip', () => zlib.createGunzip(LENIENT)],
  ['x-gzip', () => zlib.createGunzip(LENIENT)],
  // Some servers leave out the zlib wrapper that "deflate" calls for.
  ['deflate', (firstByte) => ((firstByte & 15) === 8 ? zlib.createInflate(LENIENT) : zlib.createInflateRaw(LENIENT))],
  ['br', () => zlib.createBrotliDecompress(BROTLI)],
])

async function* decode(source: AsyncIterable<Uint8Array>, coding: string): AsyncGenerator<Uint8Array> {
  const rest = source[Symbol.asyncIterator]()
  const first = await rest.next()
  if (first.done) return
  async function* whole(): AsyncGenerator<Uint8Array> {
    yield first.value
    yield* { [Symbol.asyncIterator]: () => rest }
  }
  const decoder = DECODERS.get(coding)?.(first.value[0] as number) as Transform
  // A failure on either side reaches the reader through the decoder.
  yield* pipeline(Readable.from(whole(), { objectMode: false }), decoder, () => {})
}

/** One coding after another, so that a stack of them has one decoder alive at a time. */
function expanding(codings: string[], signal: AbortSignal): Expand {
  return async (encoded, most) => {
    let chunks = encoded
    for (const coding of codings) {
      const source = Readable.from(chunks)
      let size = 0
      chunks = []
      for await (const chunk of decode(source, coding)) {
        signal.throwIfAborted()
        size += chunk.length
        if (size > most) return undefined
        chunks.push(chunk)
      }
    }
    return chunks
  }
}

export function decodingOf(response: IncomingMessage, signal: AbortSignal): Decoding {
  const codings: string[] = response.headers['content-encoding']?.toLowerCase().match(/[^\s,]+/g) ?? []
  if (codings.length > MAX_CODINGS) throw new Error(`the response has more than ${MAX_CODINGS} content encodings`)
  if (!codings.every((coding) => DECODERS.has(coding))) return { chunks: response }
  codings.reverse()
  // A few bytes of brotli can fill a 16 MB window, so its decoder must never be left waiting for a server.
  if (codings.includes('br')) return { chunks: response, expand: expanding(codings, signal) }
  return { chunks: codings.reduce<AsyncIterable<Uint8Array>>(decode, response) }
}
