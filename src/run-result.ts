import type { Fault } from './shared-errors.ts'
import type { ExecuteResult, LogLine, Suspended } from './types.ts'

export function failedResult(
  { code, name, message, line, column, stack }: Fault,
  logs: LogLine[],
  suspended?: Suspended,
): ExecuteResult {
  const failure = { code, name, ...(line !== undefined && { line, column }), ...(stack && { stack }) }
  return { result: undefined, error: message || name, logs, failure, ...(suspended && { suspended }) }
}
