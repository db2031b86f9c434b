// Brings a new isolate to where a journal ends: sends it the same replies, and checks that it makes the same calls.
import { digestOf, type JournalRecord, type ReplyRecord } from './journal-format.ts'
import { LARGE_REPLY } from './shared-limits.ts'
import type { CallMessage } from './shared-protocol.ts'

/** Replies that are sent before the event loop gets a turn. */
const BATCH = 256

export type Replay = ReturnType<typeof beginReplay>

export function beginReplay(given: { type: string }[]) {
  // A layer's own records match none of these types.
  const records = given as JournalRecord[]
  const calls = records.filter((record) => record.type === 'call')
  const logs = records.filter((record) => record.type === 'log').length
  let repeated = 0
  let logsLeft = logs
  return {
    trace: records.flatMap((record) => (record.type === 'trace' ? record.text : [])),
    replies: records.filter((record) => record.type === 'reply'),
    firstCall: calls[0]?.call,
    /** How many of each the program had made. */
    outputs: { calls: calls.length, logs },
    judgeCall(message: CallMessage): 'repeated' | 'different' | 'new' {
      const expected = calls[repeated]
      if (!expected) {
        logsLeft = 0
        return 'new'
      }
      if (expected.call !== message.call || expected.digest !== digestOf(message)) return 'different'
      repeated++
      return 'repeated'
    },
    /** Whether this log line is one that has been heard. Lines are only counted: a stack in one may read otherwise. */
    repeatsLog: () => logsLeft-- > 0 || repeated < calls.length,
    callsLeft: () => calls.length - repeated,
  }
}

/**
 * A run's replies, on their way to whichever isolate it has. A new isolate is sent all of them again, in the same order.
 * `room` is how many bytes of large replies a backlog may have on their way at once.
 */
export function createOutbox(send: (reply: ReplyRecord) => void, room: number) {
  const untaken = new Map<number, number>()
  let backlog: ReplyRecord[] | undefined
  let next = 0
  let paused = false
  let onTheirWay = 0
  let count = 0

  function drain(): void {
    for (let left = BATCH; backlog && !paused && onTheirWay < room; left--) {
      const reply = backlog[next]
      if (!reply) backlog = undefined
      else if (left === 0) {
        setImmediate(drain)
        return
      } else {
        next++
        const size = reply.text.length + (reply.bytes?.byteLength ?? 0)
        if (size > LARGE_REPLY) {
          untaken.set(reply.call, size)
          onTheirWay += size
        }
        send(reply)
      }
    }
  }

  return {
    /** An isolate that is still being sent earlier replies gets no slice or outline, but the whole, as a replay does. */
    push(reply: ReplyRecord, outline: string | undefined): void {
      if (reply.form !== 'slice') {
        count++
        backlog?.push(reply)
      }
      if (!backlog) send(outline ? { ...reply, text: outline } : reply)
    },
    /** The isolate is gone, and the next one needs these first. */
    rewind(replies: ReplyRecord[]): void {
      backlog = [...replies]
      count = replies.length
      paused = true
      next = onTheirWay = 0
      untaken.clear()
    },
    /** There is an isolate again. */
    resume(): void {
      paused = false
      drain()
    },
    taken(call: number): void {
      onTheirWay -= untaken.get(call) ?? 0
      if (untaken.delete(call)) drain()
    },
    /** How many the present isolate is to get, whether sent yet or not. */
    count: () => count,
  }
}
