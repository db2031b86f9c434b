// Holds large answers back until the guest has taken the earlier ones. Between the two they are in nobody's limit.

interface Backpressure {
  /** Resolves when the guest has taken this answer, or never will. */
  sent: (call: number, size: number) => Promise<void>
  taken: (call: number) => void
  /** Prepares an answer once there is room for it. */
  whenRoom: (task: () => void) => void
  close: () => void
}

/** `room` is in bytes. `later` runs a task in a slice of its own. */
export function createBackpressure(room: number, later: (task: () => void) => void): Backpressure {
  const untaken = new Map<number, () => void>()
  const blocked: (() => void)[] = []
  let total = 0

  const whenRoom = (task: () => void): void => later(() => (total < room ? task() : blocked.push(task)))

  function taken(call: number): void {
    untaken.get(call)?.()
    untaken.delete(call)
    for (const task of blocked.splice(0)) whenRoom(task)
  }

  return {
    sent: (call, size) =>
      new Promise((resolve) => {
        total += size
        untaken.set(call, () => {
          total -= size
          resolve()
        })
      }),
    taken,
    whenRoom,
    close() {
      for (const call of untaken.keys()) taken(call)
    },
  }
}
