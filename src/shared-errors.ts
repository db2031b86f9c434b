// Faults, which are failures as plain data, and how anything that was thrown becomes one.
import type { ExecuteResult, LogLine } from './types-core.ts'

/** Each code, and the name that its error usually has. */
const NAMES = {
  INVALID_REQUEST: 'InvalidRequestError',
  SYNTAX_ERROR: 'SyntaxError',
  MODULE_NOT_FOUND: 'ModuleNotFoundError',
  THROWN: 'Error',
  TIMEOUT: 'ExecutionTimeoutError',
  MEMORY_LIMIT: 'MemoryLimitError',
  CALL_LIMIT: 'CallLimitError',
  ABORTED: 'AbortError',
  PAYLOAD_TOO_LARGE: 'PayloadTooLargeError',
  WORKER_LOST: 'WorkerLostError',
  BUSY: 'SandboxBusyError',
  ENGINE_UNAVAILABLE: 'EngineUnavailableError',
  CLOSED: 'SandboxClosedError',
  HANDLES_CLOSED: 'HandlesClosedError',
  HANDLE_NOT_FOUND: 'HandleNotFoundError',
  SUSPENDED: 'RunSuspendedError',
  RUN_NOT_FOUND: 'RunNotFoundError',
  CONFLICT: 'RunConflictError',
  REPLAY_FAILED: 'ReplayFailedError',
  SESSION_LOST: 'SessionLostError',
  STORE_FAILED: 'StoreFailedError',
}

/**
 * Why a run or an invocation failed. The sandbox decides it, so a program cannot fake one. Codes may be added.
 *
 * @example
 * ```ts
 * const worthRetrying: ErrorCode[] = ['BUSY', 'ENGINE_UNAVAILABLE']
 * ```
 * @useDeclaredType
 */
export type ErrorCode = keyof typeof NAMES

/** A failure as plain data, which can be sent between processes. Our own code throws these, and not errors. */
export interface Fault {
  code: ErrorCode
  name: string
  message: string
  line?: number
  column?: number
  stack?: string | undefined
  hint?: string | undefined
  cause?: string | undefined
}

/** All that a program learns of something that was thrown outside it. */
export interface ErrorInfo {
  name: string
  message: string
  code?: string | number
  status?: string | number
  /** On a `ToolOutcomeUnknownError`: the call that may have had its effect. */
  callId?: string
}

/** For a call that a session's program left open. */
export const CUT_SHORT_MESSAGE =
  'This call was still open when its program ended, so its answer is lost. It may have had its effect.'

export const OUTCOME_UNKNOWN = 'ToolOutcomeUnknownError'

export const COMPLETED_MESSAGE = 'Execution has already completed.'

export const fault = (code: ErrorCode, message: string, name: string = NAMES[code]): Fault => ({ code, name, message })

/** An `Error` is never a fault, whatever its fields, so a user's code cannot forge one by throwing. */
export function isFault(value: unknown): value is Fault {
  const { code, name, message } = (value ?? {}) as Partial<Fault>
  const isKnown = typeof code === 'string' && Object.hasOwn(NAMES, code)
  return !(value instanceof Error) && isKnown && typeof name === 'string' && typeof message === 'string'
}

/** Returns a fault unchanged, and converts anything else with `otherwise`. */
export function asFault(
  thrown: unknown,
  otherwise: (info: ErrorInfo) => Fault = ({ name, message }) => fault('THROWN', message, name),
): Fault {
  return isFault(thrown) ? thrown : otherwise(describeError(thrown))
}

export const invalid = (message: string, name?: string): Fault => fault('INVALID_REQUEST', message, name)

export const timedOut = (bound: number): Fault =>
  fault(
    'TIMEOUT',
    `Execution timed out at its ${bound} ms bound. Do less work per run and return the part that is already finished.`,
  )

export const outOfMemory = (limit: number): Fault =>
  fault('MEMORY_LIMIT', `Execution went over its ${limit} MB memoryLimit. Work through the data in smaller pieces.`)

export const tooManyCalls = (limit: number): Fault =>
  fault('CALL_LIMIT', `Execution went over its callLimit of ${limit} tool calls and fetches. Make fewer, larger calls.`)

export const tooLarge = (what: string, limit: number): Fault =>
  fault('PAYLOAD_TOO_LARGE', `${what} is larger than the payloadLimit of ${limit} bytes. Send less at a time.`)

export const isTooLarge = (error: unknown): error is Fault => isFault(error) && error.code === 'PAYLOAD_TOO_LARGE'

export const closed = (): Fault => fault('CLOSED', 'The sandbox is closed. Create a new one to run more programs.')

export const unavailable = (message: string): Fault => fault('ENGINE_UNAVAILABLE', message)

export const needsNewerNode = (found: string): Fault =>
  unavailable(`isolet needs Node 24 or later but found ${found}; upgrade Node, or set nodePath to a newer binary.`)

/** A fault as the coded error that the public API throws. */
export function toError({ message, stack, cause, ...fields }: Fault): Error {
  return Object.assign(new Error(message), fields, stack && { stack }, cause && { cause })
}

/** What `read` gives, or `fallback` if it throws. */
export function orElse<Value>(read: () => Value, fallback: Value): Value {
  try {
    return read()
  } catch {
    return fallback
  }
}

/** Where APIs and their clients put an error's text. Nothing else is read, since it may hold the caller's secrets. */
const TEXT_FIELDS = 'message error_description error errors detail reason description msg title body data'.split(' ')

function textIn(value: unknown, depth: number): string {
  if (typeof value === 'string') return value
  if (typeof value !== 'object' || value === null || depth > 3) return ''
  if (Array.isArray(value)) return textIn(value[0], depth + 1)
  for (const field of TEXT_FIELDS) {
    const member = (value as Record<string, unknown>)[field]
    // A body that is one string is the whole payload, and not a message.
    const text = typeof member === 'string' && (field === 'body' || field === 'data') ? '' : textIn(member, depth + 1)
    if (text) return text
  }
  return ''
}

/** Reads anything that was thrown without throwing itself. */
export function describeError(thrown: unknown): ErrorInfo {
  try {
    if (typeof thrown !== 'object' || thrown === null) return { name: 'Error', message: String(thrown) }
    const { name, message, code, status, callId } = thrown as Record<string, unknown>
    const info: ErrorInfo = {
      name: typeof name === 'string' && name ? name : 'Error',
      message: typeof message === 'string' ? message : textIn(thrown, 0),
    }
    if (typeof code === 'string' || typeof code === 'number') info.code = code
    if (typeof status === 'string' || typeof status === 'number') info.status = status
    if (name === OUTCOME_UNKNOWN && typeof callId === 'string') info.callId = callId
    if (info.message || typeof message === 'string') return info
    const known = (['code', 'status'] as const).flatMap((key) => (key in info ? `${key} ${info[key]}` : []))
    return { ...info, message: `An object with ${known.join(', ') || 'no message'} was thrown.` }
  } catch {
    return { name: 'Error', message: 'A value that cannot be read was thrown.' }
  }
}

export function failedResult(given: Fault, logs: LogLine[]): ExecuteResult {
  const { code, name, message, line, column, stack, hint, cause } = given
  const place = { ...(line !== undefined && { line, column }), ...(stack && { stack }) }
  const failure = { code, name, ...place, ...(hint && { hint }), ...(cause && { cause }) }
  return { result: undefined, error: message || name, logs, failure }
}
