// Holds a sandbox's journals in memory, each within its own limit and all of them within the sandbox's.
import { digestOf, type JournalRecord, sizeOf } from './journal-format.ts'
import type { CallMessage } from './shared-protocol.ts'

/** A sandbox holds this many times its `journalLimit`. */
const JOURNALS_HELD = 4
/** How much of its calls a run may keep undigested, where no limit sees them. */
const UNDIGESTED_BYTES = 128 * 1024
/** How long more than that is kept, in the hope that the run ends before its next call. */
const UNDIGESTED_MS = 50

type Typed = { type: string }
export type Journal<Item extends Typed = JournalRecord> = ReturnType<typeof createJournal<Item>>

/** A layer may add `Item`s of its own, which the core passes over. `onGrown` hears each new record's size. */
function createJournal<Item extends Typed>(first: Item[], onGrown: (size: number) => void, onDrop: () => void) {
  let records: (Item | JournalRecord)[] | undefined = first
  let dropped: string | undefined
  /** Digests are put off, since most runs end before anyone needs them. */
  let undigested: [record: { digest: string }, message: CallMessage][] = []
  let undigestedSize = 0
  let timer: NodeJS.Timeout | undefined

  function forgetCalls(): void {
    clearTimeout(timer)
    undigested = []
    undigestedSize = 0
  }

  function digestCalls(): void {
    for (const [record, message] of undigested) record.digest = digestOf(message)
    forgetCalls()
  }

  function add(record: Item | JournalRecord): void {
    if (records?.push(record)) onGrown(sizeOf(record))
  }

  return {
    /** Absent once the journal has been dropped. */
    records() {
      digestCalls()
      return records
    },
    add,
    addCall(message: CallMessage): void {
      if (!records) return
      const { call, bytes, provider, tool } = message
      const record = { type: 'call' as const, call, digest: '' }
      if (undigestedSize > UNDIGESTED_BYTES) digestCalls()
      // Copied, since the tool may change them.
      undigested.push([record, bytes ? { ...message, bytes: bytes.slice(0) } : message])
      undigestedSize += sizeOf(message) + provider.length + tool.length
      if (undigestedSize > UNDIGESTED_BYTES) timer = setTimeout(digestCalls, UNDIGESTED_MS).unref()
      add(record)
    },
    /** `why` completes "The run has no journal, because". The first reason stands. */
    drop(why: string): void {
      dropped ??= why
      records = undefined
      forgetCalls()
      onDrop()
    },
    whyDropped: () => dropped,
  }
}

/** What a run brings with it: a resumed run's own records, and the bytes that its session has stored. */
type Inherited<Item> = { records?: Item[] | undefined; used?: number | undefined }

/** Shares the journals' room, as the memory store does. */
export interface Cache {
  /** In bytes. */
  size: () => number
  /** Frees something, or returns false. Unless `atACost`, only what nobody is likely to miss. */
  evict: (atACost: boolean) => boolean
}

export type Budget = ReturnType<typeof createBudget>

/** A `plain` run is neither resumed nor in a session, and so has the least to lose. */
type Charge = { size: number; plain: boolean }

const goesFirst = (a: Charge, b: Charge): boolean => (a.plain === b.plain ? a.size > b.size : a.plain)

export const pastLimit = (limit: number): string =>
  limit === 0 ? 'its journalLimit is 0' : `it passed its journalLimit of ${limit} bytes`

export function createBudget(sandboxLimit: number) {
  const capacity = JOURNALS_HELD * sandboxLimit
  /** Completes "There is no journal, because". */
  const whyFull = `the sandbox's journals together passed ${JOURNALS_HELD} times its journalLimit of ${sandboxLimit} bytes`
  /** Only the journals that have grown, which most never do. */
  const charges = new Map<Pick<Journal, 'drop'>, Charge>()
  let cache: Cache | undefined
  let total = 0

  function makeRoom(): void {
    while (total > 0 && total + (cache?.size() ?? 0) > capacity) {
      if (cache?.evict(false)) continue
      const [journal, { plain }] = [...charges].reduce((first, each) => (goesFirst(each[1], first[1]) ? each : first))
      if (plain || !cache?.evict(true)) journal.drop(whyFull)
    }
  }

  function shareWith(given: Cache): void {
    cache = given
  }

  /** What is inherited counts against the run's `limit`, but is a store's to hold. */
  function open<Item extends Typed = JournalRecord>(limit: number, inherited: Inherited<Item> = {}) {
    const { records: stored = [], used } = inherited
    const room = stored.reduce((left, record) => left - sizeOf(record), limit - (used ?? 0))
    const charge: Charge = { size: 0, plain: stored.length === 0 && used === undefined }
    function onGrown(size: number): void {
      if (charge.size === 0) charges.set(journal, charge)
      charge.size += size
      total += size
      if (charge.size > room) journal.drop(pastLimit(limit))
      else makeRoom()
    }
    const journal = createJournal(stored, onGrown, () => {
      if (charges.delete(journal)) total -= charge.size
    })
    if (limit === 0) journal.drop(pastLimit(0))
    return journal
  }

  return { open, makeRoom, shareWith, sandboxLimit, capacity, whyFull }
}
