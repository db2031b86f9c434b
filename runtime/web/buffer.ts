// Node's Buffer: the `buffer` package, which lacks base64url, and converts text at many times its size in memory.
import { Buffer } from 'buffer'
import { codecFor } from './buffer-text.ts'
import { decodeUtf8, encodeUtf8, writeUtf8 } from './utf8.ts'

type Method = (this: Uint8Array, ...args: unknown[]) => unknown

/** Characters. The package's own `write` takes eight bytes or more for each. */
const LONG_TEXT = 8192

const isBase64Url = (encoding: unknown): boolean => typeof encoding === 'string' && /^base64url$/i.test(encoding)
const isUtf8 = (encoding: unknown): boolean =>
  encoding === undefined || (typeof encoding === 'string' && /^utf-?8$/i.test(encoding))

function extend(owner: object, name: string, wrap: (plain: Method) => Method): void {
  const methods = owner as Record<string, Method>
  methods[name] = Object.defineProperty(wrap(methods[name] as Method), 'name', { value: name })
}

/** The package's base64 decoder reads both alphabets, so only the name needs changing. It never comes first. */
const acceptBase64Url = (plain: Method): Method =>
  function (...args) {
    return plain.apply(
      this,
      args.map((value, index) => (index > 0 && isBase64Url(value) ? 'base64' : value)),
    )
  }

for (const name of ['from', 'alloc', 'byteLength']) extend(Buffer, name, acceptBase64Url)
for (const name of ['write', 'fill', 'indexOf', 'lastIndexOf']) extend(Buffer.prototype, name, acceptBase64Url)

extend(
  Buffer,
  'isEncoding',
  (plain) =>
    function (encoding) {
      return isBase64Url(encoding) || plain.call(this, encoding)
    },
)

extend(
  Buffer,
  'from',
  (plain) =>
    function (...args) {
      const [value, encoding] = args
      return plain.apply(this, typeof value === 'string' && isUtf8(encoding) ? [encodeUtf8(value).buffer] : args)
    },
)

extend(
  Buffer,
  'byteLength',
  (plain) =>
    function (...args) {
      const [value, encoding] = args
      return typeof value === 'string' && isUtf8(encoding) ? encodeUtf8(value).length : plain.apply(this, args)
    },
)

extend(
  Buffer.prototype,
  'write',
  (plain) =>
    function (text, ...rest) {
      const encoding = rest.find((each) => typeof each === 'string')
      const write = isUtf8(encoding)
        ? (all: string, bytes: Uint8Array) => writeUtf8(all, bytes).written
        : codecFor(encoding)?.write
      if (!write || typeof text !== 'string' || text.length < LONG_TEXT) return plain.call(this, text, ...rest)
      // For its checks of the arguments.
      plain.call(this, text.slice(0, 1), ...rest)
      const [offset = 0, length = Infinity] = rest.map((each) => (typeof each === 'number' ? each : undefined))
      return write(text, this.subarray(offset, offset + length))
    },
)

extend(
  Buffer.prototype,
  'toString',
  (plain) =>
    function (encoding, ...range) {
      const read = isUtf8(encoding) ? decodeUtf8 : codecFor(encoding)?.read
      if (read) {
        const [start, end] = range.map((bound) => (bound === undefined ? bound : Math.max(0, Number(bound))))
        return read(this.subarray(start, end))
      }
      if (!isBase64Url(encoding)) return plain.call(this, encoding, ...range)
      const text = plain.call(this, 'base64', ...range) as string
      return text.replaceAll('+', '-').replaceAll('/', '_').replaceAll('=', '')
    },
)

export { Buffer }
