// Makes `crypto.subtle` repeatable. Most operations give the same answer whenever they are performed, and are simply
// performed again. The rest draw on OpenSSL's randomness, so their outcome is traced.
import type { webcrypto } from 'node:crypto'
import { isKey, plainSubtle, type Subtle } from './engine-crypto.ts'
import type { Trace } from './engine-trace.ts'

type Key = webcrypto.CryptoKey
type Generated = Key | webcrypto.CryptoKeyPair

interface Material {
  jwk: webcrypto.JsonWebKey
  algorithm: { name: string }
  extractable: boolean
  usages: webcrypto.KeyUsage[]
}

/** The place of the key whose padding or nonce may be random, if it is not a secret one. */
const KEY_AT: Record<string, number> = { sign: 1, encrypt: 1, wrapKey: 2 }

/** In a project that has the DOM's types, the global is typed for other keys than Node's. */
const subtle = (): webcrypto.SubtleCrypto => crypto.subtle as webcrypto.SubtleCrypto

async function materialOf(key: Key, extractable: boolean): Promise<Material> {
  const { name, hash, namedCurve, length } = key.algorithm as unknown as Record<string, string>
  const algorithm = { name: name as string, hash, namedCurve, length }
  const jwk = await subtle().exportKey('jwk', key)
  return { jwk, algorithm, extractable: extractable || key.type === 'public', usages: key.usages }
}

async function rebuild(materials: Material[]): Promise<Generated> {
  const [first, second] = await Promise.all(
    materials.map(({ jwk, algorithm, extractable, usages }) =>
      subtle().importKey('jwk', jwk, algorithm, extractable, usages),
    ),
  )
  return second ? { publicKey: first as Key, privateKey: second } : (first as Key)
}

/** `question` names one request of one execution. It is worked out only if it is needed. */
export function repeatableSubtle(trace: Trace, question: () => string): Subtle {
  async function generateKey(args: unknown[]): Promise<Generated> {
    const recalled = trace.recall(question()) as Material[] | undefined
    if (recalled) return rebuild(recalled)
    const made = (await plainSubtle('generateKey', args.with(1, true))) as Generated
    try {
      const keys = isKey(made) ? [made] : [made.publicKey, made.privateKey]
      const materials = await Promise.all(keys.map((key) => materialOf(key, Boolean(args[1]))))
      // The program gets what a replay would give it.
      const rebuilt = await rebuild(materials)
      trace.remember(question(), materials)
      return rebuilt
    } catch {
      trace.abandon()
      return plainSubtle('generateKey', args) as Promise<Generated>
    }
  }

  return async (operation, args) => {
    if (operation === 'generateKey' && args.length >= 3) return generateKey(args)
    const key = args[KEY_AT[operation] ?? -1]
    if (!isKey(key) || key.type === 'secret') return plainSubtle(operation, args)
    const recalled = trace.recall(question()) as string | undefined
    if (recalled) return Uint8Array.from(Buffer.from(recalled, 'base64')).buffer
    const answer = (await plainSubtle(operation, args)) as ArrayBuffer
    trace.remember(question(), Buffer.from(answer).toString('base64'))
    return answer
  }
}
