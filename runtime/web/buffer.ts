// Node's Buffer: the `buffer` package, which lacks base64url and builds UTF-8 in an array of numbers.
import { Buffer } from 'buffer'
import { decodeUtf8, encodeUtf8 } from './utf8.ts'

type Method = (this: Uint8Array, ...args: unknown[]) => unknown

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
  Buffer.prototype,
  'toString',
  (plain) =>
    function (encoding, ...range) {
      if (isUtf8(encoding)) {
        const [start, end] = range.map((bound) => (bound === undefined ? bound : Math.max(0, Number(bound))))
        return decodeUtf8(this.subarray(start, end))
      }
      if (!isBase64Url(encoding)) return plain.call(this, encoding, ...range)
      const text = plain.call(this, 'base64', ...range) as string
      return text.replaceAll('+', '-').replaceAll('/', '_').replaceAll('=', '')
    },
)

export { Buffer }
