// The executions that a sandbox keeps alive for their handler. Each invocation is a turn, and they go one at a time.
import { thrownReply } from './call-payload.ts'
import { neverWaiting } from './call-router.ts'
import { requestToWire, responseFromWire } from './http-wire.ts'
import type { Grant, Settings } from './options-read.ts'
import type { Execution } from './pool-execution.ts'
import { openSpan } from './run-observe.ts'
import { aborted, beginTurn, createLogSink, type Ending, type Turn } from './run-turn.ts'
import { encode } from './shared-codec-encode.ts'
import type { Packet } from './shared-codec-format.ts'
import { asFault, COMPLETED_MESSAGE, type Fault, fault, invalid, outOfMemory, toError } from './shared-errors.ts'
import { MAX_DELAY } from './shared-limits.ts'
import type { FromExecution } from './shared-protocol.ts'
import type { InvokeRequest, Tracer } from './types-core.ts'

type Retained = { execution: Execution; runId: string; grant: Grant }
/** It has a `packet` once its request's body has been read. */
type Invocation = { turn: Turn; packet?: Packet }

const NO_JOURNAL = neverWaiting(
  'it cannot wait for approval without a journal, and an invocation of a handler has none.',
)

const gone = (why: string): Fault =>
  fault('HANDLES_CLOSED', `The retained execution ${why}. Run the program again with retainHandles.`)

const unreadable = ({ message }: { message: string }): Fault => invalid(`The request could not be read: ${message}`)

/** Drives the execution from now on. `forget` is called when nobody needs to find the handler any more. */
function serveHandler({ execution, runId, grant }: Retained, settings: Settings, forget: () => void) {
  const { handlesIdleTimeout, queueLimit } = settings
  const limit = grant.request.guest.payloadLimit
  const waiting = new Set<Invocation>()
  let current: Invocation | undefined
  let idleLog = createLogSink(grant, runId)
  let ended: Fault | undefined
  const isIdle = (): boolean => !current && waiting.size === 0
  const onIdle = (): void => {
    if (isIdle()) close(gone('was idle for too long'))
  }
  const idle = handlesIdleTimeout > MAX_DELAY ? undefined : setTimeout(onIdle, handlesIdleTimeout).unref()

  function close(cause: Fault, later: Fault = cause): void {
    forget()
    clearTimeout(idle)
    if (ended) return
    ended = cause
    execution.end()
    current?.turn.fail(cause)
    for (const { turn } of waiting) turn.fail(later)
  }

  function lose(cause: Fault): void {
    // A memory kill between invocations is kept for the next caller, who would otherwise never learn the cause.
    if (cause.code === 'MEMORY_LIMIT' && isIdle()) ended ??= cause
    else if (current || cause.code === 'HANDLES_CLOSED') close(cause, gone('has ended'))
    else close(gone(`has ended (${cause.message})`), gone('has ended'))
  }

  function next(): void {
    const [first] = waiting
    if (current || ended || !first?.packet) return
    waiting.delete(first)
    current = first
    idleLog = createLogSink(grant, runId)
    first.turn.deadline.start(0)
    execution.invoke(first.packet)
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
      if (waiting.size + (current ? 1 : 0) > queueLimit)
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
      const what = "The handler's response"
      const turn = beginTurn({ grant, runId, signal, what, hooks: NO_JOURNAL, reply: execution.reply, onEnd })
      const invocation: Invocation = { turn }
      waiting.add(invocation)
      requestToWire(request, limit, reading.signal)
        .then((wire) => {
          invocation.packet = encode(wire, { what: 'The request', limit })
          next()
        })
        .catch((error) => turn.fail(asFault(error, unreadable)))
    })
  }

  function invokeInSpan(tracer: Tracer, request: InvokeRequest): Promise<Response> {
    const span = openSpan(tracer, 'isolet.invoke', { attributes: { 'isolet.run.id': runId } })
    const response = span.within(() => invoke(request))
    response.then(
      ({ status }) => span.end(undefined, { 'isolet.outcome': 'success', 'http.response.status_code': status }),
      ({ code }: Fault) => span.end(code, { 'isolet.outcome': code }),
    )
    return response
  }

  /** Timers run on between invocations. */
  function betweenTurns(message: FromExecution): void {
    if (message.type === 'call') execution.reply(message.call, thrownReply(new Error(COMPLETED_MESSAGE)))
    else if (message.type === 'log') idleLog(message.level, message.line)
    else if (message.type === 'done') lose(message.fault ?? gone('has ended'))
  }

  execution.share()
  execution.driveWith({
    onMessage(message) {
      if (current) current.turn.receive(message)
      else if (!ended) betweenTurns(message)
    },
    onLoss({ cause, alone, reason }) {
      if (cause === 'memory' && alone) lose(outOfMemory(grant.request.memoryLimit))
      else lose(fault('HANDLES_CLOSED', `The handler's worker died (${reason}). Run the program again.`))
    },
  })

  return {
    invoke: (request: InvokeRequest) => (grant.tracer ? invokeInSpan(grant.tracer, request) : invoke(request)),
    close,
    isLive: () => !ended,
    isBusy: () => current !== undefined,
  }
}

export function createHandles(settings: Settings) {
  const handlers = new Map<string, ReturnType<typeof serveHandler>>()
  return {
    /** Returns the `executionId`. */
    retain(retained: Retained): string {
      const executionId = crypto.randomUUID()
      const forget = (): void => void handlers.delete(executionId)
      handlers.set(executionId, serveHandler(retained, settings, forget))
      return executionId
    },
    async invoke(request: InvokeRequest): Promise<Response> {
      const { executionId, handle = 'fetch' } = request
      const handler = handlers.get(executionId)
      if (!handler) throw toError(gone('is closed or never existed'))
      if (handle !== 'fetch')
        throw toError(fault('HANDLE_NOT_FOUND', `The handle "${handle}" was not granted. The only one is "fetch".`))
      return handler.invoke(request)
    },
    close: (executionId: string) => handlers.get(executionId)?.close(gone('was closed')),
    closeAll(cause: Fault): void {
      for (const handler of handlers.values()) handler.close(cause)
    },
    retained: () => [...handlers.values()].filter((handler) => handler.isLive()).length,
    invoking: () => [...handlers.values()].filter((handler) => handler.isBusy()).length,
  }
}
