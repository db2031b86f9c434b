// Executions kept alive for their handler, and the invocations of each, one at a time.

import { thrownReply } from './call-tool.ts'
import { requestToWire, responseFromWire } from './http-wire.ts'
import type { Grant } from './options-read.ts'
import { createLogSink } from './run-logs.ts'
import { aborted, beginTurn, type Ending, type Turn } from './run-turn.ts'
import { encode } from './shared-codec-encode.ts'
import type { Packet } from './shared-codec-format.ts'
import { asFault, COMPLETED_MESSAGE, type Fault, fault, invalid, toError } from './shared-errors.ts'
import { type Link, MAX_DELAY, type Reply, type RunMessage } from './shared-protocol.ts'
import type { InvokeRequest } from './types.ts'

interface Execution {
  id: number
  runId: string
  grant: Grant
  send: Link['send']
}

export interface Retained {
  executionId: string
  receive: (message: RunMessage) => void
  /** The execution is gone from its worker. */
  lose: (cause: Fault) => void
}

export interface Handles {
  retain: (execution: Execution) => Retained
  invoke: (request: InvokeRequest) => Promise<Response>
  close: (executionId: string, cause?: Fault) => void
  closeAll: (cause: Fault) => void
  retained: () => number
  invoking: () => number
}

interface Invocation {
  turn: Turn
  /** The request, once its body has been read. */
  packet?: Packet
}

interface Entry {
  invoke: (request: InvokeRequest) => Promise<Response>
  close: (cause: Fault) => void
  isLive: () => boolean
  isBusy: () => boolean
}

const gone = (why: string): Fault =>
  fault('HANDLES_CLOSED', `The retained execution ${why}. Run the program again with retainHandles.`)

function keep(
  { id, runId, grant, send }: Execution,
  idleTimeout: number,
  queueLimit: number,
  forget: () => void,
): Entry & Omit<Retained, 'executionId'> {
  const limit = grant.request.guest.payloadLimit
  const waiting = new Set<Invocation>()
  let current: Invocation | undefined
  let log = createLogSink(grant, runId)
  let ended: Fault | undefined
  const onIdle = (): void => {
    if (!current && waiting.size === 0) close(gone('was idle for too long'))
  }
  const idle = idleTimeout > MAX_DELAY ? undefined : setTimeout(onIdle, idleTimeout).unref()

  function close(cause: Fault, later: Fault = cause): void {
    forget()
    clearTimeout(idle)
    if (ended) return
    ended = cause
    send({ type: 'end', id })
    current?.turn.fail(cause)
    for (const { turn } of waiting) turn.fail(later)
  }

  function lose(cause: Fault): void {
    // A memory kill between invocations is kept for the next caller, who would otherwise never learn the cause.
    if (cause.code === 'MEMORY_LIMIT' && !current && waiting.size === 0) ended ??= cause
    else
      close(
        current || cause.code === 'HANDLES_CLOSED' ? cause : gone(`has ended (${cause.message})`),
        gone('has ended'),
      )
  }

  function next(): void {
    const [first] = waiting
    if (current || ended || !first?.packet) return
    waiting.delete(first)
    current = first
    log = createLogSink(grant, runId)
    first.turn.deadline.resume()
    send({ type: 'invoke', id, ...first.packet })
  }

  function leave(invocation: Invocation, { retained }: Ending): void {
    waiting.delete(invocation)
    if (current === invocation) {
      current = undefined
      // Only disposal stops a handler that did not answer by itself.
      if (!retained) close(gone('was ended by an earlier invocation'))
    }
    if (!ended) idle?.refresh()
    next()
  }

  function invoke({ request, signal }: InvokeRequest): Promise<Response> {
    return new Promise((resolve, reject) => {
      const refusal = ended ?? (signal?.aborted ? aborted(signal) : undefined)
      if (ended) close(ended)
      if (refusal) throw toError(refusal)
      if (waiting.size + Number(Boolean(current)) > queueLimit)
        throw toError(fault('BUSY', `The handler's queueLimit of ${queueLimit} is reached. Try again later.`))
      const reading = new AbortController()
      const onEnd = (ending: Ending): void => {
        reading.abort()
        leave(invocation, ending)
        try {
          if (ending.fault) throw ending.fault
          resolve(responseFromWire(ending.value))
        } catch (error) {
          reject(toError(asFault(error, ({ message }) => fault('THROWN', message, 'TypeError'))))
        }
      }
      const reply = (call: number, answer: Reply): void => send({ type: 'reply', id, call, ...answer })
      const invocation: Invocation = {
        turn: beginTurn({ grant, runId, signal, what: "The handler's response", reply, onEnd }),
      }
      waiting.add(invocation)
      requestToWire(request, limit, reading.signal)
        .then((wire) => {
          invocation.packet = encode(wire, { what: 'The request', limit })
          next()
        })
        .catch((error) =>
          invocation.turn.fail(asFault(error, ({ message }) => invalid(`The request could not be read: ${message}`))),
        )
    })
  }

  function receive(message: RunMessage): void {
    if (ended) return
    if (message.type === 'log') {
      const write = (): void => log(message.level, message.line)
      if (current) current.turn.inContext(write)
      else write()
    } else if (current) current.turn.receive(message)
    else if (message.type === 'done') lose(message.fault ?? gone('has ended'))
    else if (message.type === 'call' || message.type === 'fetch')
      send({ type: 'reply', id, call: message.call, ...thrownReply(new Error(COMPLETED_MESSAGE)) })
  }

  return { invoke, close, lose, receive, isLive: () => !ended, isBusy: () => current !== undefined }
}

export function createHandles(idleTimeout: number, queueLimit: number): Handles {
  const entries = new Map<string, Entry>()
  return {
    retain(execution) {
      const executionId = crypto.randomUUID()
      const entry = keep(execution, idleTimeout, queueLimit, () => entries.delete(executionId))
      entries.set(executionId, entry)
      return { executionId, receive: entry.receive, lose: entry.lose }
    },
    async invoke(request) {
      const { executionId, handle = 'fetch' } = request
      const entry = entries.get(executionId)
      if (!entry) throw toError(gone('is closed or never existed'))
      if (handle !== 'fetch')
        throw toError(fault('HANDLE_NOT_FOUND', `The handle "${handle}" was not granted. The only one is "fetch".`))
      return entry.invoke(request)
    },
    close: (executionId) => entries.get(executionId)?.close(gone('was closed')),
    closeAll(cause) {
      for (const entry of entries.values()) entry.close(cause)
    },
    retained: () => [...entries.values()].filter((entry) => entry.isLive()).length,
    invoking: () => [...entries.values()].filter((entry) => entry.isBusy()).length,
  }
}
