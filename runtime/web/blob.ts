import { load } from '../core.ts'
import { isBinary, joinBytes } from './chunks.ts'
import { declareInterface, isObject, requireArguments, toBytes, toDictionary, toScalars, toText } from './interface.ts'
import type { ReadableStream } from './streams.ts'
import { decodeUtf8, encodeUtf8 } from './utf8.ts'

/** Parts that are each a string, a blob or binary already. */
class Converted {
  parts: unknown[]

  constructor(parts: unknown[]) {
    this.parts = parts
  }
}

/** Each part is converted as the iterator yields it, and a buffer is read only once all of them are. */
function toParts(given: unknown): Converted {
  const iterate = isObject(given) ? given[Symbol.iterator] : undefined
  if (typeof iterate !== 'function') throw new TypeError('The parts of a blob must be an array or another iterable.')
  const parts: unknown[] = []
  for (const part of { [Symbol.iterator]: () => iterate.call(given) })
    parts.push(isBlob(part) || isBinary(part) ? part : `${part}`)
  return new Converted(parts)
}

const toType = (type: string): string => (/[^\x20-\x7e]/.test(type) ? '' : type.toLowerCase())

/** Web IDL's `[Clamp] long long`, which rounds a half to the even side. */
function toOffset(given: unknown): number | undefined {
  if (given === undefined) return undefined
  const number = +(given as number)
  return Math.abs(number % 1) === 0.5 ? 2 * Math.round(number / 2) : Math.round(number)
}

export let isBlob: (value: unknown) => value is Blob
/** The blob's own bytes, which must not be changed. */
export let bytesOfBlob: (blob: Blob) => Uint8Array

export class Blob {
  #bytes: Uint8Array
  #type: string

  static {
    isBlob = (value): value is Blob => isObject(value) && #bytes in value
    bytesOfBlob = (blob) => blob.#bytes
  }

  constructor(given: unknown = [], init: unknown = undefined) {
    const { parts } = given instanceof Converted ? given : toParts(given)
    const options = toDictionary(init, 'The options of a blob')
    const endings = toText(options.endings, 'transparent')
    if (endings !== 'transparent' && endings !== 'native')
      throw new TypeError("The endings of a blob must be 'transparent' or 'native'.")
    this.#type = toType(toText(options.type, ''))
    const chunks = parts.map((part) => {
      if (typeof part === 'string') return encodeUtf8(endings === 'native' ? part.replace(/\r\n?/g, '\n') : part)
      return isBlob(part) ? part.#bytes : toBytes(part, 'Each part')
    })
    this.#bytes = chunks.length === 1 && !isBinary(parts[0]) ? (chunks[0] as Uint8Array) : joinBytes(chunks)
  }

  get size(): number {
    return this.#bytes.length
  }

  get type(): string {
    return this.#type
  }

  slice(start: unknown = undefined, end: unknown = undefined, type: unknown = ''): Blob {
    const bytes = this.#bytes.subarray(toOffset(start), toOffset(end))
    const blob = new Blob(new Converted([]), { type })
    blob.#bytes = bytes
    return blob
  }

  stream(): ReadableStream<Uint8Array> {
    return load<typeof import('./streams.ts')>('web/streams').streamOf(this.#bytes)
  }

  textStream(): ReadableStream<string> {
    const { TextDecoderStream } = load<typeof import('./text-streams.ts')>('web/text-streams')
    return this.stream().pipeThrough(new TextDecoderStream())
  }

  async text(): Promise<string> {
    return decodeUtf8(this.#bytes).replace(/^\ufeff/, '')
  }

  async arrayBuffer(): Promise<ArrayBuffer> {
    return this.#bytes.slice().buffer
  }

  async bytes(): Promise<Uint8Array> {
    return this.#bytes.slice()
  }
}

export class File extends Blob {
  #name: string
  #lastModified: number

  constructor(...args: [parts: unknown, name: unknown, options?: unknown]) {
    requireArguments('File', args.length, 2)
    const parts = toParts(args[0])
    const name = toScalars(args[1])
    super(parts, args[2])
    const { lastModified = Date.now() } = toDictionary(args[2], 'The options of a file')
    const time = Math.trunc(+(lastModified as number))
    this.#name = name
    this.#lastModified = Number.isFinite(time) ? time + 0 : 0
  }

  get name(): string {
    return this.#name
  }

  get lastModified(): number {
    return this.#lastModified
  }
}

declareInterface(Blob, ['size', 'type'])
declareInterface(File, ['size', 'type', 'name', 'lastModified'])
Object.defineProperty(File, 'length', { value: 2 })
