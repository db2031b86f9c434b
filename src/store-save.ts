// Takes a run's journal to its store: as it grows while the run holds its lease, and else only when the run suspends.
import type { Journal } from './journal-budget.ts'
import { sizeOf } from './journal-format.ts'
import type { Program } from './run-program.ts'
import { type ErrorCode, type Fault, failedResult, fault } from './shared-errors.ts'
import { isAttachment } from './shared-specifier.ts'
import { outcomeRecord, type StoredRecord } from './store-format.ts'
import { loadRun } from './store-load.ts'
import { programRecordOf } from './store-options.ts'
import type { Facilities, RunContext } from './store-run.ts'
import { type Batch, briefly, createWriter } from './store-writer.ts'
import type { ExecuteResult } from './types.ts'

/** These say nothing of the program, so the run can be resumed again. */
const INTERRUPTIONS: (ErrorCode | undefined)[] = ['STORE_FAILED', 'CLOSED', 'ENGINE_UNAVAILABLE', 'BUSY']

const DELETED = fault('RUN_NOT_FOUND', 'The run was deleted from its store, or expired, while it was under way.')

export function createSaver(
  { budget, memoryStore, storeUntil }: Facilities,
  { runId, grant, past, stored }: RunContext,
  journal: Journal<StoredRecord>,
  { turn, recovery }: Program,
) {
  const store = storeUntil((grant.askedAt ?? performance.now()) + grant.wallTimeout)
  const writer = createWriter(store, runId, grant.keepFor, past?.entryCount ?? 0, nextBatch)
  /** Calls whose start is being noted. */
  const unstarted = new Set<number>()
  let written = past?.records.length ?? 0
  let modulesWritten = -1

  const unwritten = (): StoredRecord[] => journal.records()?.slice(written) ?? []
  const loadedModules = () =>
    grant.request.modules.filter((spec) => isAttachment(spec) || recovery.modules.has(spec[0]))

  /** A journal in memory leaves the code and the modules to the request. One that is stored needs its own. */
  function completeJournal(): void {
    if (recovery.modules.size === modulesWritten) return
    modulesWritten = recovery.modules.size
    const records = journal.records() ?? []
    const kept = new Set(records.flatMap((record) => (record.type === 'module' ? record.name : [])))
    if (!records.some(({ type }) => type === 'program')) journal.add(programRecordOf(grant))
    for (const [name, kind, text] of loadedModules())
      if (!kept.has(name)) journal.add({ type: 'module', name, kind, text })
  }

  /** Readies the journal for a suspension, or drops it if there is no room for one. */
  function prepareToSuspend(): void {
    completeJournal()
    const size = unwritten().reduce((sum, record) => sum + sizeOf(record), 0)
    if (memoryStore && !memoryStore.hasRoomToSuspend(size)) journal.drop(budget.whyFull)
  }

  function nextBatch(): Batch {
    completeJournal()
    const records = unwritten()
    // Even a run that has lost its journal needs its program in the store.
    if (written === 0 && journal.whyDropped()) records.push(programRecordOf(grant))
    written += records.length
    return { records, mark: recovery.mark(), dropped: journal.whyDropped() }
  }

  /** Stores what is new, and takes or renews the lease. A failure ends the run. */
  const flush = (): Promise<void> => writer.flush().catch(turn.fail)

  async function takeLease(): Promise<void> {
    writer.keepRenewing(turn.fail)
    await writer.flush().then(() => (stored.phase = 'stored'), turn.fail)
  }

  /** Resolves once the store says that the call may have had its effect. */
  async function recordStart(call: number): Promise<void> {
    if (turn.isOver()) throw new Error('The run has ended.')
    unstarted.add(call)
    journal.add({ type: 'started', call })
    await writer.flush().catch((fault) => {
      turn.fail(fault)
      throw fault
    })
    unstarted.delete(call)
  }

  /** An append was refused. If no other attempt has the run, it has been cancelled or deleted. */
  async function explainConflict(outcome: ExecuteResult): Promise<ExecuteResult> {
    try {
      const run = await loadRun(store, runId)
      if (run && run.outcome?.failure?.code !== 'ABORTED') return outcome
      stored.phase = run ? 'ended' : 'absent'
      return run?.outcome ?? failedResult(DELETED, outcome.logs)
    } catch {
      return outcome
    }
  }

  /** Lets go of a run that has neither ended nor suspended. */
  async function interrupt(outcome: ExecuteResult, batch: Batch): Promise<ExecuteResult> {
    const code = outcome.failure?.code
    if (!past && code !== 'STORE_FAILED' && !recovery.hasBeenSeen()) {
      // It has done nothing, so it should hold neither its name nor its session.
      await briefly(writer.settled().then(() => (writer.entryCount() > 0 ? store.delete(runId) : undefined)))
      stored.phase = 'absent'
      return outcome
    }
    // A store that hangs uses up the `wallTimeout`, and is then the cause to name.
    const cause = code === 'TIMEOUT' && (await writer.settled().catch((fault: Fault) => fault))
    await writer.release(batch)
    if (writer.entryCount() > 0) stored.phase = 'stored'
    return cause ? failedResult(cause, outcome.logs) : outcome
  }

  async function finish(outcome: ExecuteResult, batch: Batch): Promise<ExecuteResult> {
    const ending = outcome.suspended ? [] : [outcomeRecord(outcome)]
    try {
      await writer.settled()
      // From here on the writer has these records, so a release must not give them again.
      await writer.finish({ ...batch, records: [...batch.records.splice(0), ...ending] })
    } catch (error) {
      const failed = failedResult(error as Fault, outcome.logs)
      if (failed.failure?.code === 'CONFLICT') return explainConflict(failed)
      await writer.release(batch)
      return failed
    }
    if (outcome.suspended) return outcome
    stored.phase = 'ended'
    memoryStore?.evictable(runId)
    return outcome
  }

  /** Gives the outcome that the caller is to get. A resume that ends `beforeLease` leaves its run as it was. */
  async function save(outcome: ExecuteResult, beforeLease: boolean): Promise<ExecuteResult> {
    const code = outcome.failure?.code
    const batch = nextBatch()
    for (const call of unstarted) batch.records.push({ type: 'unstarted', call })
    writer.close({ retry: code !== 'ABORTED' })
    if (code === 'CONFLICT') return explainConflict(outcome)
    if ((past && beforeLease) || INTERRUPTIONS.includes(code)) return interrupt(outcome, batch)
    return code === 'ABORTED' ? briefly(finish(outcome, batch)).then(() => outcome) : finish(outcome, batch)
  }

  return { loadedModules, prepareToSuspend, takeLease, flush, recordStart, save }
}
