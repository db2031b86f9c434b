import { TextDecoder } from './encoding.ts'
import { declareInterface, toBytes } from './interface.ts'
import { type ReadableStream, TransformStream, type WritableStream } from './streams.ts'
import { encodeUtf8 } from './utf8.ts'

export class TextEncoderStream {
  #stream: TransformStream<unknown, Uint8Array>

  constructor() {
    // The first half of a surrogate pair waits for the next chunk.
    let held = ''
    this.#stream = new TransformStream({
      transform(chunk, controller) {
        const text = `${held}${chunk}`
        held = /[\ud800-\udbff]/.test(text.slice(-1)) ? text.slice(-1) : ''
        if (text.length > held.length) controller.enqueue(encodeUtf8(text.slice(0, text.length - held.length)))
      },
      flush(controller) {
        if (held) controller.enqueue(encodeUtf8(held))
      },
    })
  }

  get encoding(): string {
    return 'utf-8'
  }

  get readable(): ReadableStream<Uint8Array> {
    return this.#stream.readable
  }

  get writable(): WritableStream {
    return this.#stream.writable
  }
}

export class TextDecoderStream {
  #decoder: TextDecoder
  #stream: TransformStream<unknown, string>

  constructor(label: unknown = 'utf-8', options: unknown = undefined) {
    const decoder = new TextDecoder(label, options)
    this.#decoder = decoder
    this.#stream = new TransformStream({
      transform(chunk, controller) {
        const text = decoder.decode(toBytes(chunk, 'Each chunk'), { stream: true })
        if (text) controller.enqueue(text)
      },
      flush(controller) {
        const text = decoder.decode()
        if (text) controller.enqueue(text)
      },
    })
  }

  get encoding(): string {
    return this.#decoder.encoding
  }

  get fatal(): boolean {
    return this.#decoder.fatal
  }

  get ignoreBOM(): boolean {
    return this.#decoder.ignoreBOM
  }

  get readable(): ReadableStream<string> {
    return this.#stream.readable
  }

  get writable(): WritableStream {
    return this.#stream.writable
  }
}

declareInterface(TextEncoderStream, ['encoding', 'readable', 'writable'])
declareInterface(TextDecoderStream, ['encoding', 'fatal', 'ignoreBOM', 'readable', 'writable'])
