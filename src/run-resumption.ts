// A run that goes on from a stored journal. It takes its lease only once its program has caught up, so a replay that
// fails leaves no mark, and from then on it notes each call in the store before the call has any effect.
import { failedReply, thrownReply } from './call-replies.ts'
import type { Custody } from './call-types.ts'
import type { Journal } from './journal-budget.ts'
import { replayFailed, type StoredRun } from './journal-load.ts'
import { callIdOf, type JournalRecord } from './journal-records.ts'
import { RENEW_EVERY } from './journal-writer.ts'
import type { Grant } from './options-read.ts'
import type { Keeping } from './run-keeping.ts'
import type { Recovery, Resumed } from './run-recovery.ts'
import type { Suspension } from './run-suspension.ts'
import type { Turn } from './run-turn.ts'
import { flatten, TELLS } from './shared-bridge.ts'
import type { Fault } from './shared-errors.ts'
import { MAX_IN_FLIGHT } from './shared-limits.ts'
import type { CallMessage, Reply, TurnMessage } from './shared-protocol.ts'
import type { Decision } from './types.ts'

export interface Resumption extends Resumed, Pick<Custody, 'earlier' | 'clear'> {
  /** Stands in for the turn's own, and holds everything back until the lease is taken. */
  receive: Turn['receive']
  answered: (number: number) => void
  isLeased: () => boolean
  /** Returns the calls that were noted as started and never were. */
  close: () => Iterable<number>
}

interface ResumptionOptions {
  runId: string
  stored: StoredRun
  decisions: Map<string, Decision>
  journal: Journal
  keeping: Keeping
  suspension: Suspension
  turn: () => Turn
  recovery: () => Recovery
}

function unknownOutcome({ kind, provider, tool }: CallMessage): Reply {
  const what = kind === 'tool' ? `The call to ${provider}.${tool}` : `This ${kind}`
  const message = `${what} was started, but its process ended before its answer was stored. It may have had its effect, and was not made again.`
  return (kind === 'tool' ? failedReply : thrownReply)({ name: 'ToolOutcomeUnknownError', message })
}

/** The input that tells the program's runtime of the break. A replay gives it the same one. */
export function resumeRecord({ last }: StoredRun, { outbound }: Grant): JournalRecord {
  const input = flatten(TELLS, 'resume', { stoodStill: Date.now() - last.time, canFetch: outbound.mode !== 'none' })
  return { type: 'trace', text: JSON.stringify([input]) }
}

export function createResumption(options: ResumptionOptions): Resumption {
  const { runId, stored, decisions, journal, keeping, suspension, turn, recovery } = options
  const reopened = new Map<number, CallMessage>()
  const noted = new Set<number>()
  /** Decided calls have no place among those in flight, so they are let through as many at a time. */
  const running = new Set<number>()
  const awaitingRoom = new Map<number, () => void>()
  let early: TurnMessage[] | undefined = []
  let renewal: NodeJS.Timeout | undefined

  const fail = (fault: Fault): void => turn().fail(fault)
  const flush = (): void => void keeping.flush().catch(fail)

  function reopen(message: CallMessage): void {
    const { held, started } = stored.open.get(message.call) ?? {}
    if (started) {
      recovery().reply(message.call, unknownOutcome(message))
      return
    }
    if (held) suspension.reopen(message.call)
    turn().receive({ ...message, spent: stored.last.mark.spent })
  }

  function onLeased(): void {
    if (turn().isOver()) return
    const messages = early ?? []
    early = undefined
    // A program that has ended no longer wants the calls that it left open.
    if (messages.at(-1)?.type !== 'done') for (const message of reopened.values()) reopen(message)
    reopened.clear()
    for (const message of messages) turn().receive(message)
  }

  function takeLease(): void {
    if (renewal) return
    renewal = setInterval(flush, RENEW_EVERY).unref()
    keeping.flush().then(onLeased, fail)
  }

  async function clear(number: number): Promise<void> {
    if (stored.open.get(number)?.held) {
      if (running.size < MAX_IN_FLIGHT) running.add(number)
      else await new Promise<void>((resolve) => awaitingRoom.set(number, resolve))
    }
    if (turn().isOver()) throw new Error('The run has ended.')
    noted.add(number)
    journal.add({ type: 'started', call: number })
    await keeping.flush().catch((fault) => {
      fail(fault)
      throw fault
    })
    noted.delete(number)
  }

  function answered(number: number): void {
    flush()
    const [next] = running.delete(number) ? awaitingRoom : []
    if (!next) return
    awaitingRoom.delete(next[0])
    running.add(next[0])
    next[1]()
  }

  return {
    mark: stored.last.mark,
    onRepeated(message) {
      if (early && stored.open.has(message.call)) reopened.set(message.call, message)
    },
    onCaughtUp: takeLease,
    divergence: (how) => (renewal ? undefined : replayFailed(how)),
    receive(message) {
      if (!early) return turn().receive(message)
      early.push(message)
      // A program that ends has nothing left to catch up with.
      if (message.type === 'done') takeLease()
    },
    earlier: (number) =>
      stored.open.get(number)?.held ? { decision: decisions.get(callIdOf(runId, number)) } : undefined,
    clear,
    answered,
    isLeased: () => !early,
    close() {
      clearInterval(renewal)
      return noted
    },
  }
}
