// Holds a sandbox's journals in memory, each within its own limit and all of them within the sandbox's.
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
  open: (limit: number) => Journal
}

export function createBudget(sandboxLimit: number): Budget {
  const capacity = JOURNALS_HELD * sandboxLimit
  /** Only those that hold something, which most never do. */
  const sizes = new Map<Journal, number>()
  let total = 0

  function makeRoom(): void {
    while (total > capacity) {
      const [largest] = [...sizes].reduce((most, each) => (each[1] > most[1] ? each : most))
      largest.drop(
        `the sandbox's journals together passed ${JOURNALS_HELD} times its journalLimit of ${sandboxLimit} bytes`,
      )
    }
  }

  function open(limit: number): Journal {
    let records: JournalRecord[] | undefined = []
    let dropped: string | undefined
    const journal: Journal = {
      records: () => records,
      add(record) {
        if (!records) return
        const added = sizeOf(record)
        const size = (sizes.get(journal) ?? 0) + added
        records.push(record)
        sizes.set(journal, size)
        total += added
        if (size > limit) journal.drop(`it passed its journalLimit of ${limit} bytes`)
        else makeRoom()
      },
      drop(why) {
        dropped ??= why
        records = undefined
        total -= sizes.get(journal) ?? 0
        sizes.delete(journal)
      },
      whyDropped: () => dropped,
    }
    if (limit === 0) journal.drop('its journalLimit is 0')
    return journal
  }

  return { open }
}
