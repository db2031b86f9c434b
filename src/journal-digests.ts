// Puts off the digests of a run's calls. Most runs end before anyone needs them.
import { digestOf, type JournalRecord, sizeOf } from './journal-records.ts'
import type { CallMessage } from './shared-protocol.ts'

/** In bytes: how much of its calls a run may keep as they are, where no limit sees them. */
const KEPT = 128 * 1024
/** In ms: how long more than that is kept, in the hope that the run ends before its next call. */
const GRACE = 50

interface Digests {
  /** The record has its digest only after `finish`. */
  recordOf: (message: CallMessage) => JournalRecord
  finish: () => void
  forget: () => void
}

export function postponeDigests(): Digests {
  let pending: [record: { digest: string }, message: CallMessage][] = []
  let size = 0
  let timer: NodeJS.Timeout | undefined

  function forget(): void {
    clearTimeout(timer)
    pending = []
    size = 0
  }

  function finish(): void {
    for (const [record, message] of pending) record.digest = digestOf(message)
    forget()
  }

  function recordOf(message: CallMessage): JournalRecord {
    const { call, bytes, provider, tool } = message
    const record = { type: 'call' as const, call, digest: '' }
    if (size > KEPT) finish()
    // Copied, since the tool may change them.
    pending.push([record, bytes ? { ...message, bytes: bytes.slice(0) } : message])
    size += sizeOf(message) + provider.length + tool.length
    if (size > KEPT) timer = setTimeout(finish, GRACE).unref()
    return record
  }

  return { recordOf, finish, forget }
}
