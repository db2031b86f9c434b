// Holds a sandbox's journals in memory, each within its own limit and all of them within the sandbox's.
import { createMemoryStore, type MemoryStore } from './journal-memory.ts'
import { type JournalRecord, sizeOf } from './journal-records.ts'

/** A sandbox holds this many times its `journalLimit`. */
const JOURNALS_HELD = 4

export interface Journal {
  /** Absent once the journal has been dropped. */
  records: () => JournalRecord[] | undefined
  add: (record: JournalRecord) => void
  /** `why` completes "The run has no journal, because". The first reason stands. */
  drop: (why: string) => void
  whyDropped: () => string | undefined
}

export interface Budget {
  /** `stored` is what a resumed run has so far. It counts against the run's limit, but is its store's to hold. */
  open: (limit: number, stored?: JournalRecord[]) => Journal
  memoryStore: MemoryStore
}

interface Charge {
  size: number
  resumed: boolean
}

/** A resumed run has more to lose than a plain one. Among equals, the largest goes first. */
const goesFirst = (a: Charge, b: Charge): boolean => (a.resumed === b.resumed ? a.size > b.size : b.resumed)

export function createBudget(sandboxLimit: number): Budget {
  const capacity = JOURNALS_HELD * sandboxLimit
  const memoryStore = createMemoryStore(makeRoom)
  /** Only the journals that have grown, which most never do. */
  const charges = new Map<Journal, Charge>()
  let total = 0

  function makeRoom(): void {
    while (total + memoryStore.size() > capacity) {
      if (memoryStore.evict()) continue
      if (charges.size === 0) return
      const [journal] = [...charges].reduce((first, each) => (goesFirst(each[1], first[1]) ? each : first))
      journal.drop(
        `the sandbox's journals together passed ${JOURNALS_HELD} times its journalLimit of ${sandboxLimit} bytes`,
      )
    }
  }

  function open(limit: number, stored: JournalRecord[] = []): Journal {
    const room = stored.reduce((left, record) => left - sizeOf(record), limit)
    const charge: Charge = { size: 0, resumed: stored.length > 0 }
    let records: JournalRecord[] | undefined = stored
    let dropped: string | undefined
    const journal: Journal = {
      records: () => records,
      add(record) {
        if (!records) return
        const size = sizeOf(record)
        records.push(record)
        if (charge.size === 0) charges.set(journal, charge)
        charge.size += size
        total += size
        if (charge.size > room) journal.drop(`it passed its journalLimit of ${limit} bytes`)
        else makeRoom()
      },
      drop(why) {
        dropped ??= why
        records = undefined
        if (charges.delete(journal)) total -= charge.size
      },
      whyDropped: () => dropped,
    }
    if (limit === 0) journal.drop('its journalLimit is 0')
    return journal
  }

  return { open, memoryStore }
}
