// Takes the digest of a run's latest call when that delays nothing. Many runs end before anyone needs it.
import { digestOf, type JournalRecord } from './journal-records.ts'
import type { CallMessage } from './shared-protocol.ts'

/** In ms: how long a call's bytes are kept in the hope that its run ends first. */
const BYTES_KEPT = 50

interface Digests {
  /** The record has its digest only after `finish`. */
  recordOf: (message: CallMessage) => JournalRecord
  finish: () => void
  /** Finishes, unless that would take long. */
  useLull: () => void
  forget: () => void
}

export function postponeDigests(): Digests {
  let latest: { record: { digest: string }; message: CallMessage } | undefined
  let timer: NodeJS.Timeout | undefined

  function forget(): void {
    clearTimeout(timer)
    latest = timer = undefined
  }

  function finish(): void {
    if (latest) latest.record.digest = digestOf(latest.message)
    forget()
  }

  function recordOf(message: CallMessage): JournalRecord {
    const { call, bytes } = message
    const record = { type: 'call' as const, call, digest: '' }
    finish()
    // Copied, since the tool may change them.
    latest = { record, message: bytes ? { ...message, bytes: bytes.slice(0) } : message }
    if (bytes) timer = setTimeout(finish, BYTES_KEPT).unref()
    return record
  }

  return { recordOf, finish, useLull: () => void (timer || finish()), forget }
}
