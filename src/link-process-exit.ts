// Why a worker process did not start, or did not last.
import type { Loss } from './link-types.ts'
import { describeError, isFault, needsNewerNode } from './shared-errors.ts'

/** The watchdog's words, and V8's own when it gives up on an allocation. */
const OUT_OF_MEMORY = /out of memory|invalid (?:array length|size error|table size)|Fatal JavaScript invalid/i

/** What this process can run out of, and may have again in a moment. */
const SHORTAGES = new Map([
  ['EMFILE', 'this process has no file descriptors left; close some, or raise its limit with ulimit -n'],
  ['ENFILE', 'the system has no file descriptors left; close some, or raise its limit'],
  ['EAGAIN', 'the limit on processes is reached; raise it, or lower workers'],
  ['ENOMEM', 'the system has no memory left; free some, or lower workers'],
])

export function explainSpawn(error: unknown): Loss {
  const { message, code } = describeError(error)
  const shortage = SHORTAGES.get(String(code))
  if (shortage) return { reason: `${code}: ${shortage}`, cause: 'outside' }
  const reason = isFault(error)
    ? message
    : `A worker could not be started (${message}); set nodePath to a Node 24+ binary.`
  return { reason, cause: 'unusable' }
}

export function explainExit(status: number | null, signal: string | null, stderr: string, node: string): Loss {
  if (/bad option/.test(stderr)) return { reason: needsNewerNode(`an older one at ${node}`).message, cause: 'unusable' }
  const ending = signal ? `killed by ${signal}` : `exit code ${status}`
  const lines = stderr
    .split('\n')
    .map((line) => line.replace(/^#/, '').trim())
    .filter(Boolean)
  const detail = lines.find((line) => /^\w*Error\b|^Fatal JavaScript/.test(line)) ?? lines[0]
  if (!detail) return { reason: ending, cause: signal === 'SIGKILL' || signal === 'SIGTERM' ? 'outside' : 'crash' }
  return { reason: `${ending}: ${detail.slice(0, 300)}`, cause: OUT_OF_MEMORY.test(stderr) ? 'memory' : 'crash' }
}
