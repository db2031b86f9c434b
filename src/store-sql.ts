// What the two SQL stores have in common: their arguments, their keys and their sweeps. Only they import it.
import { createHash } from 'node:crypto'
import type { Store } from './types.ts'

/** The least time between sweeps that leave nothing behind, in ms. */
const SWEEP_INTERVAL = 60_000

/** A store's three functions, by key. Their arguments have been checked. */
interface Tables {
  read: (key: Uint8Array) => Promise<Uint8Array[]>
  append: (key: Uint8Array, at: number, entry: Uint8Array, expiresAt: number) => Promise<boolean>
  delete: (key: Uint8Array) => Promise<unknown>
}

/** Part of the stored format. UTF-8 would make all lone surrogates alike, and never has the byte 0xff. */
function hashId(id: string): Uint8Array {
  if (typeof id !== 'string') throw new TypeError("A store's id must be a string.")
  const hash = createHash('sha256')
  return (id.isWellFormed() ? hash.update(id) : hash.update(Uint8Array.of(0xff)).update(id, 'utf16le')).digest()
}

export const storeOver = (tables: Tables): Store => ({
  read: async (id) => tables.read(hashId(id)),
  async append(id, at, entry, expiresAt) {
    const key = hashId(id)
    if (!Number.isSafeInteger(at) || at < 0) throw new TypeError('The position `at` must be a whole number from 0.')
    if (!ArrayBuffer.isView(entry)) throw new TypeError('An entry must be a Uint8Array.')
    if (typeof expiresAt !== 'number' || Number.isNaN(expiresAt))
      throw new TypeError('`expiresAt` must be in epoch ms.')
    return tables.append(key, at, entry, Math.min(Math.max(Math.ceil(expiresAt), 0), Number.MAX_SAFE_INTEGER))
  },
  delete: async (id) => void (await tables.delete(hashId(id))),
})

/** Gives a function that sweeps if that is due. It is due again at once if `sweep` says so, or its failure `isBrief`. */
export function createSweeper(sweep: () => Promise<boolean | undefined>, isBrief = (_error: unknown) => false) {
  let dueAt = 0
  return async (): Promise<void> => {
    if (performance.now() < dueAt) return
    dueAt = performance.now() + SWEEP_INTERVAL
    // What has expired is already out of sight, so a failed sweep fails no call.
    if (await sweep().catch(isBrief)) dueAt = 0
  }
}
