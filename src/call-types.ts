// What a kind of call must provide, and what it is given.
import type { Grant } from './options-read.ts'
import type { CallMessage, Reply } from './shared-protocol.ts'

/** The turn, as its calls see it. */
export interface TurnScope {
  grant: Grant
  runId: string
  /** Aborts when the turn ends. */
  signal: () => AbortSignal
  isOver: () => boolean
  hasFailed: () => boolean
  /** Runs costly work in a later slice if this one is spent, in the caller's async context. */
  later: (task: () => void) => void
}

export interface CallScope extends TurnScope {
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
  close?: () => void
}

export interface CallRow {
  /** Whether the time goes to the caller's own code, and so is not the program's. */
  isHostWait: (grant: Grant) => boolean
  open: (scope: CallScope) => CallServer
}
