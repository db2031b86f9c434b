// Holds the calls that wait for a decision, and suspends their run once it can do nothing more without one.
import type { Custody } from './call-types.ts'
import type { Journal } from './journal-budget.ts'
import type { Grant } from './options-read.ts'
import { programRecordOf } from './options-resume.ts'
import type { Recovery } from './run-recovery.ts'
import type { Turn } from './run-turn.ts'
import { fault } from './shared-errors.ts'
import type { Suspended, ToolCall } from './types.ts'

const NAMES_SHOWN = 5

export interface Suspension extends Pick<Custody, 'hold' | 'held'> {
  /** A call from before a resume is open again, and has long since given up its place in flight. */
  reopen: (number: number) => void
  answered: (number: number) => void
  /** Suspends the run if it is time to. */
  check: () => void
  pending: () => Suspended['pending']
}

interface SuspensionOptions {
  grant: Grant
  journal: Journal
  turn: () => Turn
  recovery: () => Recovery
}

/** A journal in memory leaves the code and the modules to the request. One that is stored needs its own. */
export function completeJournal(journal: Journal, grant: Grant, loaded: ReadonlySet<string>): void {
  const records = journal.records() ?? []
  const kept = new Set(records.flatMap((record) => (record.type === 'module' ? record.name : [])))
  if (!records.some(({ type }) => type === 'program')) journal.add(programRecordOf(grant))
  for (const [name, kind, text] of grant.request.modules)
    if (loaded.has(name) && !kept.has(name)) journal.add({ type: 'module', name, kind, text })
}

export function createSuspension({ grant, journal, turn, recovery }: SuspensionOptions): Suspension {
  const held = new Set<number>()
  const waiting = new Map<number, { call: ToolCall; refuse: (why: string) => void }>()

  function pending(): Suspended['pending'] {
    const calls = [...waiting].sort(([a], [b]) => a - b).map(([, { call }]) => call)
    return calls.map(({ callId, provider, tool, args }) => ({ callId, provider, tool, args }))
  }

  function suspend(): void {
    const names = [...new Set(pending().map(({ provider, tool }) => `${provider}.${tool}`))]
    const shown = names.slice(0, NAMES_SHOWN).join(', ') + (names.length > NAMES_SHOWN ? ' and more' : '')
    const calls = waiting.size === 1 ? '1 call waits' : `${waiting.size} calls wait`
    turn().fail(
      fault('SUSPENDED', `The run is suspended: ${calls} for approval (${shown}). Do not run the program again.`),
    )
  }

  function check(): void {
    if (waiting.size === 0 || waiting.size < turn().openCalls() || !recovery().isIdle()) return
    completeJournal(journal, grant, recovery().modules)
    const why = journal.whyDropped()
    if (!why) suspend()
    else for (const { refuse } of [...waiting.values()]) refuse(why)
  }

  return {
    hold(number, call, refuse) {
      const why = journal.whyDropped()
      if (why) return refuse(why)
      waiting.set(number, { call, refuse })
      if (held.has(number)) return check()
      held.add(number)
      recovery().reply(number, { form: 'held', text: '' })
    },
    held: () => held.size,
    reopen: (number) => void held.add(number),
    answered(number) {
      held.delete(number)
      waiting.delete(number)
    },
    check,
    pending,
  }
}
