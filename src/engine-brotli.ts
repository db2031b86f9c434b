// Brotli for the guest's compression streams. The size bound keeps each call to a fraction of a second.
import { MAX_BROTLI_SIZE } from './shared-limits.ts'

/** Higher qualities take up to a hundred times as long. */
const QUALITY = 4

// Loaded on first use, which most workers never come to.
const zlib = (): typeof import('node:zlib') => process.getBuiltinModule('node:zlib')

/** A result is copied out of its buffer, which may be a slice of a pool that holds other data. */
export function compressBrotli(input: Uint8Array): Uint8Array {
  const { brotliCompressSync, constants } = zlib()
  return new Uint8Array(brotliCompressSync(input, { params: { [constants.BROTLI_PARAM_QUALITY]: QUALITY } }))
}

/** The output and how much input it took; or what is wrong; or `undefined` if the stream is not all there. */
export function decompressBrotli(input: Uint8Array): [output: Uint8Array, read: number] | string | undefined {
  try {
    const options = { info: true, maxOutputLength: MAX_BROTLI_SIZE }
    const { buffer, engine } = zlib().brotliDecompressSync(input, options) as unknown as {
      buffer: Buffer
      engine: { bytesWritten: number }
    }
    return [new Uint8Array(buffer), engine.bytesWritten]
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException
    if (code === 'Z_BUF_ERROR') return undefined
    return code === 'ERR_BUFFER_TOO_LARGE'
      ? `brotli is limited to ${MAX_BROTLI_SIZE} bytes here, unlike gzip`
      : 'it is not valid brotli'
  }
}
