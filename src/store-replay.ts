// Replays stored programs in a new isolate, to bring a session's variables back or to learn the arguments of a run's
// calls. Nothing that they do leaves the isolate.
import { beginReplay, createOutbox } from './journal-replay.ts'
import { createExecution, type LastingExecution, type Start } from './pool-execution.ts'
import type { Death, Pool } from './pool-placement.ts'
import type { Fault } from './shared-errors.ts'
import { MAX_DELAY } from './shared-limits.ts'
import type { CallMessage, DoneMessage, RunRequest } from './shared-protocol.ts'
import { listNames } from './store-calls.ts'
import type { StoredRecord } from './store-format.ts'
import type { StoredRun } from './store-load.ts'
import { requestOf } from './store-options.ts'

/** A rebuild may take this long, 1 ms more for each record, and `SLOWDOWN` times what its steps computed. */
const SLACK_MS = 30_000
const SLOWDOWN = 5
const STEPS_SHOWN = 10
/** The replay of a run's calls is given up after this long, and 1 ms more for each call. */
const CALLS_MS = 10_000

export type Step = { request: Omit<RunRequest, 'timeout'>; records: StoredRecord[] }

/** The limit of a rebuilt session's isolate, in MB. A replay can need more memory than its step did. */
export const capacityFor = (memoryLimit: number): number => memoryLimit + Math.max(16, Math.ceil(memoryLimit / 2))

/** A rebuild that failed for good `losesSession`. Any other may succeed later, or on another replica. */
export type RebuildFailure = { why: string; losesSession: boolean }

interface RebuildEvents {
  onRebuilt: (warnings: string[]) => void
  onFailed: (failure: RebuildFailure) => void
  onRefused: (fault: Fault) => void
  onLoss: (death: Death) => void
  onRepeated?: (message: CallMessage, step: number) => void
}

const changedWarning = (numbers: number[]): string =>
  `This session's variables were rebuilt, and earlier program ${listNames(numbers, STEPS_SHOWN)} ended otherwise than it first did, as can happen on another version of Node. Its calls stand and no new one was made, but check the variables that it sets.`

/** Ends in one of the events, unless it is stopped first. `place` says how to wait for an isolate. */
export function rebuild(
  execution: LastingExecution,
  steps: Step[],
  place: Pick<Start, 'standing' | 'queueTimeout'>,
  { onRebuilt, onFailed, onRefused, onLoss, onRepeated }: RebuildEvents,
) {
  const all = steps.flatMap(({ records }) => records)
  const cost = all.reduce((sum, each) => sum + 1 + (each.type === 'done' ? SLOWDOWN * each.worked : 0), SLACK_MS)
  const boundMs = Math.min(Math.ceil(cost), MAX_DELAY)
  const room = steps.reduce((least, { request }) => Math.min(least, request.guest.payloadLimit / 2), Infinity)
  const outbox = createOutbox((reply) => execution.reply(reply.call, reply), room)
  const capacity = capacityFor((steps[0] as Step).request.memoryLimit)
  /** The steps that ended otherwise than they first did, counted from 1. */
  const changed = new Set<number>()
  /** Steps first get their own limit, so that an allocation which failed fails again. Only if need be do they get it all. */
  let useCapacity = false
  let timer: NodeJS.Timeout | undefined

  function replay(index: number): void {
    const { request, records } = steps[index] as Step
    const { trace, replies, firstCall, judgeCall, callsLeft } = beginReplay(records)
    const threw = records.findLast((record) => record.type === 'done')?.threw
    const fail = (how: string, losesSession: boolean): void =>
      onFailed({ why: `its program ${index + 1} ${how} when it was replayed`, losesSession })

    function onDone({ retained, fault }: DoneMessage): void {
      const lackedMemory = fault?.code === 'MEMORY_LIMIT' || (fault?.name === 'RangeError' && !threw)
      if (Boolean(fault) !== threw || callsLeft() > 0) changed.add(index + 1)
      if (lackedMemory && !useCapacity) {
        useCapacity = true
        changed.clear()
        replay(0)
      } else if (!retained) fail(`failed (${fault?.message})`, false)
      // A step that now throws, as for a method that this Node lacks, has not diverged but only stopped sooner.
      else if (callsLeft() > 0 && !fault) fail('returned without repeating its calls', true)
      else if (index + 1 < steps.length) replay(index + 1)
      else onRebuilt(changed.size > 0 ? [changedWarning([...changed])] : [])
    }

    execution.driveWith({
      onMessage(message) {
        if (message.type === 'taken') outbox.taken(message.call)
        if (message.type === 'done') onDone(message)
        if (message.type !== 'call') return
        const verdict = judgeCall(message)
        if (verdict === 'repeated') onRepeated?.(message, index)
        else if (verdict === 'different') fail('made a different call', true)
        // A new call is never answered: the engine ends a step where its trace ends.
        else changed.add(index + 1)
      },
      onLoss,
    })
    outbox.rewind(replies)
    const program = {
      request: { ...request, timeout: boundMs, memoryLimit: useCapacity ? capacity : request.memoryLimit },
      capacity,
      pausedBy: [],
      spent: 0,
      replay: { trace, until: undefined, firstCall, endedAfter: replies.length },
    }
    if (index === 0) execution.start({ ...place, program, onStarted, onRefused })
    else {
      execution.next(program)
      outbox.resume()
    }
  }

  function onStarted(): void {
    clearTimeout(timer)
    const why = `replaying its programs took more than ${boundMs} ms`
    timer = setTimeout(onFailed, boundMs, { why, losesSession: false }).unref()
    outbox.resume()
  }

  return {
    begin: () => replay(0),
    stop(): void {
      clearTimeout(timer)
      outbox.rewind([])
      // The pool's job keeps this closure for as long as the isolate lives.
      steps.length = 0
    },
  }
}

/** Gives the calls that the run repeats in time, by number. `earlier` are the steps of its session. */
export function replayCalls(pool: Pool, earlier: Step[], run: StoredRun): Promise<Map<number, CallMessage>> {
  const execution = createExecution(pool)
  const steps = [...earlier, { request: requestOf(run.program, run.modules), records: run.records }]
  const queueTimeout = CALLS_MS + run.calls.size
  const messages = new Map<number, CallMessage>()
  return new Promise((resolve) => {
    const timer = setTimeout(finish, queueTimeout)
    const events = { onRebuilt: finish, onFailed: finish, onRefused: finish, onLoss: finish, onRepeated }
    const { begin, stop } = rebuild(execution, steps, { standing: 'new', queueTimeout }, events)

    function onRepeated(message: CallMessage, step: number): void {
      if (step === earlier.length && messages.set(message.call, message).size === run.calls.size) finish()
    }

    function finish(): void {
      clearTimeout(timer)
      stop()
      execution.end()
      resolve(messages)
    }

    begin()
  })
}
