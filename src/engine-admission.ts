// Decides when a worker starts an execution. One that looks free may still be running what its last program left
// behind, which could take the next one down.
import type { Port } from './engine-execution.ts'
import type { Engine } from './engine-server.ts'
import type { StartMessage, ToEngine } from './shared-protocol.ts'

/** Returns what the worker calls in place of the engine's own `receive`. */
export function guardAdmission(engine: Engine, send: Port['send']): Engine['receive'] {
  const waiting = new Set<number>()

  async function startWhenClear(message: StartMessage): Promise<void> {
    const { id } = message
    waiting.add(id)
    const clear = await engine.stopLeftovers()
    if (waiting.delete(id) && clear) engine.receive(message)
    else send({ type: 'declined', id })
  }

  return (message: ToEngine) => {
    if (message.type === 'start' && waiting.size === 0 && engine.hasOnlyLeftovers()) void startWhenClear(message)
    else if (message.type === 'end' && waiting.has(message.id)) waiting.delete(message.id)
    else engine.receive(message)
  }
}
