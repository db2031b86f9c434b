// Looks names up for one turn. A look-up holds one of the caller's few threads and cannot be cancelled once begun.
import { lookup } from 'node:dns/promises'

export type Resolver = (name: string, signal: AbortSignal) => Promise<string[]>

/** The rest wait here, where an aborted one can leave. */
const AT_ONCE = 2

export function createResolver(): Resolver {
  const waiting = new Set<() => Promise<void>>()
  let running = 0

  async function work(): Promise<void> {
    running++
    for (const task of waiting) {
      waiting.delete(task)
      await task()
    }
    running--
  }

  return (name, signal) =>
    new Promise((resolve, reject) => {
      signal.throwIfAborted()
      const leave = (): void => {
        waiting.delete(task)
        reject(signal.reason)
      }
      const task = async (): Promise<void> => {
        try {
          const found = await lookup(name, { all: true })
          // IPv4 goes first, since a route to IPv6 is the one more often missing.
          resolve(found.sort((a, b) => a.family - b.family).map(({ address }) => address))
        } catch (error) {
          reject(error)
        }
        signal.removeEventListener('abort', leave)
      }
      signal.addEventListener('abort', leave)
      waiting.add(task)
      if (running < AT_ONCE) void work()
    })
}
