// A store as one run uses it: whatever it throws, however long it hangs and whatever it answers, the run gets a fault.
import { describeError, type Fault, fault } from './shared-errors.ts'
import type { Store } from './types.ts'

/** In ms. Well within a lease, so that a writer knows of its failure before another can take the run. */
const PATIENCE = 10_000
/** What a store still gets once the run's `wallTimeout` is near or past. */
const LAST_CHANCE = 1000
/** A large entry gets one more ms for this many bytes. */
const BYTES_PER_MS = 4096

export interface RunStore {
  read: () => Promise<Uint8Array[]>
  append: (at: number, entry: Uint8Array, expiresAt: number) => Promise<boolean>
  delete: () => Promise<void>
}

export const storeFailed = (what: string): Fault =>
  fault('STORE_FAILED', `The store ${what}. No tool was started without its note.`)

export function openRunStore(store: Store, runId: string, wallTimeout: number): RunStore {
  const wallEnd = performance.now() + wallTimeout

  function attempt<Answer>(
    name: string,
    size: number,
    isSound: (answer: unknown) => boolean,
    act: () => Promise<Answer>,
  ): Promise<Answer> {
    const bound = Math.round(
      Math.min(PATIENCE + size / BYTES_PER_MS, Math.max(wallEnd - performance.now(), LAST_CHANCE)),
    )
    return new Promise((resolve, reject) => {
      const timer = setTimeout(() => reject(storeFailed(`did not answer ${name} within ${bound} ms`)), bound)
      const onAnswer = (answer: Answer): void =>
        isSound(answer) ? resolve(answer) : reject(storeFailed(`answered ${name} with a value of the wrong type`))
      const onError = (error: unknown): void => {
        const { message, code } = describeError(error)
        reject(storeFailed(`failed in ${name} (${message || code})`))
      }
      void (async () => act())()
        .then(onAnswer, onError)
        .finally(() => clearTimeout(timer))
    })
  }

  const isEntries = (answer: unknown): boolean => Array.isArray(answer) && answer.every(ArrayBuffer.isView)
  const isBoolean = (answer: unknown): boolean => typeof answer === 'boolean'
  return {
    read: () => attempt('read', 0, isEntries, () => store.read(runId)),
    append: (at, entry, expiresAt) =>
      attempt('append', entry.length, isBoolean, () => store.append(runId, at, entry, expiresAt)),
    delete: () =>
      attempt(
        'delete',
        0,
        () => true,
        () => store.delete(runId),
      ),
  }
}
