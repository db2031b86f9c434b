// Everything that crosses between the caller's side, the engine and the guest.
import type { Packet } from './shared-codec-format.ts'
import type { Fault } from './shared-errors.ts'

/** Calls a run may have outstanding; the rest wait in the isolate, where memory is metered. */
export const MAX_IN_FLIGHT = 64

/** The guest says when it has taken a reply of more than this many characters and bytes. */
export const LARGE_REPLY = 65_536

/** The widest delay a timer accepts, in ms. */
export const MAX_DELAY = 2 ** 31 - 1

/** What a log line costs beside its text: the length of `{"level":"error","text":},`. */
export const LINE_COST = 26

/** Characters of an error's message or stack, and of a provider's or tool's name, that cross. */
export const MAX_TEXT = 65_536

/** Characters or bytes of UTF-8 that the engine converts for a guest: some milliseconds' worth. */
export const MAX_HOST_TEXT = 4 * 1024 * 1024

export type LogLevel = 'log' | 'warn' | 'error'

export interface ProviderSpec {
  name: string
  /** Each tool's name and its identifier form. Absent where `dispatch` serves the provider. */
  tools?: [name: string, alias: string][] | undefined
  positionalArgs: boolean
  prelude?: string | undefined
  proxySource?: string | undefined
}

/** `json` is codec text and `data` is base64. */
export type ModuleKind = 'js' | 'cjs' | 'json' | 'text' | 'data'
export type ModuleSpec = [name: string, kind: ModuleKind, source: string]

/** The part of a request that the guest runtime reads. */
export interface GuestSettings {
  providers: ProviderSpec[]
  payloadLimit: number
  consoleLimit: number
  callLimit: number
  consoleFormat: 'inspect' | 'string'
  outbound: 'none' | 'native' | 'function'
  retainHandles: boolean
}

/** Characters in a URL that the guest may have parsed. The worker's thread does the work, and escapes can grow it ninefold. */
export const MAX_URL_LENGTH = 4 * 1024 * 1024

/** Rejections are matched across the wall by the start of their stack. */
export const REJECTION_KEY_LENGTH = 400

export interface UnobservedFailure {
  label: string
  key: string
  untouched: boolean
}

/** What the guest says beside an answer. */
export interface Report {
  fault: Fault | undefined
  retained: boolean
  unfinished: string[]
  unfinishedCount: number
  failures: UnobservedFailure[]
}

export interface RunRequest {
  code: string
  modules: ModuleSpec[]
  guest: GuestSettings
  timeout: number
  grace: number
  countHostWaits: boolean
  memoryLimit: number
}

/** The most bytes that one brotli stream may take in or give out, since the worker's own thread does the work. */
export const MAX_BROTLI_SIZE = 4 * 1024 * 1024

/** What a fetch rejects with when the run has no `outbound`. */
export const OUTBOUND_DISABLED = {
  name: 'OutboundDisabledError',
  message: 'Outbound requests are disabled, so fetch cannot reach the network. Use the tools you were given.',
}

export interface RequestWire {
  url: string
  method: string
  headers: [string, string][]
  body: Uint8Array | null
  redirect: 'follow' | 'error' | 'manual'
}

export interface ResponseWire {
  status: number
  statusText: string
  headers: [string, string][]
  body: Uint8Array | null
  url: string
  redirected: boolean
}

/** An envelope is `{ result }` or `{ error }`, and what is thrown is an `ErrorInfo`. */
export type ReplyForm = 'value' | 'envelope' | 'thrown'
export type Reply = Packet & { form: ReplyForm }

/** `id` names an execution on one worker, and `call` one of its calls. `spent` is the run clock, in ms. */
export type ToEngine =
  | { type: 'run'; id: number; spent: number; request: RunRequest }
  | ({ type: 'invoke'; id: number } & Packet)
  | ({ type: 'reply'; id: number; call: number } & Reply)
  | { type: 'end'; id: number }
  | { type: 'ping' }

export type CallMessage = {
  type: 'call'
  id: number
  call: number
  spent: number
  provider: string
  tool: string
} & Packet
export type FetchMessage = { type: 'fetch'; id: number; call: number; spent: number } & Packet
/** Answers a run or an invocation. Unless `retained`, the execution is gone. */
export type DoneMessage = { type: 'done'; id: number; retained: boolean; fault?: Fault | undefined } & Packet

export type RunMessage =
  | CallMessage
  | FetchMessage
  | DoneMessage
  | { type: 'cancel' | 'taken'; id: number; call: number }
  | { type: 'log'; id: number; level: LogLevel; line: string }

/** A run is declined, unstarted, by a worker that is stuck. */
export type TenantMessage = RunMessage | { type: 'declined'; id: number }

export type FromEngine =
  | TenantMessage
  | { type: 'ready' }
  | { type: 'unavailable'; reason: string }
  | { type: 'pong' }
  // Whether the work of some ended run is still going on.
  | { type: 'stuck'; stuck: boolean }
  | { type: 'swollen' }

/** One engine as the pool sees it, in a process or inline. */
export interface Link {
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
