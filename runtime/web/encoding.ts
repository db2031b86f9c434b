// UTF-8 is done here. The other encodings and their tables load when a decoder first asks for one.
import { load } from '../core.ts'
import { declareInterface, requireArguments, toBytes, toDictionary } from './interface.ts'
import { decodeUtf8, encodeUtf8, unfinishedUtf8, writeUtf8 } from './utf8.ts'

export interface Decoder {
  encoding: string
  decode: (bytes: Uint8Array, options: { stream: boolean }) => string
}

export interface DecoderOptions {
  fatal: boolean
  ignoreBOM: boolean
}

export class TextEncoder {
  get encoding(): string {
    return 'utf-8'
  }

  encode(input: unknown = ''): Uint8Array<ArrayBuffer> {
    return encodeUtf8(`${input}`)
  }

  encodeInto(...args: [source: unknown, destination: unknown]): { read: number; written: number } {
    requireArguments('encodeInto', args.length, 2)
    const text = `${args[0]}`
    if (!(args[1] instanceof Uint8Array)) throw new TypeError('The destination must be a Uint8Array.')
    return writeUtf8(text, args[1])
  }
}

function createUtf8Decoder({ fatal, ignoreBOM }: DecoderOptions): Decoder {
  let held: number[] = []
  let started = false
  const decode: Decoder['decode'] = (input, { stream }) => {
    let bytes = input
    if (held.length > 0) {
      bytes = new Uint8Array(held.length + input.length)
      bytes.set(held)
      bytes.set(input, held.length)
    }
    const end = bytes.length - (stream ? unfinishedUtf8(bytes) : 0)
    const atStart = !started
    // Reset first, since a fatal decoder may throw.
    held = []
    started &&= stream
    const text = decodeUtf8(bytes.subarray(0, end), fatal)
    held = [...bytes.subarray(end)]
    started ||= stream && text !== ''
    return atStart && !ignoreBOM && text.charCodeAt(0) === 0xfeff ? text.slice(1) : text
  }
  return { encoding: 'utf-8', decode }
}

export class TextDecoder {
  #options: DecoderOptions
  #decoder: Decoder

  constructor(label: unknown = 'utf-8', options?: unknown) {
    const name = `${label}`
    const { fatal, ignoreBOM } = toDictionary(options, 'The options')
    this.#options = { fatal: !!fatal, ignoreBOM: !!ignoreBOM }
    this.#decoder = /^utf-?8$/i.test(name)
      ? createUtf8Decoder(this.#options)
      : load<typeof import('./encoding-legacy.ts')>('web/encoding-legacy').createDecoder(name, this.#options)
  }

  get encoding(): string {
    return this.#decoder.encoding
  }

  get fatal(): boolean {
    return this.#options.fatal
  }

  get ignoreBOM(): boolean {
    return this.#options.ignoreBOM
  }

  decode(input?: unknown, options?: unknown): string {
    // The options come first, because reading them may detach the input.
    const stream = !!toDictionary(options, 'The options').stream
    return this.#decoder.decode(input === undefined ? new Uint8Array() : toBytes(input, 'The input'), { stream })
  }
}

declareInterface(TextEncoder, ['encoding'])
declareInterface(TextDecoder, ['encoding', 'fatal', 'ignoreBOM'])
