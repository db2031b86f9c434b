import type { Fault } from './shared-errors.ts'
import type { ExecuteResult, LogLine } from './types.ts'

export function failedResult({ code, name, message, line, column, stack }: Fault, logs: LogLine[]): ExecuteResult {
  const failure = { code, name, ...(line !== undefined && { line, column }), ...(stack && { stack }) }
  return { result: undefined, error: message || name, logs, failure }
}
