import type { Grant } from './options-read.ts'
import { notify } from './run-observers.ts'
import { LINE_COST } from './shared-limits.ts'
import type { LogLevel } from './shared-protocol.ts'
import type { LogLine } from './types.ts'

/** Room for the sandbox's own warnings, which are not charged to the program. */
const WARNINGS = 4096

/** Passes on the lines of one run or invocation. The guest holds the limit; this repeats it for a worker that does not. */
export function createLogSink(
  { layers, request }: Grant,
  runId: string,
  logs?: LogLine[],
): (level: LogLevel, text: string) => void {
  let room = request.guest.consoleLimit + WARNINGS
  return (level, text) => {
    room -= LINE_COST + text.length
    if (room < 0) return
    logs?.push({ level, text })
    notify(layers, 'onLog', { runId, level, text })
  }
}
