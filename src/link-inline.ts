// A link to an engine in the caller's own process.
import { setTimeout as sleep } from 'node:timers/promises'
import type { Link, LinkEvents } from './link-types.ts'
import { describeError } from './shared-errors.ts'
import { type FromEngine, PROTOCOL_VERSION } from './shared-protocol.ts'

/** The addon finishes an isolate on another thread, and a process that exits meanwhile can crash. */
const SETTLE_MS = 20

export function startInline(memoryLimit: number, events: LinkEvents): Link {
  const outbox: FromEngine[] = []
  let receive: Link['send'] = () => {}

  const flush = (): void => outbox.splice(0).forEach((message) => void events.onMessage(message))

  // The addon calls in from outside Node's callback scope, where a tool's `process.nextTick` would not run.
  function send(message: FromEngine): void {
    if (outbox.push(message) === 1) setImmediate(flush)
  }

  // Replacing this engine would stop no stuck work and free no memory, so the pool is told of neither.
  const port = { send, backlog: () => false, onStuck() {}, onDisposed() {} }
  const starting = import('./engine-server.ts')
    .then(({ createEngine }) => createEngine(port, memoryLimit))
    .then(
      (engine) => {
        receive = engine.receive
        send({ type: 'ready', protocol: PROTOCOL_VERSION })
        return engine
      },
      (error) => events.onExit({ reason: describeError(error).message, cause: 'unusable' }),
    )

  return {
    pid: undefined,
    // The engine moves bytes into the isolate, which empties their buffer.
    send: (message) =>
      receive(message.type === 'reply' && message.bytes ? { ...message, bytes: message.bytes.slice(0) } : message),
    // It lives exactly as long as its caller, and a new one would free nothing.
    weighSilence: () => 0,
    runsPerLife: Infinity,
    async kill(loss) {
      const engine = await starting
      if (!engine) return
      await engine.close()
      await sleep(SETTLE_MS)
      events.onExit(loss)
    },
  }
}
