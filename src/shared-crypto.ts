// What the two halves of `crypto.subtle` agree on.

/** The methods that the standard declares, with how many arguments each requires. Node's own has more. */
export const CRYPTO_OPERATIONS = {
  decrypt: 3,
  deriveBits: 2,
  deriveKey: 5,
  digest: 2,
  encrypt: 3,
  exportKey: 2,
  generateKey: 3,
  importKey: 5,
  sign: 3,
  unwrapKey: 7,
  verify: 4,
  wrapKey: 4,
}

export type CryptoOperation = keyof typeof CRYPTO_OPERATIONS

/** All that the guest learns of a key. */
export interface KeyDescription {
  /** The number that names it in later requests. */
  cryptoKey: number
  type: string
  extractable: boolean
  algorithm: object
  usages: string[]
}

/** The standard's limit on one call of `getRandomValues`. */
export const MAX_RANDOM_BYTES = 65_536
