// What a model is told of its session after a program.
import type { ExecuteResult } from './types.ts'

const START_AGAIN = 'Declare again what you need, but do not repeat a call that had an effect.'

const isHeldUp = ({ failure, error }: ExecuteResult): boolean =>
  failure?.code === 'CONFLICT' && Boolean(error?.includes('suspended run'))

/** The sandbox's own words name the run and ask for a resume, and neither is for a model. */
export function withoutRunId(outcome: ExecuteResult): ExecuteResult {
  if (!outcome.failure || !isHeldUp(outcome)) return outcome
  const error = `This program did not run, because an earlier one still waits for approval. None can run until that is decided, so tell the user and do not try again.`
  return { ...outcome, error }
}

/** `announced` says that the description tells of the session. */
export function sessionNote(outcome: ExecuteResult, announced: boolean): string | undefined {
  const { state, failure } = outcome
  if (outcome.suspended || isHeldUp(outcome)) return undefined
  if (failure?.code === 'SESSION_LOST')
    return `The variables of earlier programs are lost, and this one did not run. ${START_AGAIN}`
  if (state === 'lost') return `All variables are lost, those of earlier programs too. ${START_AGAIN}`
  if (state === 'rolled-back')
    return 'The variables were rolled back to what they were before this program. Any tool calls that it made still stand.'
  return state && !announced
    ? 'Top-level variables persist, so the next program can use them. A function that is only declared is not run.'
    : undefined
}
