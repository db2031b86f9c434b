// The engine's half of `crypto.subtle`. No memory limit covers this work and nothing can interrupt it, so it has limits
// of its own, checked before anything is allocated.
import type { webcrypto } from 'node:crypto'
import { now } from './engine-clock.ts'
import type { Inbox } from './engine-inbox.ts'
import type { Trace } from './engine-trace.ts'
import { CRYPTO_OPERATIONS, type CryptoOperation, type KeyDescription } from './shared-bridge.ts'
import { decode } from './shared-codec-decode.ts'
import { encode } from './shared-codec-encode.ts'
import type { Packet } from './shared-codec-format.ts'
import { describeError, tooLarge } from './shared-errors.ts'

/** Keys that one execution may create. */
const KEY_LIMIT = 1024
/** Bytes in all of them together: an HMAC or HKDF key can be of any size. */
const KEY_BYTES_LIMIT = 16 * 1024 * 1024
/** Bits in an RSA modulus. OpenSSL generates a larger one, for hours, and then refuses to use it. */
const MODULUS_LIMIT = 16_384
/** Bytes in a key that needs parsing, which Node does on this thread, some of it in quadratic time. */
const STRUCTURED_KEY_LIMIT = 32 * 1024
const MAKES_KEYS = ['generateKey', 'deriveKey', 'importKey', 'unwrapKey']

type Key = webcrypto.CryptoKey
type Generated = Key | webcrypto.CryptoKeyPair
type Fields = Record<string, unknown>
type Call = Packet & { call: number }
type Subtle = (operation: CryptoOperation, args: unknown[]) => Promise<unknown>

const plainSubtle: Subtle = (operation, args) => Reflect.apply(crypto.subtle[operation], crypto.subtle, args)

const isRecord = (value: unknown): value is Fields =>
  typeof value === 'object' && value !== null && !Array.isArray(value) && !isBinary(value)
const isBinary = (value: unknown): value is ArrayBuffer | ArrayBufferView =>
  value instanceof ArrayBuffer || ArrayBuffer.isView(value)
const isKey = (value: unknown): value is Key => Object.prototype.toString.call(value) === '[object CryptoKey]'

/** Refuses a count that some versions of Node would wrap around into a huge one. */
function toBits(value: unknown): number {
  const bits = Math.trunc(Number(value)) || 0
  if (bits < 0 || bits >= 2 ** 32) throw new TypeError(`A length must be from 0 to ${2 ** 32 - 1} bits.`)
  return bits
}

/** The size of the largest output or key that the arguments ask for. */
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

/** Performs one execution's operations and holds its keys, which the guest knows only by number. */
export function createCryptoBridge(): (request: unknown, payloadLimit: number, subtle?: Subtle) => Promise<unknown> {
  const keys: Key[] = []
  let keyBytes = 0

  function withKeys(value: unknown): unknown {
    if (!isRecord(value)) return value
    if (!Object.hasOwn(value, 'cryptoKey'))
      return Object.fromEntries(Object.entries(value).map(([name, member]) => [name, withKeys(member)]))
    const key = typeof value.cryptoKey === 'number' ? keys[value.cryptoKey] : undefined
    if (!key) throw new TypeError('The provided value is not of type CryptoKey')
    return key
  }

  function checkQuota(count: number, bytes: number): void {
    const refuse = (bound: string): DOMException =>
      new DOMException(`An execution may create at most ${bound}. Reuse the keys it has.`, 'QuotaExceededError')
    if (keys.length + count > KEY_LIMIT) throw refuse(`${KEY_LIMIT} keys`)
    if (keyBytes + bytes > KEY_BYTES_LIMIT) throw refuse(`${KEY_BYTES_LIMIT} bytes of keys`)
  }

  function register(key: Key): KeyDescription {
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
    checkQuota(1, bytes)
    const made = (await perform()) as Generated
    checkQuota(isKey(made) ? 1 : 2, bytes)
    keyBytes += bytes
    return isKey(made) ? register(made) : { publicKey: register(made.publicKey), privateKey: register(made.privateKey) }
  }
}

/** A generated key as the trace stores it. */
type StoredKey = Awaited<ReturnType<typeof exportKey>>

