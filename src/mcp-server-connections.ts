// The transports of one code server, and their sessions.
//
// They are held weakly. Stateless HTTP makes one for each request, and need not say when it is done with it.
import type { Sandbox } from './index.ts'
import type { McpTransport } from './mcp-transport.ts'

interface Connection {
  /** The connection's own session, which is named on first use. */
  claimSession: () => string
  /** Forgets the transport and its session. */
  release: () => void
}

const abandoned = new FinalizationRegistry<() => void>((release) => release())

export function trackConnections(sandbox: Sandbox) {
  const transports = new Map<WeakRef<McpTransport>, Connection['release']>()
  const forgetting = new Set<Promise<unknown>>()

  /** A function of its own, so that no closure in it can hold the transport. */
  function track(transport: WeakRef<McpTransport>): Connection {
    let session: string | undefined
    function claimSession(): string {
      session ??= `mcp-${crypto.randomUUID()}`
      return session
    }
    function release(): void {
      transports.delete(transport)
      abandoned.unregister(transport)
      if (!session) return
      const done: Promise<unknown> = sandbox
        .closeSession(session)
        .catch((error) => transport.deref()?.onerror?.(error))
        .finally(() => forgetting.delete(done))
      forgetting.add(done)
      session = undefined
    }
    transports.set(transport, release)
    return { claimSession, release }
  }

  function add(transport: McpTransport): Connection {
    const weak = new WeakRef(transport)
    const connection = track(weak)
    abandoned.register(transport, connection.release, weak)
    return connection
  }

  async function close(): Promise<void> {
    await Promise.all([...transports].map(([each, release]) => (each.deref() ?? { close: release }).close()))
    await Promise.all(forgetting)
  }

  return { add, close }
}
