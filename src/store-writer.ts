// How runs and sessions use their store: with time bounds, retries and a lease. Every append names the place it expects
// to take, so of two writers only one goes on; the lease in each entry only tells others not to try.
import { setTimeout as sleep } from 'node:timers/promises'
import { asFault, describeError, type ErrorInfo, type Fault, fault } from './shared-errors.ts'
import { MAX_DELAY } from './shared-limits.ts'
import { encodeEntry, type StoredEntry } from './store-format.ts'
import type { Store } from './types.ts'

/** In ms. */
export const LEASE = 20_000
const RENEW_EVERY_MS = 5000
/** Retries back off from the first of these to the second. */
const FIRST_RETRY_MS = 25
const RETRY_EVERY_MS = 400
/** How long an answer that is already settled waits for a store. Even past its deadline, an operation gets this long. */
const BRIEFLY_MS = 1000
/** Well within a lease, so that a writer knows of its failure before another can take the run. */
const WRITE_TIMEOUT_MS = 10_000
/** A large entry gets more time, as if over a link of this speed. */
const BYTES_PER_MS = 4096
/** For a read that has no deadline. */
const READ_TIMEOUT_MS = 600_000
/** The latest time that a `Date` can hold. */
export const END_OF_TIME = 8.64e15

/** What is new since the last time it was asked for. */
export type Batch = Pick<StoredEntry, 'records' | 'mark' | 'dropped'>

export type BoundStore = ReturnType<typeof boundStore>

const storeFailed = (what: string): Fault => fault('STORE_FAILED', `The store ${what}.`)
const failedIn = (name: string, { message, code }: ErrorInfo) => storeFailed(`failed in ${name} (${message || code})`)
const wrongType = (name: string): Fault => storeFailed(`answered ${name} with a value of the wrong type`)

/**
 * The same store, whose every throw, hang or wrong answer is a fault. `wallEnd` is on `performance`'s clock. While a
 * read is under way, `reads` holds a function that fails it.
 */
export function boundStore(store: Store, wallEnd: number, reads: Set<(error: unknown) => void>) {
  function attempt<Answer>(name: string, timeout: number, act: () => Promise<Answer>): Promise<Answer> {
    const bound = Math.round(Math.min(timeout, Math.max(wallEnd - performance.now(), BRIEFLY_MS)))
    const when = bound < Math.floor(timeout) ? 'before the wallTimeout' : `within ${bound} ms`
    let timer: NodeJS.Timeout
    let fail: (error: unknown) => void
    return new Promise<Answer>((resolve, reject) => {
      timer = setTimeout(reject, bound, storeFailed(`did not answer ${name} ${when}`))
      fail = (error) => reject(failedIn(name, describeError(error)))
      if (name === 'read') reads.add(fail)
      void (async () => act())().then(resolve, fail)
    }).finally(() => {
      clearTimeout(timer)
      reads.delete(fail)
    })
  }

  /** Its size is not known beforehand, and many quick writes add up, so a read may take until the deadline. */
  async function read(id: string): Promise<Uint8Array[]> {
    const entries = await attempt('read', wallEnd === Infinity ? READ_TIMEOUT_MS : MAX_DELAY, () => store.read(id))
    if (!Array.isArray(entries) || !entries.every(ArrayBuffer.isView)) throw wrongType('read')
    return entries
  }

  /** Retries until the deadline, for at most the length of a lease. */
  async function append(id: string, at: number, entry: StoredEntry, keepFor: number, isGivenUp?: () => boolean) {
    const bytes = encodeEntry(id, at, entry)
    const expiresAt = Math.min(Math.max(Math.ceil(entry.time + keepFor), entry.lease), END_OF_TIME)
    const timeout = WRITE_TIMEOUT_MS + bytes.length / BYTES_PER_MS
    let giveUpAt: number | undefined
    let answer: unknown
    for (let pause = FIRST_RETRY_MS; ; pause = Math.min(2 * pause, RETRY_EVERY_MS)) {
      try {
        answer = await attempt('append', timeout, () => store.append(id, at, bytes, expiresAt))
        if (answer !== false || giveUpAt === undefined) break
        // The place may have been taken by an earlier try, of which only the answer was lost. A lease counts only
        // if no other entry has followed it.
        const [found, next] = (await read(id)).slice(at)
        return found !== undefined && Buffer.compare(found, bytes) === 0 && !(next && entry.lease > 0)
      } catch (error) {
        giveUpAt ??= Math.min(wallEnd, performance.now() + LEASE)
        if (performance.now() + 2 * pause > giveUpAt || isGivenUp?.()) throw error
        await sleep(pause)
      }
    }
    if (typeof answer !== 'boolean') throw wrongType('append')
    return answer
  }

  return { read, append, delete: (id: string) => attempt('delete', WRITE_TIMEOUT_MS, () => store.delete(id)) }
}