/** Which argument is the key, for the operations that use random padding or a random nonce with an asymmetric key. */
const KEY_ARGUMENT: Record<string, number> = { sign: 1, encrypt: 1, wrapKey: 2 }

async function exportKey(key: Key, extractable: boolean) {
  const { name, hash, namedCurve, length } = key.algorithm as unknown as Record<string, string>
  const algorithm = { name, hash, namedCurve, length }
  const jwk = await plainSubtle('exportKey', ['jwk', key])
  return { jwk, algorithm, extractable: extractable || key.type === 'public', usages: key.usages }
}

const importKey = ({ jwk, algorithm, extractable, usages }: StoredKey) =>
  plainSubtle('importKey', ['jwk', jwk, algorithm, extractable, usages]) as Promise<Key>

async function importKeys(stored: StoredKey[]): Promise<Generated> {
  const [first, second] = (await Promise.all(stored.map(importKey))) as [Key, Key?]
  return second ? { publicKey: first, privateKey: second } : first
}

/**
 * Most operations are deterministic, so a replay performs them again. The rest use OpenSSL's randomness, so their
 * results are stored in the trace, under `traceKey()`.
 */
function replayableSubtle(trace: Trace, traceKey: () => string): Subtle {
  async function generateKey(args: unknown[]): Promise<Generated> {
    const recalled = trace.recall(traceKey()) as StoredKey[] | undefined
    if (recalled) return importKeys(recalled)
    const made = (await plainSubtle('generateKey', args.with(1, true))) as Generated
    try {
      const keys = isKey(made) ? [made] : [made.publicKey, made.privateKey]
      const stored = await Promise.all(keys.map((key) => exportKey(key, Boolean(args[1]))))
      // The program gets the re-imported key, so that it sees exactly what a replay will.
      const imported = await importKeys(stored)
      trace.remember(traceKey(), stored)
      return imported
    } catch {
      trace.abandon()
      return plainSubtle('generateKey', args) as Promise<Generated>
    }
  }

  return async (operation, args) => {
    if (operation === 'generateKey' && args.length >= 3) return generateKey(args)
    const key = args[KEY_ARGUMENT[operation] ?? -1]
    if (!isKey(key) || key.type === 'secret') return plainSubtle(operation, args)
    const recalled = trace.recall(traceKey()) as string | undefined
    if (recalled) return Uint8Array.from(Buffer.from(recalled, 'base64')).buffer
    const answer = (await plainSubtle(operation, args)) as ArrayBuffer
    trace.remember(traceKey(), Buffer.from(answer).toString('base64'))
    return answer
  }
}

function digest({ text, bytes = new ArrayBuffer(0) }: Packet): string {
  const { createHash } = process.getBuiltinModule('node:crypto')
  return createHash('sha256').update(text).update(new Uint8Array(bytes)).digest('base64')
}

/** Answers one execution's calls, which the guest sends one at a time. */
export function createCryptoCalls(inbox: Inbox, trace: Trace) {
  let bridge: ReturnType<typeof createCryptoBridge> | undefined
  let work: Promise<void> | undefined
  let stopped = false
  let workedMs = 0

  async function answer({ call, ...packet }: Call, limit: number): Promise<void> {
    // Yields first, so that a loop of calls that fail at once cannot block the worker's event loop.
    await new Promise((resolve) => setImmediate(resolve))
    if (stopped) return
    bridge ??= createCryptoBridge()
    const began = now()
    // The digest keeps a replay that sends other arguments from getting the stored result.
    const traceKey = (): string => `crypto ${call} ${digest(packet)}`
    try {
      const result = await bridge(decode(packet), limit, replayableSubtle(trace, traceKey))
      const { text, bytes } = encode(result, { what: 'The result', limit })
      inbox.tell('reply', { call, form: 'value', text, bytes })
    } catch (error) {
      inbox.tell('reply', { call, form: 'thrown', text: JSON.stringify(describeError(error)), bytes: undefined })
    }
    workedMs += now() - began
  }

  return {
    serve(request: Call, limit: number): void {
      work = inbox.expect(answer(request, limit))
    },
    /** How long its operations have taken so far, in ms. */
    worked: (): number => workedMs,
    /** Resolves when the operation under way has ended, since nothing can interrupt it. */
    stop(): Promise<void> | undefined {
      stopped = true
      return work
    },
  }
}
