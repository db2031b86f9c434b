// A session's journal: the programs that it has kept, called steps, each with the records of its own run.
import { pastLimit } from './journal-budget.ts'
import { sizeOf } from './journal-format.ts'
import type { ModuleSpec } from './shared-protocol.ts'
import type { StepRecord, StoredEntry, StoredRecord } from './store-format.ts'
import type { StoredRun } from './store-load.ts'
import type { Step } from './store-replay.ts'

/** A session's programs may compute for this long in all, or for their longest `timeout`, and still be rebuilt. */
const WORK_LIMIT_MS = 60_000
/** The share of a bound at which a session is warned. */
const NEAR = 0.75
const REPLAYED: StoredRecord['type'][] = ['trace', 'call', 'reply', 'done']

/** What a session's next program must know of the earlier ones. */
export interface SessionTotals {
  /** The id of the run that was kept last. */
  lastStep?: string
  sizeBytes: number
  workedMs: number
  workLimitMs: number
  memoryLimit?: number
  /** The keys of the texts that it has stored. */
  keys: Set<string>
  /** The ids of the runs that have ever suspended, and of the one that still waits. */
  runs: string[]
  suspended?: string | undefined
  /** Why it can no longer be rebuilt, if it cannot. */
  dropped: string | undefined
}

/** All that a run's journal held at its end. */
type Transcript = Pick<StoredRun, 'program' | 'modules' | 'records' | 'dropped'>

export const totalsOf = (records: StoredRecord[], dropped?: string): SessionTotals =>
  addUp({ sizeBytes: 0, workedMs: 0, workLimitMs: WORK_LIMIT_MS, keys: new Set(), runs: [], dropped }, records)

/** Adds the records to `totals`, in place. */
export function addUp(totals: SessionTotals, records: StoredRecord[]): SessionTotals {
  for (const record of records) {
    totals.sizeBytes += sizeOf(record)
    if (record.type === 'text') totals.keys.add(record.key)
    else if (record.type === 'done') totals.workedMs += record.worked
    else if (record.type === 'settled') totals.suspended = undefined
    else if (record.type === 'suspended') {
      totals.suspended = record.runId
      // A named run outlasts its session, so that its name is never run twice.
      if (!record.named) totals.runs = [...totals.runs, record.runId]
    } else if (record.type === 'step') {
      totals.lastStep = record.runId
      totals.workLimitMs = Math.max(totals.workLimitMs, record.timeout)
      totals.memoryLimit ??= record.memoryLimit
    }
  }
  return totals
}

/** Leaves out what a program stored and then withdrew, since its caller was told that the store had failed. */
export function recordsOf(entries: StoredEntry[]): StoredRecord[] {
  const records = entries.flatMap((entry) => entry.records)
  const withdrawn = new Set(records.flatMap((record) => (record.type === 'withdrawn' ? record.runId : [])))
  let counts = true
  return records.filter((record) => {
    if ('runId' in record) counts = !withdrawn.has(record.runId)
    return counts || record.type === 'text'
  })
}

const AT_RISK = 'a time-out, a restart or a pause between programs can lose all of its variables.'

export const droppedWarning = (why: string): string =>
  `This session can no longer be rebuilt, because ${why}. From now on ${AT_RISK} Return or save what you need.`

/** What a run adds to its session's log: its records, or else the reason why the session can no longer be rebuilt. */
export type NewStep = { records: StoredRecord[]; dropped?: string; warning?: string }

export function recordStep(totals: SessionTotals, runId: string, run: Transcript): NewStep {
  const dropped = totals.dropped ?? run.dropped
  if (dropped) return { records: [], dropped }
  const texts = new Map<string, StoredRecord>()
  function keyOf(text: string): string {
    // As JSON, so that lone surrogates count.
    const key = process.getBuiltinModule('node:crypto').hash('sha256', JSON.stringify(text), 'base64')
    if (!totals.keys.has(key)) texts.set(key, { type: 'text', key, text })
    return key
  }
  const { text, limits } = run.program
  const { providers: specs, ...guest } = run.program.guest
  const { journalLimit, memoryLimit, timeout } = limits
  const providers = keyOf(JSON.stringify(specs))
  const modules: StepRecord['modules'] = run.modules.map(([name, kind, source]) => [name, kind, keyOf(source)])
  const step: StepRecord = { type: 'step', runId, text, guest, providers, modules, memoryLimit, timeout }
  const records = [...texts.values(), step, ...run.records.filter(({ type }) => REPLAYED.includes(type))]
  const { sizeBytes, workedMs, workLimitMs } = addUp({ ...totals, keys: new Set() }, records)
  if (sizeBytes > journalLimit) return { records: [], dropped: pastLimit(journalLimit) }
  if (workedMs > workLimitMs)
    return { records: [], dropped: `its programs computed for more than the ${workLimitMs} ms that may be repeated` }

  const bounds = [
    [totals.sizeBytes, sizeBytes, journalLimit, `its journalLimit of ${journalLimit} bytes of code and answers`],
    [totals.workedMs, workedMs, workLimitMs, `the ${workLimitMs} ms of computing that a rebuild may repeat`],
  ] as const
  const used = bounds
    .filter(([before, after, limit]) => before <= NEAR * limit && after > NEAR * limit)
    .map(([, after, limit, what]) => `${Math.floor((100 * after) / limit)}% of ${what}`)
    .join(' and ')
  return used ? { records, warning: `This session has used ${used}. Past that, ${AT_RISK}` } : { records }
}

export function readSteps(records: StoredRecord[]): Step[] {
  const texts = new Map<string, string>()
  const steps: Step[] = []
  for (const record of records) {
    if (record.type === 'text') texts.set(record.key, record.text)
    else if (record.type !== 'step') steps.at(-1)?.records.push(record)
    else {
      const { text: code, memoryLimit } = record
      const guest = { ...record.guest, providers: JSON.parse(texts.get(record.providers) as string) }
      const modules = record.modules.map(([name, kind, key]): ModuleSpec => [name, kind, texts.get(key) as string])
      steps.push({ request: { code, guest, modules, memoryLimit }, records: [] })
    }
  }
  return steps
}
