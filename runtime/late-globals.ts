// The globals that V8 adds as it restores a snapshot, or that cannot be kept in one, and so are dealt with in each isolate.
import { defineLazyGlobal, load } from './loader.ts'
import type { TemporalNamespace } from './temporal.ts'

const globals = globalThis as { WebAssembly?: unknown; SharedArrayBuffer?: unknown; Temporal?: TemporalNamespace }

export function tameLateGlobals(): void {
  // No memory limit sees what these two allocate.
  delete globals.WebAssembly
  delete globals.SharedArrayBuffer
  const intl = Intl
  defineLazyGlobal('Intl', () => load<typeof import('./intl.ts')>('intl').tameIntl(intl))
  const temporal = globals.Temporal
  if (temporal)
    defineLazyGlobal('Temporal', () => load<typeof import('./temporal.ts')>('temporal').recordTemporal(temporal))
}
