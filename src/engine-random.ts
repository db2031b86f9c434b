// Randomness that a program cannot predict and a replay can repeat: a cipher's stream, under a key that is traced.
import type { Cipheriv } from 'node:crypto'
import type { Trace } from './engine-trace.ts'
import { MAX_RANDOM_BYTES } from './shared-crypto.ts'

const QUESTION = 'random'

export const freshSeed = (): number[] => [...crypto.getRandomValues(new Int32Array(4))]

export function createRandomBytes(trace: Trace): (count: number) => Uint8Array {
  let stream: Cipheriv | undefined
  return (count) => {
    if (!stream) {
      const { createCipheriv, randomBytes } = process.getBuiltinModule('node:crypto')
      const key = (trace.recall(QUESTION) as string) ?? trace.remember(QUESTION, randomBytes(32).toString('base64'))
      stream = createCipheriv('aes-256-ctr', Buffer.from(key, 'base64'), Buffer.alloc(16))
    }
    // Copied, since the cipher's buffer may be a slice of a pool that holds other data.
    return new Uint8Array(stream.update(Buffer.alloc(Math.min(count, MAX_RANDOM_BYTES))))
  }
}
