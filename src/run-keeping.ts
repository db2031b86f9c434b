// Keeps a run in its store: what goes into each entry, and what the run's end leaves there.
import type { Journal } from './journal-budget.ts'
import type { StoredRun } from './journal-load.ts'
import type { JournalRecord } from './journal-records.ts'
import type { RunStore } from './journal-store.ts'
import { type Batch, briefly, createWriter } from './journal-writer.ts'
import type { Grant } from './options-read.ts'
import type { Recovery } from './run-recovery.ts'
import { failedResult } from './run-result.ts'
import { completeJournal } from './run-suspension.ts'
import { encode } from './shared-codec-encode.ts'
import type { ErrorCode, Fault } from './shared-errors.ts'
import type { ExecuteResult } from './types.ts'

/** These say nothing of the program, so the run can be resumed again. */
const INTERRUPTIONS: ErrorCode[] = ['STORE_FAILED', 'CLOSED', 'ENGINE_UNAVAILABLE', 'BUSY']

export interface Keeping {
  flush: () => Promise<void>
  /**
   * Stores the end of this stretch of the run, and gives the outcome to answer with. A run that has not `progressed`
   * past its journal stays as it was. The `unstarted` calls were noted, but had no effect.
   */
  end: (outcome: ExecuteResult, progressed: boolean, unstarted: Iterable<number>) => Promise<ExecuteResult>
}

interface KeepingOptions {
  store: RunStore
  runId: string
  grant: Grant
  journal: Journal
  recovery: () => Recovery
  stored: StoredRun | undefined
  /** The run's outcome has been stored. */
  onEnded: () => void
}

function outcomeRecord({ result, ...rest }: ExecuteResult): JournalRecord {
  return { type: 'outcome', rest, ...encode(result, { what: 'The result', limit: Infinity }) }
}

export function keepRun({ store, runId, grant, journal, recovery, stored, onEnded }: KeepingOptions): Keeping {
  const writer = createWriter({ store, runId, keepFor: grant.keepFor, at: stored?.entryCount ?? 0, nextBatch })
  let taken = stored?.records.length ?? 0
  let modulesKept = -1

  function nextBatch(): Batch {
    const { modules } = recovery()
    if (modules.size !== modulesKept) completeJournal(journal, grant, modules)
    modulesKept = modules.size
    const records = journal.records()?.slice(taken) ?? []
    taken += records.length
    return { records, mark: recovery().mark(), dropped: journal.whyDropped() }
  }

  async function end(outcome: ExecuteResult, progressed: boolean, unstarted: Iterable<number>): Promise<ExecuteResult> {
    const code = outcome.failure?.code
    const batch = nextBatch()
    for (const call of unstarted) batch.records.push({ type: 'unstarted', call })
    if (code === 'CONFLICT') return outcome
    if (!progressed || (code && INTERRUPTIONS.includes(code))) {
      // A store that hangs uses up the `wallTimeout`, and is then the cause to name.
      const cause = code === 'TIMEOUT' && (await writer.settled().catch((fault: Fault) => fault))
      await writer.release(batch)
      return cause ? failedResult(cause, outcome.logs) : outcome
    }
    const last = code === 'SUSPENDED' ? batch : { ...batch, records: [...batch.records, outcomeRecord(outcome)] }
    // If an earlier append fails, the writer never takes this batch.
    const untaken = writer.settled().then(
      () => [],
      () => batch.records,
    )
    const finishing = writer.finish(last).then(
      () => {
        if (code !== 'SUSPENDED') onEnded()
        return outcome
      },
      async (fault: Fault) => {
        if (fault.code !== 'CONFLICT') await writer.release({ ...batch, records: await untaken })
        return failedResult(fault, outcome.logs)
      },
    )
    if (code !== 'ABORTED') return finishing
    await briefly(finishing)
    return outcome
  }

  return { flush: writer.flush, end }
}
