// The default store: the sandbox's own memory, which it shares with the journals of the runs under way.
import type { Budget } from './journal-budget.ts'
import { HEAD_PREFIX } from './store-format.ts'

const SWEEP_EVERY_MS = 60_000
/** What a sandbox that keeps no journals has for noting which sessions exist. */
const LEAST_BYTES = 1024 * 1024
/** The share of the budget that suspended runs cannot take. Half of it is for sessions, and half for runs under way. */
const RESERVE = 1 / 16

export type MemoryStore = ReturnType<typeof createMemoryStore>

const markerOf = (head: string): string =>
  process.getBuiltinModule('node:crypto').hash('sha256', head, 'buffer').toString('latin1', 0, 12)

export function createMemoryStore(budget: Budget) {
  const kept = new Map<string, { entries: Uint8Array[]; size: number; expiresAt: number }>()
  /** What may be evicted, in this order and oldest first. A session's log is given with its head. */
  const ended = new Map<string, string | undefined>()
  const idle = new Map<string, string | undefined>()
  /** Each evicted session leaves a short hash of its head's id, until it would have expired. */
  const markers = new Map<string, number>()
  // Left to fill the whole budget, idle sessions would cost every plain run its journal.
  const room = budget.capacity - budget.sandboxLimit || LEAST_BYTES
  const reserve = budget.capacity * RESERVE
  let size = 0
  /** What cannot be evicted: the runs that have not ended, and their sessions' logs. */
  let waitingSize = 0
  let firstExpiry = Infinity
  let sweptAt = 0

  /** A session's head does not count, since it goes with its log. */
  const weightOf = (id: string): number => (id.startsWith(HEAD_PREFIX) ? 0 : (kept.get(id)?.size ?? 0))

  /** The id is in use again. */
  function pin(id: string): void {
    if (markers.size > 0 && id.startsWith(HEAD_PREFIX)) markers.delete(markerOf(id))
    if (ended.delete(id) || idle.delete(id)) waitingSize += weightOf(id)
  }

  function forget(id: string): void {
    pin(id)
    size -= kept.get(id)?.size ?? 0
    waitingSize -= weightOf(id)
    kept.delete(id)
  }

  function find(id: string): ReturnType<typeof kept.get> {
    if ((kept.get(id)?.expiresAt ?? Infinity) <= Date.now()) forget(id)
    return kept.get(id)
  }

  function sweep(): void {
    if (Date.now() < firstExpiry) return
    sweptAt = Date.now()
    firstExpiry = Infinity
    for (const id of kept.keys()) firstExpiry = Math.min(firstExpiry, find(id)?.expiresAt ?? Infinity)
  }

  /** Forgets what has expired, or else the oldest of the lowest rank. Returns false if there is nothing to evict. */
  function evict(sessionsToo: boolean): boolean {
    const before = kept.size
    sweep()
    if (kept.size < before) return true
    const [oldest] = ended.size > 0 || !sessionsToo ? ended : idle
    if (!oldest) return false
    const [id, head] = oldest
    if (head) markEvicted(head, kept.get(id)?.expiresAt ?? 0)
    forget(id)
    return true
  }

  function markEvicted(head: string, expiresAt: number): void {
    for (const [marker, until] of markers) {
      if (until > Date.now()) break
      markers.delete(marker)
    }
    forget(head)
    markers.set(markerOf(head), expiresAt)
  }

  const sizeAllowed = (): number => Math.max(room, waitingSize + reserve / 2)

  budget.shareWith({ size: () => size, evict })
  return {
    read: async (id: string) => (find(id)?.entries ?? []).map((entry) => entry.slice()),
    async append(id: string, at: number, entry: Uint8Array, expiresAt: number) {
      if (Date.now() - sweptAt > SWEEP_EVERY_MS) sweep()
      const list = find(id) ?? { entries: [], size: 0, expiresAt }
      if (list.entries.length !== at) return false
      pin(id)
      list.entries.push(new Uint8Array(entry))
      list.size += entry.length
      list.expiresAt = expiresAt
      kept.set(id, list)
      size += entry.length
      if (weightOf(id) > 0) waitingSize += entry.length
      firstExpiry = Math.min(firstExpiry, expiresAt)
      while (size > sizeAllowed()) if (!evict(true)) break
      budget.makeRoom()
      return true
    },
    delete: async (id: string) => forget(id),
    /** Does what an empty `append` would, without adding an entry. */
    touch(id: string, at: number, expiresAt: number): boolean {
      const list = find(id)
      if (list?.entries.length !== at) return false
      list.expiresAt = Math.max(list.expiresAt, expiresAt)
      pin(id)
      return true
    },
    /** Until its next append, the id may be deleted to make room. A session's log takes its `head` with it. */
    evictable(id: string, head?: string): void {
      if (!kept.has(id)) return
      pin(id)
      waitingSize -= weightOf(id)
      // What would not fit even alone goes early, or it would take every older session with it.
      const queue = head && waitingSize + weightOf(id) <= sizeAllowed() ? idle : ended
      queue.set(id, head)
    },
    /** Says why the session with this head was evicted, if it was and has not been written or deleted since. */
    whyEvicted: (head: string): string | undefined =>
      markers.size > 0 && (markers.get(markerOf(head)) ?? 0) > Date.now() ? budget.whyFull : undefined,
    /** Whether a run may wait here with so many more bytes. */
    hasRoomToSuspend(bytes: number): boolean {
      sweep()
      return waitingSize + bytes <= budget.capacity - reserve
    },
  }
}
