import type { Fault } from './shared-errors.ts'
import type { ExecuteResult, LogLine, Suspended } from './types.ts'

export function failedResult(
  { code, name, message, line, column, stack, hint, cause }: Fault,
  logs: LogLine[],
  suspended?: Suspended,
): ExecuteResult {
  const place = { ...(line !== undefined && { line, column }), ...(stack && { stack }) }
  const failure = { code, name, ...place, ...(hint && { hint }), ...(cause && { cause }) }
  return { result: undefined, error: message || name, logs, failure, ...(suspended && { suspended }) }
}
