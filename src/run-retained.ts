// The executions that a sandbox keeps alive for their handler, by id.
import { gone, type Handler, type HandlerLimits, type Retained, serveHandler } from './run-invoke.ts'
import { type Fault, fault, toError } from './shared-errors.ts'
import type { InvokeRequest } from './types.ts'

export interface Handles {
  /** Returns the `executionId`. */
  retain: (retained: Retained) => string
  invoke: (request: InvokeRequest) => Promise<Response>
  close: (executionId: string) => void
  closeAll: (cause: Fault) => void
  retained: () => number
  invoking: () => number
}

export function createHandles(limits: HandlerLimits): Handles {
  const handlers = new Map<string, Handler>()
  return {
    retain(retained) {
      const executionId = crypto.randomUUID()
      const forget = (): void => void handlers.delete(executionId)
      handlers.set(executionId, serveHandler(retained, limits, forget))
      return executionId
    },
    async invoke(request) {
      const { executionId, handle = 'fetch' } = request
      const handler = handlers.get(executionId)
      if (!handler) throw toError(gone('is closed or never existed'))
      if (handle !== 'fetch')
        throw toError(fault('HANDLE_NOT_FOUND', `The handle "${handle}" was not granted. The only one is "fetch".`))
      return handler.invoke(request)
    },
    close: (executionId) => handlers.get(executionId)?.close(gone('was closed')),
    closeAll(cause) {
      for (const handler of handlers.values()) handler.close(cause)
    },
    retained: () => [...handlers.values()].filter((handler) => handler.isLive()).length,
    invoking: () => [...handlers.values()].filter((handler) => handler.isBusy()).length,
  }
}
