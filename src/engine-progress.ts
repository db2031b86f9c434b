// Reports an execution's progress to the caller's side, whose journal is all that survives this worker.
import type { Trace } from './engine-trace.ts'
import type { FromExecution, Progress } from './shared-protocol.ts'

export interface Reporter {
  noteModule: (name: string) => void
  /** What to send along with a message. Call it only while serving the guest, whose readings are then all in. */
  take: () => Progress
  /** Likewise. Sends the trace by itself once it has grown, so that a quiet program's does not pile up here. */
  relieve: () => void
}

export function createReporter(
  id: number,
  trace: Trace,
  spent: () => number,
  send: (message: FromExecution) => void,
): Reporter {
  const known = new Set<string>()
  let modules: string[] | undefined

  function take(): Progress {
    const pieces = trace.takePieces()
    const progress = { id, spent: spent(), trace: pieces.pop(), modules }
    for (const piece of pieces) send({ type: 'progress', ...progress, trace: piece })
    modules = undefined
    return progress
  }

  return {
    noteModule(name) {
      if (known.has(name)) return
      known.add(name)
      modules ??= []
      modules.push(name)
    },
    take,
    relieve: () => void (trace.hasFullPiece() && send({ type: 'progress', ...take() })),
  }
}