export const conflict = (): Fault =>
  fault('CONFLICT', 'The run is under way or being resumed elsewhere. Resume it again later to learn its outcome.')

export async function briefly(work: Promise<unknown>): Promise<void> {
  const timer = new AbortController()
  await Promise.race([work, sleep(BRIEFLY_MS, undefined, timer)]).catch(() => {})
  timer.abort()
}

/** `first` is how many entries the id has. */
export function createWriter(store: BoundStore, id: string, keepFor: number, first: number, nextBatch: () => Batch) {
  const writer = crypto.randomUUID()
  let at = first
  let closed = false
  let retries = true
  let tail: Promise<void> = Promise.resolve()
  let queued: Promise<void> | undefined
  /** An append that failed may have landed all the same. If it has not, the next one takes its records. */
  let doubtful: StoredEntry | undefined
  let renewal: NodeJS.Timeout | undefined

  async function append(batch: Batch, leased: boolean): Promise<void> {
    const time = Date.now()
    const records = [...(doubtful?.records ?? []), ...batch.records]
    doubtful = { ...batch, records, time, lease: leased ? time + LEASE : 0, writer }
    try {
      if (!(await store.append(id, at, doubtful, keepFor, () => !retries))) throw conflict()
    } catch (error) {
      throw asFault(error, ({ message }) => storeFailed(`could not be given the journal (${message})`))
    }
    landed()
  }

  /** Nothing more is flushed, and the lease is not renewed. Without `retry`, an append that fails is not tried again. */
  function close({ retry }: { retry: boolean }): void {
    closed = true
    retries = retry
    clearInterval(renewal)
  }

  function landed(): void {
    at++
    doubtful = undefined
  }

  /** Returns whether the run is still this writer's, with a lease to give up. */
  async function settleDoubt(): Promise<boolean> {
    if (doubtful) {
      const entries = await store.read(id)
      const found = entries.length === at + 1 && entries[at]
      if (found && Buffer.compare(found, encodeEntry(id, at, doubtful)) === 0) landed()
      else if (entries.length !== at) return false
    }
    return at > first
  }

  async function release({ records, ...rest }: Batch): Promise<void> {
    close({ retry: false })
    await tail.catch(() => {})
    for (const end = Date.now() + LEASE; Date.now() < end; await sleep(RETRY_EVERY_MS, undefined, { ref: false })) {
      try {
        if (await settleDoubt()) await append({ ...rest, records: records.splice(0) }, false)
        return
      } catch {
        // The store may be back in a moment. If it is not, the lease lapses by itself.
      }
    }
  }

  /** Takes or renews the lease. Resolves once all that is new is stored, and rejects ever after a failure. */
  function flush(): Promise<void> {
    // Whatever is noted while one append is under way shares the next.
    queued ??= tail = tail.then(() => {
      queued = undefined
      return closed ? undefined : append(nextBatch(), true)
    })
    return queued
  }

  return {
    flush,
    close,
    keepRenewing(onLost: (fault: Fault) => void): void {
      renewal = setInterval(() => flush().catch(onLost), RENEW_EVERY_MS).unref()
    },
    settled: () => tail,
    /** Once it is closed: stores the last batch, and gives up the lease. */
    finish: (batch: Batch) => tail.then(() => append(batch, false)),
    /** Likewise after a failure. Waits briefly, and then keeps trying in the background. */
    release: (batch: Batch) => briefly(release(batch)),
    entryCount: () => at,
  }
}
