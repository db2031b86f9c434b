// One call of `resume`, up to the point where there is a program to go on with.
import { loadRun, replayFailed, type StoredRun } from './journal-load.ts'
import { callIdOf } from './journal-records.ts'
import { openRunStore } from './journal-store.ts'
import { conflict } from './journal-writer.ts'
import { type ResumeGrant, resumedGrant } from './options-resume.ts'
import { aborted, onAbort } from './run-abort.ts'
import { workerLost } from './run-crash.ts'
import type { Run, RunContext } from './run-program.ts'
import { failedResult } from './run-result.ts'
import { SESSION_PREFIX } from './session-shelf.ts'
import { asFault, type Fault, invalid } from './shared-errors.ts'
import type { ExecuteResult, Store } from './types.ts'

/** The outcome of a stored run that is not to be started, if it is such a one. */
function outcomeWithoutRunning({ runId, decisions, grant }: ResumeGrant, stored: StoredRun): ExecuteResult | undefined {
  const { calls, outcome, last, logs, program } = stored
  const known = new Set(calls.map((call) => callIdOf(runId, call)))
  const stranger = [...decisions.keys()].find((callId) => !known.has(callId))
  if (stranger !== undefined) {
    const advice = "Use the callIds in the outcome's suspended.pending."
    return failedResult(
      invalid(`The run never made a call with the id ${JSON.stringify(stranger.slice(0, 80))}. ${advice}`),
      [],
    )
  }
  if (outcome) return outcome
  if (last.lease > Date.now()) return failedResult(conflict(), [])
  if (last.dropped)
    return failedResult(workerLost(`The run was interrupted, and cannot go on, because ${last.dropped}.`), logs)
  // Surely a slip, and one that would spend each approval on a tool that is not found.
  if (grant.providers.size > 0 || program.guest.providers.length === 0) return undefined
  const advice = 'Give resume, or its sandbox, the providers and the approve that execute had.'
  return failedResult(invalid(`The run has tools, and this resume grants none. ${advice}`), [])
}

export function createResume(
  store: Store,
  createRun: (context: RunContext) => Run,
  asked: ResumeGrant,
  onResult: (result: ExecuteResult) => void,
): Run {
  const { runId, decisions, grant } = asked
  const { signal } = grant
  const stopListening = signal && onAbort(signal, () => fail(aborted(signal)))
  let reading = true
  let run: Run | undefined

  /** Returns whether it was still reading. */
  function stopReading(): boolean {
    if (!reading) return false
    reading = false
    stopListening?.()
    return true
  }

  function fail(fault: Fault): void {
    if (stopReading()) onResult(failedResult(fault, []))
    else run?.fail(fault)
  }

  function goOn(entries: Uint8Array[]): void {
    if (!reading) return
    const stored = loadRun(runId, runId.startsWith(SESSION_PREFIX) ? [] : entries)
    const outcome = outcomeWithoutRunning(asked, stored)
    const resumed = resumedGrant(asked, stored.program, stored.modules)
    stopReading()
    if (outcome) onResult(outcome)
    else run = createRun({ runId, grant: resumed, onResult, past: { stored, decisions } })
    run?.submit()
  }

  function submit(): void {
    openRunStore(store, runId, grant.wallTimeout)
      .read()
      .then(goOn)
      .catch((error) => fail(asFault(error, ({ message }) => replayFailed(message))))
  }

  return { submit, fail, isPlaced: () => run?.isPlaced() ?? false }
}
