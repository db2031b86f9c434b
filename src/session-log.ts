// A session in its store, and the lease that each program takes on it. Its name leads to a short head, which names its log.
// A session that is closed and begun again has another log, so a process that holds the old variables cannot add to it.
import { addUp, type NewStep, readSteps, recordStep, recordsOf, type SessionTotals, totalsOf } from './session-steps.ts'
import { describeError, type Fault, fault } from './shared-errors.ts'
import { decodeEntry, HEAD_PREFIX, SESSION_PREFIX, type StoredEntry, type StoredRecord } from './store-format.ts'
import { loadRun } from './store-load.ts'
import type { Step } from './store-replay.ts'
import type { Facilities, RunContext } from './store-run.ts'
import { type Batch, type BoundStore, createWriter, END_OF_TIME, LEASE } from './store-writer.ts'

/** A head outlives its log by one or two days, so that it is seldom written. */
const DAY_MS = 86_400_000

interface Head {
  entryCount: number
  log?: string | undefined
  until: number
  /** The runs to delete with the session. Absent in a head from the first release, which left them to the log. */
  runs?: Set<string> | undefined
}

/** Where a session's log ends, and what it adds up to there. */
export type LogPosition = { head: Head; log: string; entryCount: number; totals: SessionTotals }

/** `followsKnown` says that an isolate with the variables of the known position still has the session's. */
export type Lease = Awaited<ReturnType<typeof takeLease>>

const fromNow = (ms: number): number => Math.min(Math.ceil(Date.now() + ms), END_OF_TIME)
export const cannotOpen = (why: string): Fault => fault('REPLAY_FAILED', `The session cannot be opened: ${why}`)
const inUse = (): Fault => fault('CONFLICT', 'The session is in use elsewhere. Try again once that program has ended.')
const reword = (error: Fault): Fault => (error.code === 'CONFLICT' ? inUse() : error)

const hasSameSteps = (a: LogPosition | undefined, b: LogPosition): boolean =>
  a?.log === b.log && a.totals.lastStep === b.totals.lastStep && a.totals.dropped === b.totals.dropped

/** Its functions reject with a fault. `wallEnd` is on `performance`'s clock. */
export function openSessionStore({ storeUntil, memoryStore }: Facilities, name: string, wallEnd: number) {
  const store = storeUntil(wallEnd)
  const id = HEAD_PREFIX + JSON.stringify(name)

  async function read(from: string | undefined): Promise<StoredEntry[]> {
    if (!from) return []
    const stored = await store.read(from)
    try {
      return stored.map((bytes, index) => decodeEntry(from, index, bytes))
    } catch (error) {
      const advice = 'Nothing ran, and its journal is untouched; closeSession discards it.'
      throw cannotOpen(`${describeError(error).message}. ${advice}`)
    }
  }

  async function readHead(): Promise<Head> {
    const entries = await read(id)
    const all = recordsOf(entries).filter((record) => record.type === 'session')
    const last = all.at(-1)
    const runs = last?.runs && new Set(all.flatMap((each) => each.runs ?? []))
    return { entryCount: entries.length, log: last?.log, until: last?.until ?? 0, runs }
  }

  /** Makes the head name this log and its runs, for as long as they can last. It is a conflict if the head has moved. */
  async function writeHead({ head, log, totals }: LogPosition, keepFor: number): Promise<Head> {
    const runs = totals.runs.filter((run) => !head.runs?.has(run))
    if (head.log === log && head.until >= fromNow(keepFor + DAY_MS) && head.runs && runs.length === 0) return head
    const until = fromNow(keepFor + 2 * DAY_MS)
    const batch: Batch = { records: [{ type: 'session', log, until, runs }] }
    await createWriter(store, id, keepFor + 2 * DAY_MS, head.entryCount, () => batch).finish(batch)
    return { entryCount: head.entryCount + 1, log, until, runs: new Set([...(head.runs ?? []), ...runs]) }
  }

  /** Deletes the session and its runs. With `onlyLog`, it spares a session that has since begun again. */
  async function clear(onlyLog?: string): Promise<void> {
    // A damaged head can still be deleted, and whatever it would have led to expires by itself.
    const head = await readHead().catch((error: Fault) =>
      error.code === 'REPLAY_FAILED' ? undefined : Promise.reject(error),
    )
    const log = head?.log
    if (onlyLog && onlyLog !== log) return
    const runs = head?.runs ?? totalsOf(recordsOf(await read(log).catch(() => []))).runs
    for (const each of [...runs, ...(log ? [log] : []), id]) await store.delete(each)
  }

  /** The steps that a stored run found. A session that has since been closed has none. */
  async function stepsBefore(runId: string): Promise<Step[]> {
    const all = recordsOf(await read((await readHead()).log))
    const indexOf = (type: 'step' | 'suspended') =>
      all.findLastIndex((each) => each.type === type && each.runId === runId)
    return readSteps(all.slice(0, Math.max(indexOf('step') === -1 ? indexOf('suspended') : indexOf('step'), 0)))
  }

  return { store, memoryStore, id, read, readHead, writeHead, stepsBefore, clear }
}

