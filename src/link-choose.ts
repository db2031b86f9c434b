// Where a sandbox's engines are, by its options.
import { startInline } from './link-inline.ts'
import { spawnWorker } from './link-process.ts'
import { connectorOf } from './link-remote.ts'
import type { Link, LinkEvents } from './link-types.ts'
import type { Settings } from './options-read.ts'

export interface Engines {
  connect: (events: LinkEvents) => Link
  /** How many may take runs at once. */
  workers: number
  runsPerWorker: number
}

export function chooseEngines(settings: Settings): Engines {
  const { isolation, workers, runsPerWorker, nodePath, memoryLimit } = settings
  const borrow = connectorOf(settings.remote)
  if (borrow) return { connect: (events) => borrow(memoryLimit, events), workers, runsPerWorker }
  if (isolation === 'process')
    return { connect: (events) => spawnWorker(nodePath, memoryLimit, events), workers, runsPerWorker }
  // One engine, with the room that the whole pool would have had.
  return { connect: (events) => startInline(memoryLimit, events), workers: 1, runsPerWorker: workers * runsPerWorker }
}
