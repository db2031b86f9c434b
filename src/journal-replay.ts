// Holds a replayed program to its journal: it must make the same calls, in the same order, before it makes a new one.
import { digestOf, type JournalRecord, type ReplyRecord } from './journal-records.ts'
import type { CallMessage } from './shared-protocol.ts'

export interface Replay {
  trace: string[]
  replies: ReplyRecord[]
  /** How many of each the program had made. */
  outputs: { calls: number; logs: number }
  judgeCall: (message: CallMessage) => 'repeated' | 'different' | 'new'
  /** Whether this log line is one that has been heard. Lines are only counted: a stack in one may read otherwise. */
  repeatsLog: () => boolean
  callsLeft: () => number
}

export function beginReplay(records: JournalRecord[]): Replay {
  const calls = records.filter((record) => record.type === 'call')
  const logs = records.filter((record) => record.type === 'log').length
  let repeated = 0
  let logsLeft = logs
  return {
    trace: records.flatMap((record) => (record.type === 'trace' ? record.text : [])),
    replies: records.filter((record) => record.type === 'reply'),
    outputs: { calls: calls.length, logs },
    judgeCall(message) {
      const expected = calls[repeated]
      if (!expected) {
        logsLeft = 0
        return 'new'
      }
      if (expected.call !== message.call || expected.digest !== digestOf(message)) return 'different'
      repeated++
      return 'repeated'
    },
    repeatsLog: () => logsLeft-- > 0 || repeated < calls.length,
    callsLeft: () => calls.length - repeated,
  }
}
