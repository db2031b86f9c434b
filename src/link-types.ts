// What the pool may assume of an engine, wherever that is.
import type { FromEngine, ToEngine } from './shared-protocol.ts'

export interface Link {
  /** Absent where the engine has no process of its own. */
  pid: number | undefined
  send: (message: ToEngine) => void
  kill: (reason: string) => void
}

export interface Loss {
  reason: string
  outOfMemory: boolean
  /** Starting again cannot help until something is installed or configured. */
  lasting: boolean
}

export interface LinkEvents {
  onMessage: (message: FromEngine) => void
  /** Fires once, after the last message, and never during the call that makes the link. */
  onExit: (loss: Loss) => void
  /** The most bytes that one honest message could hold just now. */
  sizeLimit: () => number
}
