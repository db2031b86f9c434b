// The messages between the caller's side and an engine.
import type { Packet } from './shared-codec-format.ts'
import type { Fault } from './shared-errors.ts'
import type { RunRequest } from './shared-request.ts'

/** Raised with every change to these messages, since the two sides may come from different releases. */
export const PROTOCOL_VERSION = 1

export type LogLevel = 'log' | 'warn' | 'error'

/** What a program can ask the caller's side to do. Each has a row in `call-table.ts`. */
export const CALL_KINDS = ['tool', 'fetch'] as const
export type CallKind = (typeof CALL_KINDS)[number]

/** An envelope is `{ result }` or `{ error }`, and what is thrown is an `ErrorInfo`. */
export type ReplyForm = 'value' | 'envelope' | 'thrown'
export type Reply = Packet & { form: ReplyForm }

/** `id` names an execution, and `call` one of its calls. `spent` is the run clock, in ms. */
export interface StartMessage {
  type: 'start'
  id: number
  spent: number
  /** The kinds of call that pause the run clock. */
  pausedBy: CallKind[]
  request: RunRequest
}

export type ToExecution =
  | ({ type: 'invoke'; id: number } & Packet)
  | ({ type: 'reply'; id: number; call: number } & Reply)
  | { type: 'end'; id: number }

export type ToEngine = StartMessage | ToExecution | { type: 'ping' }

/** `provider` and `tool` are empty unless the kind is `'tool'`. */
export interface CallMessage extends Packet {
  type: 'call'
  id: number
  call: number
  kind: CallKind
  provider: string
  tool: string
  spent: number
}

/** Answers a turn. Unless `retained`, the execution is gone. */
export type DoneMessage = { type: 'done'; id: number; retained: boolean; fault?: Fault | undefined } & Packet

export type FromExecution =
  | CallMessage
  | DoneMessage
  | { type: 'cancel'; id: number; call: number }
  // The guest has taken a large reply.
  | { type: 'taken'; id: number; call: number }
  | { type: 'log'; id: number; level: LogLevel; line: string }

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
