// The engine's half of `crypto.subtle`. No memory limit meters this work and nothing interrupts it, so it has bounds of
// its own, checked before anything is allocated.
import type { webcrypto } from 'node:crypto'
import { CRYPTO_OPERATIONS, type CryptoOperation, type KeyDescription } from './shared-crypto.ts'
import { tooLarge } from './shared-errors.ts'

/** Keys that one execution may create. */
const KEY_LIMIT = 1024
/** Bytes in all of them together: an HMAC or HKDF key can be of any size. */
const KEY_BYTES_LIMIT = 16 * 1024 * 1024
/** Bits in an RSA modulus. OpenSSL generates a larger one, for hours, and then refuses to use it. */
const MODULUS_LIMIT = 16_384
/** Bytes in a key that needs parsing, which Node does on this thread, some of it in quadratic time. */
const STRUCTURED_KEY_LIMIT = 32 * 1024
const MAKES_KEYS = ['generateKey', 'deriveKey', 'importKey', 'unwrapKey']

export type Subtle = (operation: CryptoOperation, args: unknown[]) => Promise<unknown>
export const plainSubtle: Subtle = (operation, args) => Reflect.apply(crypto.subtle[operation], crypto.subtle, args)

type Fields = Record<string, unknown>

const isRecord = (value: unknown): value is Fields =>
  typeof value === 'object' && value !== null && !Array.isArray(value) && !isBinary(value)
const isBinary = (value: unknown): value is ArrayBuffer | ArrayBufferView =>
  value instanceof ArrayBuffer || ArrayBuffer.isView(value)
export const isKey = (value: unknown): value is webcrypto.CryptoKey =>
  Object.prototype.toString.call(value) === '[object CryptoKey]'

/** Refuses a count that some versions of Node would wrap around into a huge one. */
function toBits(value: unknown): number {
  const bits = Math.trunc(Number(value)) || 0
  if (bits < 0 || bits >= 2 ** 32) throw new TypeError(`A length must be from 0 to ${2 ** 32 - 1} bits.`)
  return bits
}

/** The most bytes that an algorithm or a length asks to have made. */
function bytesAskedFor(operation: CryptoOperation, args: unknown[]): number {
  const algorithms = args.filter(isRecord).flatMap((algorithm) => [algorithm, algorithm.hash].filter(isRecord))
  for (const { memory, modulusLength } of algorithms) {
    // Argon2 takes as much memory and as many threads as it is told to.
    if (memory !== undefined) throw new DOMException('Argon2 is not available. Use PBKDF2.', 'NotSupportedError')
    if (toBits(modulusLength) > MODULUS_LIMIT)
      throw new DOMException(`An RSA modulus may have at most ${MODULUS_LIMIT} bits.`, 'OperationError')
  }
  const lengths = algorithms.flatMap(({ length, outputLength }) => [length, outputLength])
  return Math.max(operation === 'deriveBits' ? toBits(args[2]) : 0, ...lengths.map(toBits)) / 8
}

/** The size of key data, whether bytes or a JSON Web Key. */
function sizeOf(data: unknown): number {
  if (isBinary(data)) return data.byteLength
  if (typeof data !== 'object' || data === null) return String(data).length
  return Object.values(data).reduce((sum: number, member) => sum + sizeOf(member), 0)
}

function bytesImported([format, data]: unknown[]): number {
  const size = sizeOf(data)
  if (size <= STRUCTURED_KEY_LIMIT || format === 'raw' || format === 'raw-secret') return size
  throw new DOMException(`A key that is not raw may have at most ${STRUCTURED_KEY_LIMIT} bytes.`, 'DataError')
}

/** One bridge serves one execution, one operation at a time. What it throws reaches the guest by name and message. */
export function createCryptoBridge(): (request: unknown, payloadLimit: number, subtle?: Subtle) => Promise<unknown> {
  const keys: webcrypto.CryptoKey[] = []
  let keyBytes = 0

  function withKeys(value: unknown): unknown {
    if (!isRecord(value)) return value
    if (!Object.hasOwn(value, 'cryptoKey'))
      return Object.fromEntries(Object.entries(value).map(([name, member]) => [name, withKeys(member)]))
    const key = typeof value.cryptoKey === 'number' ? keys[value.cryptoKey] : undefined
    if (!key) throw new TypeError('The provided value is not of type CryptoKey')
    return key
  }

  function requireRoom(count: number, bytes: number): void {
    const refuse = (bound: string): DOMException =>
      new DOMException(`An execution may create at most ${bound}. Reuse the keys it has.`, 'QuotaExceededError')
    if (keys.length + count > KEY_LIMIT) throw refuse(`${KEY_LIMIT} keys`)
    if (keyBytes + bytes > KEY_BYTES_LIMIT) throw refuse(`${KEY_BYTES_LIMIT} bytes of keys`)
  }

  function keep(key: webcrypto.CryptoKey): KeyDescription {
    const { type, extractable, algorithm, usages } = key
    return { cryptoKey: keys.push(key) - 1, type, extractable, algorithm, usages }
  }

  return async (request, payloadLimit, subtle = plainSubtle) => {
    const { operation, args } = request as { operation: CryptoOperation; args: unknown[] }
    if (typeof operation !== 'string' || !Object.hasOwn(CRYPTO_OPERATIONS, operation))
      throw new TypeError(`crypto.subtle has no operation named ${String(operation).slice(0, 100)}.`)
    // No operation takes more, and the checks below spread them.
    const given = args.slice(0, CRYPTO_OPERATIONS.unwrapKey)
    const perform = (): Promise<unknown> => subtle(operation, given.map(withKeys))
    const asked = bytesAskedFor(operation, given)
    if (!MAKES_KEYS.includes(operation)) {
      if (asked > payloadLimit) throw tooLarge(`The result of crypto.subtle.${operation}`, payloadLimit)
      return perform()
    }
    const bytes = operation === 'importKey' || operation === 'unwrapKey' ? bytesImported(given) : asked
    requireRoom(1, bytes)
    const made = (await perform()) as webcrypto.CryptoKey | webcrypto.CryptoKeyPair
    requireRoom(isKey(made) ? 1 : 2, bytes)
    keyBytes += bytes
    return isKey(made) ? keep(made) : { publicKey: keep(made.publicKey), privateKey: keep(made.privateKey) }
  }
}
