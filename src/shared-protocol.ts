// The messages between the caller's side and an engine, and the part of a request that goes with them.
import type { Packet } from './shared-codec-format.ts'
import type { Fault } from './shared-errors.ts'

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

export type Resolution = { name: string; kind: ModuleKind } | { missing: Fault }

/**
 * Raised when a release changes what a program can see. A run is stored with its revision, and replays with the behaviour
 * that it had then. The first release stored none, so test for the new behaviour with `(revision ?? 0) >= 1`.
 */
export const RUNTIME_REVISION = 1

/** The part of a request that the guest runtime reads. */
export interface GuestSettings {
  providers: ProviderSpec[]
  payloadLimit: number
  consoleLimit: number
  callLimit: number
  consoleFormat: 'inspect' | 'string'
  canFetch: boolean
  retainHandles: boolean
  /** Whether the caller's side keeps a journal, and so needs to hear what reaches the program. */
  traced: boolean
  /** The isolate outlasts the program, whose variables the next one finds. */
  inSession?: boolean | undefined
  /** The `RUNTIME_REVISION` under which the program first ran. */
  revision?: number | undefined
}

export interface RunRequest {
  code: string
  modules: ModuleSpec[]
  guest: GuestSettings
  timeout: number
  memoryLimit: number
}

export const sourcesOf = (providers: ProviderSpec[]): string[] =>
  providers.flatMap(({ prelude, proxySource }) => [prelude || [], proxySource || []].flat())

/** An adapter's provider, which offers each tool as a global function. */
export const isBare = ({ name }: ProviderSpec): boolean => name.startsWith('__')

/** Raised with every change to these messages, since the two sides may come from different releases. */
export const PROTOCOL_VERSION = 4

export type LogLevel = 'log' | 'warn' | 'error'

/** What a program can ask the caller's side to do. */
export const CALL_KINDS = ['tool', 'fetch'] as const
export type CallKind = (typeof CALL_KINDS)[number]

/**
 * An envelope is `{ result }` or `{ error }`, and what is thrown is an `ErrorInfo`. A call that is held waits for a
 * decision, and gives up its place among those in flight; its real reply comes later. A slice is part of a long array in
 * the reply that follows it, and is never journaled.
 */
export type ReplyForm = 'value' | 'envelope' | 'thrown' | 'held' | 'slice'

export interface Reply extends Packet {
  form: ReplyForm
  /** What to send in place of `text`, to an isolate that has had its slices. */
  outline?: string | undefined
}

/** How to bring a program back to where it was. The replies that it had follow as messages of their own. */
export interface ReplayPlan {
  trace: string[]
  /** It has caught up once it has repeated this many calls and log lines. Without these, once it is idle. */
  until: { calls: number; logs: number } | undefined
  /** The number of its first call. In a session, that depends on how far the earlier programs went. */
  firstCall?: number | undefined
  /** For a session's step, how many replies it had in all. It is ended where its trace ends. */
  endedAfter?: number
}

/** `id` names an execution, and `call` one of its calls. `spent` is the run clock, in ms. */
export interface Assignment {
  id: number
  spent: number
  /** The kinds of call that pause the run clock. */
  pausedBy: CallKind[]
  request: RunRequest
  replay?: ReplayPlan | undefined
  /** Whether anyone wants to know what the program uses. */
  metered?: boolean
  /** For a session's rebuild: the isolate's limit in MB, of which the program gets only its `memoryLimit`. */
  capacity?: number
}

/** What a program has used so far in its present isolate. */
export interface Measures {
  cpuMs: number
  heapBytes: number
}

export type StartMessage = { type: 'start' } & Assignment

export type ToExecution =
  // A session's next program.
  | ({ type: 'next' } & Assignment)
  | ({ type: 'invoke'; id: number } & Packet)
  | ({ type: 'reply'; id: number; call: number } & Reply)
  | { type: 'end'; id: number }

export type ToEngine = StartMessage | ToExecution | { type: 'ping' }

/** Sent with every call and log line, so that the journal always holds enough to replay up to that point. */
export interface Progress {
  id: number
  spent: number
  /** What has reached the program since the last report, and in what order. Only an engine reads it. */
  trace?: string | undefined
  /** The modules that it has asked for since then. */
  modules?: string[] | undefined
}

/** `provider` and `tool` are empty unless the kind is `'tool'`. */
export interface CallMessage extends Packet, Progress {
  type: 'call'
  call: number
  kind: CallKind
  provider: string
  tool: string
}

/** Answers a turn. Unless `retained`, the execution is gone. */
export interface DoneMessage extends Packet {
  type: 'done'
  id: number
  retained: boolean
  fault?: Fault | undefined
  /** For a session's program: the ms of computing that it would take to do again. */
  worked?: number | undefined
}

/** The messages for a turn, which is one program or one invocation of its handler. */
export type TurnMessage =
  | CallMessage
  | DoneMessage
  | ({ type: 'cancel'; call: number } & Progress)
  // What the program changed in its files. It comes just before `done`.
  | ({ type: 'files'; id: number } & Packet)
  // The guest has taken a large reply.
  | { type: 'taken'; id: number; call: number }
  | ({ type: 'log'; level: LogLevel; line: string } & Progress)

/** The messages that only recovery and the pool read. */
type StateMessage =
  | ({ type: 'progress' } & Progress)
  // Something reached the program that no trace can hold.
  | { type: 'untraceable'; id: number }
  // The program has dealt with this many replies, and waits. Until it is awake again, it cannot harm its worker.
  | ({ type: 'parked'; replies: number } & Progress)
  | { type: 'awake'; id: number; spent: number }
  | { type: 'caught-up'; id: number }
  | ({ type: 'usage'; id: number } & Measures)

export type FromExecution = TurnMessage | StateMessage

export type FromEngine =
  | FromExecution
  // A worker that is stuck hands back an execution that it has not started.
  | { type: 'declined'; id: number }
  | { type: 'ready'; protocol: number }
  | { type: 'unavailable'; reason: string }
  | { type: 'pong' }
  // Whether the work of some ended execution is still going on.
  | { type: 'stuck'; stuck: boolean }
  | { type: 'high-memory' }

/** One function for every type of message, so that a type which is left out does not compile. */
export type Handlers<Message extends { type: string }> = {
  [Type in Message['type']]: (message: Extract<Message, { type: Type }>) => void
}

export function handle<Message extends { type: string }>(handlers: Handlers<Message>, message: Message): void {
  const handler = handlers[message.type as Message['type']] as (message: Message) => void
  handler(message)
}
