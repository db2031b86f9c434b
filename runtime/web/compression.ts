import { createBrotliDecoder, createBrotliEncoder } from './brotli.ts'
import { type Coder, createDeflater, createInflater, type DeflateFormat, type Emit } from './deflate.ts'
import { declareInterface, toBytes } from './interface.ts'
import { type ReadableStream, TransformStream, type WritableStream } from './streams.ts'

const FORMATS = ['deflate', 'deflate-raw', 'gzip', 'brotli']

function createCoder(format: string, compressing: boolean, emit: Emit): Coder {
  if (format === 'brotli') return (compressing ? createBrotliEncoder : createBrotliDecoder)(emit)
  return (compressing ? createDeflater : createInflater)(format as DeflateFormat, emit)
}

function createStream(given: unknown, compressing: boolean): TransformStream<unknown, Uint8Array> {
  const format = `${given}`
  if (!FORMATS.includes(format)) throw new TypeError(`The format must be one of '${FORMATS.join("', '")}'.`)
  let coder: Coder
  function attempt(step: () => void): void {
    try {
      step()
    } catch (error) {
      throw new TypeError(`The data cannot be ${compressing ? '' : 'de'}compressed: ${(error as Error).message}.`)
    }
  }
  return new TransformStream({
    start(controller) {
      coder = createCoder(format, compressing, (bytes) => bytes.length > 0 && controller.enqueue(bytes))
    },
    transform(chunk) {
      const bytes = toBytes(chunk, 'Each chunk')
      attempt(() => coder.write(bytes))
    },
    flush: () => attempt(coder.end),
  })
}

export class CompressionStream {
  #stream: TransformStream<unknown, Uint8Array>

  constructor(format: unknown) {
    this.#stream = createStream(format, true)
  }

  get readable(): ReadableStream<Uint8Array> {
    return this.#stream.readable
  }

  get writable(): WritableStream {
    return this.#stream.writable
  }
}

export class DecompressionStream {
  #stream: TransformStream<unknown, Uint8Array>

  constructor(format: unknown) {
    this.#stream = createStream(format, false)
  }

  get readable(): ReadableStream<Uint8Array> {
    return this.#stream.readable
  }

  get writable(): WritableStream {
    return this.#stream.writable
  }
}

declareInterface(CompressionStream, ['readable', 'writable'])
declareInterface(DecompressionStream, ['readable', 'writable'])
