// Brotli is done whole on the engine's side, since a decoder here would need a 120 KB dictionary.
import { MAX_BROTLI_SIZE } from '../../src/shared-limits.ts'
import { ask } from '../core.ts'
import { joinBytes } from './chunks.ts'
import type { Coder, Emit } from './deflate.ts'

/** Up to this many bytes, each chunk is tried as the last. A longer stream is decoded when it is closed. */
const EAGER_SIZE = 4096

function gather(): { add: (bytes: Uint8Array) => number; all: () => Uint8Array } {
  const chunks: Uint8Array[] = []
  let size = 0
  return {
    add(bytes) {
      size += bytes.length
      if (size > MAX_BROTLI_SIZE) throw new Error(`brotli is limited to ${MAX_BROTLI_SIZE} bytes here, unlike gzip`)
      chunks.push(bytes.slice())
      return size
    },
    all: () => joinBytes(chunks),
  }
}

export function createBrotliEncoder(emit: Emit): Coder {
  const input = gather()
  return { write: input.add, end: () => emit(ask('brotli-compress', { input: input.all() })) }
}

export function createBrotliDecoder(emit: Emit): Coder {
  const input = gather()
  let done = false

  function attempt(): void {
    const bytes = input.all()
    const decoded = ask('brotli-decompress', { input: bytes })
    if (typeof decoded === 'string') throw new Error(decoded)
    if (!decoded) return
    done = true
    emit(decoded[0])
    if (decoded[1] < bytes.length) throw new Error('more data follows its end')
  }

  return {
    write(bytes) {
      if (bytes.length === 0) return
      if (done) throw new Error('more data follows its end')
      if (input.add(bytes) <= EAGER_SIZE) attempt()
    },
    end() {
      if (!done) attempt()
      if (!done) throw new Error('it ends too soon')
    },
  }
}
