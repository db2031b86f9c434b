// Every kind of call that a program can make of the caller's side.
import { openFetches } from './call-fetch.ts'
import { openToolCalls } from './call-tool.ts'
import type { CallRow } from './call-types.ts'
import type { Grant } from './options-read.ts'
import { CALL_KINDS, type CallKind } from './shared-protocol.ts'

export const CALLS: Record<CallKind, CallRow> = {
  tool: { open: openToolCalls, isHostWait: () => true },
  // A native fetch goes where the program chose, so its time is the program's.
  fetch: { open: openFetches, isHostWait: ({ outbound }) => outbound.mode === 'function' },
}

/** The kinds of call that pause the run clock. The engine is sent this list, and has no rule of its own. */
export const pausingKinds = (grant: Grant): CallKind[] =>
  grant.countHostWaits ? [] : CALL_KINDS.filter((kind) => CALLS[kind].isHostWait(grant))
