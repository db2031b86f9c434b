// The engine: it takes the protocol's messages and runs executions, wherever it is hosted.
import { loadAddon } from './addon.ts'
import { type Execution, type Port, startExecution } from './execution.ts'
import { createGuest, type Guest } from './isolate.ts'
import { asFault } from './launch.ts'
import type { ToEngine } from './protocol.ts'

/** JavaScript stops within a millisecond of disposal. Work that is still going after this many is native. */
const STUCK_AFTER = 100
/** Making an isolate blocks this thread, so it waits for a short run to be answered, but no longer than this, in ms. */
const SPARE_AFTER = 20

export interface Engine {
  receive: (message: ToEngine) => void
  /** The memory limit, in MB, of each isolate that has been given a run and has not yet stopped. */
  limits: () => number[]
  close: () => Promise<void>
}

type Run = Extract<ToEngine, { type: 'run' }>

/** Resolves when the engine has passed its probes and holds a spare isolate with this memory limit. */
export async function createEngine(port: Port, usualLimit: number, onBuried: () => void = () => {}): Promise<Engine> {
  const addon = await loadAddon()
  const executions = new Map<number, Execution>()
  const occupied = new Set<Guest>()
  const burials = new Set<Promise<void>>()
  let spare: { memoryLimit: number; guest: Promise<Guest> } | undefined
  let lastLimit = usualLimit
  let stuck = 0
  let closed = false

  function makeSpare(): void {
    if (spare || closed) return
    spare = { memoryLimit: lastLimit, guest: createGuest(addon, lastLimit) }
    // Whoever takes it hears of a failure.
    spare.guest.catch(() => {})
  }
  const spareTimer = setTimeout(makeSpare, SPARE_AFTER).unref()

  function takeSpare(): typeof spare {
    const taken = spare
    spare = undefined
    return taken
  }

  const discard = (unused: typeof spare): Promise<void> | undefined =>
    unused?.guest.then((guest) => guest.dispose()).catch(() => {})

  function takeGuest(memoryLimit: number): Promise<Guest> {
    const taken = takeSpare()
    lastLimit = memoryLimit
    spareTimer.refresh()
    if (taken?.memoryLimit === memoryLimit) return taken.guest
    discard(taken)
    return createGuest(addon, memoryLimit)
  }

  function changeStuck(change: number): void {
    stuck += change
    if (stuck === (change > 0 ? 1 : 0)) port.send({ type: 'stuck', stuck: stuck > 0 })
  }

  function bury(id: number, guest: Guest, stop: () => Promise<unknown>, now: boolean): Promise<void> {
    executions.delete(id)
    const burial = new Promise<void>((resolve) => {
      const begin = async (): Promise<void> => {
        let late = false
        const timer = setTimeout(() => {
          late = true
          changeStuck(1)
          resolve()
        }, STUCK_AFTER)
        // The spare comes first: the next run waits for it, and nothing waits for the disposal.
        if (!now) makeSpare()
        await stop()
        clearTimeout(timer)
        occupied.delete(guest)
        if (late) changeStuck(-1)
        onBuried()
        resolve()
      }
      if (now) void begin()
      else setImmediate(begin)
    })
    burials.add(burial)
    return burial.then(() => void burials.delete(burial))
  }

  async function run({ id, request, spent }: Run): Promise<void> {
    const began = performance.now()
    // Only an `end` can arrive while the isolate is being made.
    let abandoned = false
    executions.set(id, () => {
      abandoned = true
    })
    try {
      const guest = await takeGuest(request.memoryLimit)
      occupied.add(guest)
      const host = { ...port, bury: (stop: () => Promise<unknown>, now: boolean) => bury(id, guest, stop, now) }
      const execution = startExecution(host, guest, id, request, spent + performance.now() - began)
      executions.set(id, execution)
      if (abandoned) execution({ type: 'end', id })
    } catch (error) {
      executions.delete(id)
      const fault = { ...asFault(error), code: 'ENGINE_UNAVAILABLE', name: 'EngineUnavailableError' } as const
      port.send({ type: 'done', id, retained: false, text: '', fault })
    }
  }

  makeSpare()
  await spare?.guest

  return {
    receive(message) {
      if (message.type === 'run') void run(message)
      else if (message.type === 'ping') port.send({ type: 'pong' })
      else executions.get(message.id)?.(message)
    },
    limits: () => [...occupied].map(({ memoryLimit }) => memoryLimit),
    async close() {
      closed = true
      for (const [id, execution] of executions) execution({ type: 'end', id })
      await Promise.all([discard(takeSpare()), ...burials])
    },
  }
}
