// Decides when a worker starts an execution, and keeps the messages behind it in order meanwhile.
import { loopIsStarved } from './engine-event-loop.ts'
import type { Port } from './engine-execution.ts'
import type { Engine } from './engine-server.ts'
import type { StartMessage, ToEngine } from './shared-protocol.ts'

/** Returns what the worker calls in place of the engine's own `receive`. */
export function guardAdmission(engine: Engine, send: Port['send']): Engine['receive'] {
  const waiting = new Set<ToEngine>()

  const mustWait = ({ type }: ToEngine): boolean => type === 'start' && (loopIsStarved() || engine.hasOnlyLeftovers())

  async function startLater(message: StartMessage): Promise<void> {
    // Making an isolate blocks this thread. A burst of them must not keep it from its clocks and from the pings.
    await new Promise(setImmediate)
    // A worker that looks free may still be running what its last program left behind, which could take this one down.
    if (!engine.hasOnlyLeftovers() || (await engine.stopLeftovers())) engine.receive(message)
    else send({ type: 'declined', id: message.id })
  }

  async function drain(): Promise<void> {
    for (const message of waiting) {
      if (message.type === 'start') await startLater(message)
      else engine.receive(message)
      waiting.delete(message)
    }
  }

  return (message) => {
    if (message.type === 'ping' || (waiting.size === 0 && !mustWait(message))) engine.receive(message)
    else if (waiting.add(message).size === 1) void drain()
  }
}
