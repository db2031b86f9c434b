// The three DEFLATE formats. fflate does the coding; the framing is ours, since fflate checks no trailer.
import { Deflate, Inflate } from 'fflate'
import { adler32, crc32 } from './checksums.ts'
import { joinBytes } from './chunks.ts'

/** Each method throws for input that is not valid. */
export interface Coder {
  write: (bytes: Uint8Array) => void
  end: () => void
}

export type Emit = (bytes: Uint8Array) => void

interface Framing {
  header: number[]
  /** The length of the header that `bytes` starts with, or more than they hold if it is not all there. */
  measureHeader: (bytes: Uint8Array) => number
  firstSum: number
  sum: (sum: number, bytes: Uint8Array) => number
  trailer: (sum: number, size: number) => number[]
}

/** What fflate knows of where a stream ends: the last block has begun, a block is open, bits used, bytes unread. */
interface InflateState {
  s: { f?: number; l?: unknown; p: number }
  p: Uint8Array
}

/** Input is inflated this many bytes at a time, since each byte may become a thousand. */
const SLICE = 16_384

const littleEndian = (word: number): number[] => [word & 255, (word >>> 8) & 255, (word >>> 16) & 255, word >>> 24]

function measureGzipHeader(bytes: Uint8Array): number {
  if (bytes.length < 10) return Infinity
  const flags = bytes[3] as number
  if (bytes[0] !== 0x1f || bytes[1] !== 0x8b || bytes[2] !== 8 || flags > 31) throw new Error('not a gzip header')
  let length = flags & 4 ? 12 + (bytes[10] ?? 0) + 256 * (bytes[11] ?? 0) : 10
  // A file name and a comment each end with a zero.
  for (const field of [8, 16]) if (flags & field) length = bytes.indexOf(0, length) + 1 || Infinity
  if (!(flags & 2)) return length
  const [low, high] = littleEndian(crc32(0, bytes.subarray(0, length)))
  if (length + 2 <= bytes.length && (bytes[length] !== low || bytes[length + 1] !== high))
    throw new Error('the header does not match its checksum')
  return length + 2
}

function measureZlibHeader([method = 0, flags]: Uint8Array): number {
  if (flags !== undefined && ((method & 0x8f) !== 8 || flags & 32 || (method * 256 + flags) % 31))
    throw new Error('not a zlib header')
  return 2
}

const FRAMINGS = {
  gzip: {
    header: [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 3],
    measureHeader: measureGzipHeader,
    firstSum: 0,
    sum: crc32,
    trailer: (sum, size) => [...littleEndian(sum), ...littleEndian(size)],
  },
  deflate: {
    header: [0x78, 0x9c],
    measureHeader: measureZlibHeader,
    firstSum: 1,
    sum: adler32,
    trailer: (sum) => littleEndian(sum).reverse(),
  },
  'deflate-raw': { header: [], measureHeader: () => 0, firstSum: 0, sum: () => 0, trailer: () => [] },
} satisfies Record<string, Framing>

export type DeflateFormat = keyof typeof FRAMINGS

export function createDeflater(format: DeflateFormat, emit: Emit): Coder {
  const framing: Framing = FRAMINGS[format]
  let { header, firstSum: sum } = framing
  let size = 0
  const deflate = new Deflate((bytes, last) => {
    emit(joinBytes([Uint8Array.from(header), bytes, Uint8Array.from(last ? framing.trailer(sum, size) : [])]))
    header = []
  })
  return {
    write(bytes) {
      sum = framing.sum(sum, bytes)
      size += bytes.length
      deflate.push(bytes)
    },
    end: () => deflate.push(new Uint8Array(0), true),
  }
}

export function createInflater(format: DeflateFormat, emit: Emit): Coder {
  const framing: Framing = FRAMINGS[format]
  let stage: 'header' | 'blocks' | 'trailer' | 'done' = 'header'
  let held: Uint8Array = new Uint8Array(0)
  let sum = framing.firstSum
  let size = 0
  const inflate = new Inflate((bytes) => {
    sum = framing.sum(sum, bytes)
    size += bytes.length
    emit(bytes)
  })
  const state = inflate as unknown as InflateState

  function take(length: number): Uint8Array {
    const taken = held.subarray(0, length)
    held = held.subarray(length)
    return taken
  }

  function write(bytes: Uint8Array): void {
    held = joinBytes([held, bytes])
    if (stage === 'header') {
      const length = framing.measureHeader(held)
      if (length > held.length) return
      take(length)
      stage = 'blocks'
    }
    while (stage === 'blocks' && held.length > 0) {
      inflate.push(take(SLICE))
      if (!state.s.f || state.s.l) continue
      held = joinBytes([state.p.subarray(state.s.p ? 1 : 0), held])
      stage = 'trailer'
    }
    const trailer = framing.trailer(sum, size)
    if (stage === 'trailer' && held.length >= trailer.length) {
      if (take(trailer.length).some((byte, at) => byte !== trailer[at])) throw new Error('the checksum is wrong')
      stage = 'done'
    }
    if (stage === 'done' && held.length > 0) throw new Error('more data follows its end')
  }

  return {
    write,
    end() {
      if (stage !== 'done') throw new Error('it ends too soon')
    },
  }
}
