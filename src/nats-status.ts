// What a connection says of itself, for all who use it. Its own iterator cannot be left early, so there is only one.
import type { NatsConnection } from './nats-wire.ts'

export interface Watcher {
  /** The connection has broken or closed, so messages may have been dropped. */
  onDown: () => void
  /** The broker's permissions refused something on this subject. */
  onRefused: (subject: string, message: string) => void
}

interface Status {
  isDown: boolean
  watchers: Set<Watcher>
}

const statuses = new WeakMap<NatsConnection, Status>()

async function follow(connection: NatsConnection, status: Status): Promise<void> {
  function goDown(): void {
    status.isDown = true
    for (const watcher of [...status.watchers]) watcher.onDown()
  }
  for await (const { type, error } of connection.status()) {
    if (type === 'disconnect' || type === 'close') goDown()
    else if (type === 'reconnect') status.isDown = false
    else if (error?.name === 'PermissionViolationError')
      for (const watcher of [...status.watchers]) watcher.onRefused(Reflect.get(error, 'subject'), error.message)
  }
  goDown()
}

export function statusOf(connection: NatsConnection): Status {
  const known = statuses.get(connection)
  if (known) return known
  const status: Status = { isDown: false, watchers: new Set() }
  statuses.set(connection, status)
  // Heartbeats find out the same, only later.
  follow(connection, status).catch(() => {})
  return status
}
