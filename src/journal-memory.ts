// The default store: the sandbox's own memory, which it shares with the journals of the runs under way.
import type { Store } from './types.ts'

/** In ms. */
const SWEEP_EVERY = 60_000
/** In bytes: about what is left of a session that has given way. Such notes may fill a quarter of the store. */
const NOTE_SIZE = 600

export interface MemoryStore extends Store {
  /** In bytes. */
  size: () => number
  /** Does what an empty `append` would, without adding an entry. */
  touch: (id: string, at: number, expiresAt: number) => boolean
  /** The run has ended. Its outcome is kept only while there is room. */
  markEnded: (id: string) => void
  /** Forgets what has expired, or else the run that ended first. Returns false if there is neither. */
  evict: () => boolean
  /** Until its next append, the id may be made to give way, which `giveWay` sees to. */
  markIdle: (id: string, giveWay: () => void) => void
  /** The same, for a note of what has given way. It is small, so it outlasts the idle. */
  markNote: (id: string, giveWay: () => void) => void
  /** Has the longest idle give way. Returns false if none is. */
  evictIdle: () => boolean
}

/** `onGrowth` is called after each append. */
export function createMemoryStore(onGrowth: () => void): MemoryStore {
  const kept = new Map<string, { entries: Uint8Array[]; size: number; expiresAt: number }>()
  const ended = new Set<string>()
  const idle = new Map<string, () => void>()
  const notes = new Map<string, () => void>()
  let size = 0
  let firstExpiry = Infinity
  let sweptAt = 0

  function forget(id: string): void {
    size -= kept.get(id)?.size ?? 0
    kept.delete(id)
    ended.delete(id)
    idle.delete(id)
    notes.delete(id)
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

  return {
    read: async (id) => (find(id)?.entries ?? []).map((entry) => entry.slice()),
    async append(id, at, entry, expiresAt) {
      if (Date.now() - sweptAt > SWEEP_EVERY) sweep()
      const run = find(id) ?? { entries: [], size: 0, expiresAt }
      if (run.entries.length !== at) return false
      run.entries.push(new Uint8Array(entry))
      run.size += entry.length
      run.expiresAt = expiresAt
      kept.set(id, run)
      idle.delete(id)
      notes.delete(id)
      size += entry.length
      firstExpiry = Math.min(firstExpiry, expiresAt)
      onGrowth()
      return true
    },
    touch(id, at, expiresAt) {
      const run = find(id)
      if (run?.entries.length !== at || notes.has(id)) return false
      run.expiresAt = Math.max(run.expiresAt, expiresAt)
      idle.delete(id)
      return true
    },
    delete: async (id) => forget(id),
    size: () => size,
    markEnded: (id) => void (kept.has(id) && ended.add(id)),
    markIdle: (id, giveWay) => void (kept.has(id) && idle.set(id, giveWay)),
    markNote: (id, giveWay) => void notes.set(id, giveWay),
    evictIdle() {
      const line = idle.size === 0 || notes.size * NOTE_SIZE > size / 4 ? notes : idle
      const [oldest] = line
      if (!oldest) return false
      line.delete(oldest[0])
      oldest[1]()
      return true
    },
    evict() {
      const before = kept.size
      sweep()
      const [oldest] = ended
      if (kept.size === before && oldest !== undefined) forget(oldest)
      return kept.size < before
    },
  }
}
