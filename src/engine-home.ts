// What an execution offers each of its programs.
import type { CryptoCalls } from './engine-crypto-calls.ts'
import type { Inbox } from './engine-inbox.ts'
import type { Guest } from './engine-isolate.ts'
import type { Starter } from './engine-start.ts'
import type { Timers } from './engine-timers.ts'
import type { Trace } from './engine-trace.ts'
import type { Packet } from './shared-codec-format.ts'
import type { Fault } from './shared-errors.ts'
import type { FromEngine } from './shared-protocol.ts'

export type Answer = Packet & { fault?: Fault | undefined }

export interface Home {
  guest: Guest
  /** In epoch ms. */
  started: number
  trace: Trace
  inbox: Inbox
  timers: Timers
  cryptoCalls: CryptoCalls
  starter: Starter
  send: (message: FromEngine) => void
  backlog: () => boolean
  onLibrary: (library: string) => void
  onRetained: () => void
  hasEnded: () => boolean
  end: (answer: Answer, stopFirst: boolean) => void
  fail: (cause: Fault) => void
}