/**
 * Gives one program its hold on the session, which no other process can advance meanwhile. `known` is where this
 * process left the log, which spares it a read if nobody else has written since. `resuming` is the run that
 * holds the session, if it is this one. It and its functions reject with a fault.
 */
export async function takeLease(
  { store, memoryStore, id, read, readHead, writeHead, clear }: ReturnType<typeof openSessionStore>,
  { runId, grant }: RunContext,
  { known, resuming }: { known: LogPosition | undefined; resuming: string | undefined },
  onLost: (fault: Fault) => void,
) {
  /** Gives nothing if the log has moved on from there. `seen` are its records, if they have been read. */
  async function claim(at: LogPosition, seen?: StoredRecord[]) {
    const { log, totals } = at
    const emptyBatch = (): Batch => ({ records: [], dropped: totals.dropped })
    const writer = createWriter(store, log, grant.keepFor, at.entryCount, emptyBatch)
    let head: Head
    try {
      // With the memory store, no other process needs to hear of a lease.
      if (!memoryStore?.touch(log, at.entryCount, Date.now() + LEASE)) await writer.flush()
      head = await writeHead(at, grant.keepFor)
    } catch (error) {
      if ((error as Fault).code === 'CONFLICT' && writer.entryCount() === at.entryCount) return undefined
      await writer.release(emptyBatch())
      throw reword(error as Fault)
    }
    writer.keepRenewing((error) => onLost(reword(error)))

    async function release(error: Fault, batch = emptyBatch()): Promise<never> {
      if (error.code !== 'CONFLICT') await writer.release(batch)
      throw reword(error)
    }

    return {
      position: { head, log, entryCount: writer.entryCount(), totals },
      async readSteps(): Promise<Step[]> {
        const all = seen ?? recordsOf(await read(log))
        // The isolate keeps this lease from being collected.
        seen = undefined
        return readSteps(all)
      },
      /** Stores the batch and gives up the lease. If that fails and it `withdraws`, it goes on trying to say so. */
      async commit({ records, dropped = totals.dropped }: Batch, withdraws = false): Promise<LogPosition> {
        // With nothing to store, the lease can be given up in the background.
        writer.close({ retry: records.length > 0 || dropped !== totals.dropped })
        const onFailure: Batch = withdraws
          ? { records: [{ type: 'withdrawn', runId }], dropped: totals.dropped }
          : { records: [], dropped }
        await writer.finish({ records, dropped }).catch((error) => release(error, onFailure))
        const next = { head, log, entryCount: writer.entryCount(), totals: addUp({ ...totals, dropped }, records) }
        if (next.totals.runs === totals.runs) return next
        // The suspension stands even if the head misses its run: the next lease adds it, and else the run expires.
        return { ...next, head: await writeHead(next, grant.keepFor).catch(() => head) }
      },
      /** Deletes the session. */
      discard(): Promise<void> {
        writer.close({ retry: false })
        return clear(log).catch(release)
      },
    }
  }

  // A log that has been closed or advanced refuses the claim, so the head need not be read first.
  const quick = known && known.totals.suspended === resuming && (await claim(known))
  if (quick) return { ...quick, followsKnown: true }

  const head = await readHead()
  const found = await read(head.log)
  // Asked after the reads, since another session may evict this one while they are awaited.
  const evicted = memoryStore?.whyEvicted(id)
  const entries = evicted ? [] : found
  const last = entries.at(-1)
  if (last && last.lease > Date.now()) throw inUse()
  const records = recordsOf(entries)
  const totals = totalsOf(records, evicted ?? last?.dropped)
  if (resuming && totals.suspended !== resuming) {
    if (records.some((record) => record.type === 'settled' && record.runId === resuming)) throw inUse()
    throw fault('SESSION_LOST', "The run's session has been closed or has expired, so the run cannot go on.")
  }
  const log = (last && head.log) || `${SESSION_PREFIX}log:${crypto.randomUUID()}`
  const at = { head: evicted ? { entryCount: 0, until: 0 } : head, log, entryCount: entries.length, totals }
  const holder = resuming ? undefined : totals.suspended
  const settling = holder && (await settleRun(store, at, holder))
  const from = settling ? await (await claim(at))?.commit(settling) : at
  const lease = from && (await claim(from, settling ? undefined : records))
  if (!lease) throw inUse()
  // Eviction takes a session's log and leaves its isolate, and the new log says so from now on.
  return { ...lease, followsKnown: Boolean(evicted) || hasSameSteps(known, lease.position) }
}

/** What the log lacks of a run that held it. Its outcome is stored first, and the process may have died in between. */
async function settleRun(store: BoundStore, { totals }: LogPosition, runId: string): Promise<NewStep> {
  const run = await loadRun(store, runId)
  if (run && !run.outcome && !run.dropped) {
    const advice = 'Resume it, cancel it, or close the session.'
    throw fault('CONFLICT', `The session has a suspended run, ${runId}, which waits for decisions. ${advice}`)
  }
  const step = run?.outcome?.state === 'kept' ? recordStep(totals, runId, run) : { records: [] }
  return { ...step, records: [...step.records, { type: 'settled', runId }] }
}
