// One program of a session, from the lease that lets it run to the entry that keeps its variables.
import type { JournalRecord } from './journal-records.ts'
import { workerLost } from './run-crash.ts'
import { createRun, type Facilities, type Run, type RunContext, type Seat } from './run-program.ts'
import { failedResult } from './run-result.ts'
import type { SessionIsolate } from './session-isolate.ts'
import { type Bookmark, type Lease, takeLease } from './session-lease.ts'
import { offerUp, openShelf } from './session-shelf.ts'
import type { Transcript } from './session-steps.ts'
import { asFault, type Fault, fault } from './shared-errors.ts'
import type { ExecuteResult, SessionState } from './types.ts'

export interface Session {
  name: string
  isolate: SessionIsolate
  bookmark: Bookmark | undefined
  writerId: string
}

/** How the session's line keeps hold of a program whose turn has come. */
export interface Watch {
  /** Whether its caller has had an answer already. */
  isAnswered: () => boolean
  answer: (outcome: ExecuteResult) => void
  fail: (fault: Fault) => void
  /** The run takes over the caller's signal and the deadline. */
  onRun: (run: Run) => void
}

const notBroughtBack = (why: string): string => `The session's variables could not be brought back, because ${why}.`

/** Never rejects. Gives nothing if the caller was answered before the program could start. */
export async function runInSession(
  facilities: Facilities,
  session: Session,
  { runId, grant, past }: Omit<RunContext, 'onResult'>,
  watch: Watch,
): Promise<ExecuteResult | undefined> {
  const { name, isolate, writerId } = session
  const { keepFor, wallTimeout, askedAt = performance.now() } = grant
  const shelf = openShelf(facilities.store, name, askedAt + wallTimeout - performance.now())
  /** A resumed run that does not end stays suspended, with all that it has done. */
  const unmoved: SessionState = past ? 'kept' : 'rolled-back'
  const own = facilities.store === facilities.budget.memoryStore ? facilities.budget.memoryStore : undefined
  let lost = false
  let transcript: Transcript | undefined
  let stored = false

  function onLost(why: string, hasRun: boolean): Fault {
    if (past) return fault('REPLAY_FAILED', `${notBroughtBack(why)} The run is still suspended.`)
    lost = true
    if (hasRun) return workerLost(`The worker died. ${notBroughtBack(why)}`)
    return fault('SESSION_LOST', `${notBroughtBack(why)} The program did not run, and the next one starts afresh.`)
  }

  function run(lease: Lease): Promise<ExecuteResult> {
    const { tally } = lease
    const { request } = grant
    const memoryLimit = isolate.warmLimit() ?? tally.memoryLimit ?? request.memoryLimit
    const guest = tally.dropped ? { ...request.guest, traced: false } : request.guest
    const seat: Seat = {
      execution: isolate.lend(lease, (why) => onLost(why, started.hasBeenSeen())),
      used: tally.size,
      dropped: tally.dropped,
      stateOf: (kept) => (kept ? 'kept' : lost || tally.dropped ? 'lost' : 'rolled-back'),
      onTranscript: (given) => (transcript = given),
      onStored: () => (stored = true),
    }
    // A caller may be on Node 20, which has no Promise.withResolvers.
    let onResult!: (result: ExecuteResult) => void
    const promise = new Promise<ExecuteResult>((resolve) => (onResult = resolve))
    const fitted = { ...grant, request: { ...request, guest, memoryLimit } }
    const started = createRun(facilities, { runId, grant: fitted, past, seat, onResult })
    watch.onRun(started)
    started.submit()
    return promise
  }

  async function commit(lease: Lease, outcome: ExecuteResult | undefined): Promise<void> {
    const ended = outcome && !outcome.suspended && (!past || stored)
    const kept = ended && outcome.state === 'kept' && transcript ? { runId, run: transcript } : undefined
    const records: JournalRecord[] = []
    if (past ? ended : outcome?.suspended) records.push({ type: past ? 'settled' : 'suspended', runId })
    // The isolate may hold a program that will not count.
    if (transcript && !kept) isolate.end()
    const regret = !past && (kept || outcome?.suspended)
    session.bookmark = await lease.commit(records, kept, regret ? [{ type: 'withdrawn', runId }] : [])
    if (!session.bookmark.tally.suspended) offerUp(facilities.budget, name, lease.log, writerId, Date.now() + keepFor)
  }

  async function conclude(lease: Lease, given: ExecuteResult | undefined): Promise<ExecuteResult | undefined> {
    const outcome = given && { ...given, state: past && !stored ? unmoved : (given.state ?? unmoved) }
    // This store cannot fail and nobody else reads it, so only the session's next program need wait for the entry.
    if (own && outcome?.state === 'kept' && !outcome.suspended && !past) {
      watch.answer(outcome)
      await new Promise(setImmediate)
    }
    try {
      if (outcome?.state !== 'lost') await commit(lease, outcome)
      else {
        lease.abandon()
        await shelf.clear()
      }
      return outcome
    } catch (error) {
      isolate.end()
      // These outcomes stand without the entry: the next program finds out for itself.
      if (!outcome || past || outcome.state !== 'kept') return outcome
      return { ...failedResult(error as Fault, outcome.logs), state: lease.tally.dropped ? 'lost' : unmoved }
    }
  }

  const known = session.bookmark
  session.bookmark = undefined
  let lease: Lease
  try {
    lease = await takeLease({ shelf, known, writerId, keepFor, resuming: past && runId, onLost: watch.fail, own })
  } catch (error) {
    const cause = asFault(error, ({ message }) => fault('REPLAY_FAILED', `The session cannot be opened: ${message}`))
    return { ...failedResult(cause, []), state: cause.code === 'SESSION_LOST' ? 'lost' : unmoved }
  }
  if (!lease.isUnchanged) isolate.end()
  return conclude(lease, watch.isAnswered() ? undefined : await run(lease))
}
