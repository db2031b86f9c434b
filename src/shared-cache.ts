// A map of bounded size, from which the least recently used go first.

export interface Cache<Key, Value> {
  get: (key: Key) => Value | undefined
  set: (key: Key, value: Value, size: number) => void
  delete: (key: Key) => void
}

/** A long text is a good key: V8 compares it by address, then by contents, and hashes only its length. */
export function createCache<Key, Value>(capacity: number, onDrop?: (value: Value) => void): Cache<Key, Value> {
  const entries = new Map<Key, { value: Value; size: number }>()
  let total = 0

  function drop(key: Key): void {
    const entry = entries.get(key)
    if (!entry) return
    entries.delete(key)
    total -= entry.size
    onDrop?.(entry.value)
  }

  return {
    get(key) {
      const entry = entries.get(key)
      if (entry && entries.delete(key)) entries.set(key, entry)
      return entry?.value
    },
    set(key, value, size) {
      drop(key)
      entries.set(key, { value, size })
      total += size
      for (const oldest of entries.keys()) {
        if (total <= capacity) break
        drop(oldest)
      }
    },
    delete: drop,
  }
}
