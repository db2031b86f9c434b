// What a kind of call must provide, and what it is given.
import type { Earlier } from './call-approval.ts'
import type { CallSpans } from './call-spans.ts'
import type { Grant } from './options-read.ts'
import type { Fault } from './shared-errors.ts'
import type { CallMessage, Reply } from './shared-protocol.ts'
import type { ToolCall } from './types.ts'

/** What a turn's journal lets its calls do. */
export interface Custody {
  /** Has a call wait for a decision. If it turns out that it cannot, `refuse` is told why there is no journal. */
  hold: (number: number, call: ToolCall, refuse: (why: string) => void) => void
  /** How many open calls have given up their place among those in flight. */
  held: () => number
  earlier: (number: number) => Earlier | undefined
  /** Awaited just before a call has any effect, where there is something to wait for. It rejects if the turn ends. */
  clear: (number: number) => Promise<void> | undefined
}

/** The turn, as its calls see it. */
export interface TurnScope {
  grant: Grant
  runId: string
  custody: Custody
  /** Aborts when the turn ends. */
  signal: () => AbortSignal
  isOver: () => boolean
  hasFailed: () => boolean
  /** Runs costly work in a later slice if this one is spent, in the caller's async context. */
  later: (task: () => void) => void
}

export interface CallScope extends TurnScope {
  /** Absent without a tracer. */
  spans: CallSpans | undefined
  /** Answers a call. Only the first answer counts, and none once the turn is over. */
  reply: (call: number, reply: Reply) => void
  /** Runs a task that encodes an answer, once the guest has taken enough of the earlier ones. */
  whenRoom: (task: () => void) => void
}

/** Serves one turn's calls of one kind. */
export interface CallServer {
  serve: (message: CallMessage) => void
  /** The program no longer wants the answer. */
  cancel?: (call: number) => void
  /** Hears of each large reply of its own, with a promise that the guest has taken it. */
  onLargeReply?: (taken: Promise<void>) => void
  /** The fault that ends the turn, with what these calls know of its cause. */
  explain?: (fault: Fault) => Fault
  close?: () => void
}

export interface CallRow {
  /** Whether the time goes to the caller's own code, and so is not the program's. */
  isHostWait: (grant: Grant) => boolean
  open: (scope: CallScope) => CallServer
}
