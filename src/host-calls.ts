// The tool calls and fetches of one run or invocation: how many, which are open, and when the clock waits for them.
import { encode } from './codec-encode.ts'
import type { Deadline } from './deadline.ts'
import { type Fault, fault, tooManyCalls } from './errors.ts'
import { notify } from './observers.ts'
import { admit } from './payload.ts'
import { type CallMessage, type FetchMessage, MAX_IN_FLIGHT, type Reply } from './protocol.ts'
import { type CallScope, serveToolCall, thrownReply } from './tool-call.ts'

interface HostCalls {
  /** Returns the fault that ends the run, if this call is one too many. */
  serve: (message: CallMessage | FetchMessage) => Fault | undefined
  cancel: (call: number) => void
  close: () => void
}

interface OpenCall {
  waits: boolean
  fetch: AbortController | undefined
}

export function createHostCalls(
  scope: CallScope,
  deadline: Deadline,
  send: (call: number, reply: Reply) => unknown,
): HostCalls {
  const { grant, runId } = scope
  const { countHostWaits, guest } = grant.request
  const open = new Map<number, OpenCall>()
  let made = 0
  let waits = 0

  function reply(call: number, answer: Reply): void {
    const entry = open.get(call)
    if (!entry) return
    open.delete(call)
    const leaving = send(call, answer)
    if (entry.fetch && leaving instanceof Promise) grant.outbound.holdUntil?.(leaving)
    if (!entry.waits || --waits > 0) return
    if (!countHostWaits) deadline.resume()
    notify(grant.layers, 'onHostWaitChanged', { runId, waiting: false })
  }

  async function serveFetch(message: FetchMessage, signal: AbortSignal): Promise<void> {
    const limit = guest.payloadLimit
    const attempt = (make: () => Reply): void => {
      try {
        reply(message.call, make())
      } catch (error) {
        reply(message.call, thrownReply(error))
      }
    }
    try {
      const response = await grant.outbound.perform(admit(message, 'The outbound request', limit), signal)
      scope.later(() =>
        attempt(() => ({ form: 'value', ...encode(response, { what: 'The outbound response', limit }) })),
      )
    } catch (error) {
      attempt(() => thrownReply(error))
    }
  }

  return {
    serve(message) {
      // The guest's runtime holds both of these bounds; they are repeated for a worker that is no longer ours.
      if (++made > guest.callLimit) return tooManyCalls(guest.callLimit)
      if (open.size >= MAX_IN_FLIGHT || open.has(message.call))
        return fault('WORKER_LOST', 'The worker broke the protocol, so the run was ended.')
      const fetch = message.type === 'fetch' ? new AbortController() : undefined
      // A native fetch goes where the program chose, so its time is the program's.
      const entry = { waits: !fetch || grant.outbound.mode === 'function', fetch }
      open.set(message.call, entry)
      if (entry.waits) {
        if (!countHostWaits) deadline.pause(message.spent)
        if (waits++ === 0) notify(grant.layers, 'onHostWaitChanged', { runId, waiting: true })
      }
      if (message.type === 'call') void serveToolCall(scope, message, (answer) => reply(message.call, answer))
      else if (fetch) void serveFetch(message, fetch.signal)
      return undefined
    },
    cancel(call) {
      const fetch = open.get(call)?.fetch
      if (!fetch) return
      fetch.abort()
      reply(call, thrownReply(fetch.signal.reason))
    },
    close() {
      const fetches = [...open.values()].map(({ fetch }) => fetch)
      open.clear()
      for (const fetch of fetches) fetch?.abort()
      grant.outbound.release?.()
      if (waits > 0) notify(grant.layers, 'onHostWaitChanged', { runId, waiting: false })
    },
  }
}
