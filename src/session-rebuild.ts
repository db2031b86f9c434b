// Brings a session's variables back in a new isolate, by replaying the programs that it has kept. Nothing leaves it.
import { beginReplay, type Replay } from './journal-replay.ts'
import type { LastingExecution, Program, Start } from './run-execution.ts'
import { createOutbox } from './run-outbox.ts'
import type { Step } from './session-steps.ts'
import { MAX_DELAY } from './shared-limits.ts'
import { type FromExecution, type Handlers, handle } from './shared-protocol.ts'

/** A rebuild is given up after this many ms, beside what its programs' records and computing allow it. */
const SLACK = 30_000
/** The machine may be this many times busier than it was. */
const SLOWDOWN = 5

export interface Rebuild {
  receive: (message: FromExecution) => void
  stop: () => void
}

interface RebuildOptions extends Omit<Start, 'program' | 'onStarted'> {
  execution: LastingExecution
  /** At least one. */
  steps: Step[]
  onRebuilt: () => void
  /** `why` completes "The variables could not be brought back, because". */
  onFailed: (why: string) => void
}

export function rebuild({ execution, steps, onRebuilt, onFailed, ...start }: RebuildOptions): Rebuild {
  const all = steps.flatMap(({ records }) => records)
  const cost = all.reduce((sum, record) => sum + 1 + (record.type === 'done' ? SLOWDOWN * record.worked : 0), SLACK)
  const bound = Math.min(Math.ceil(cost), MAX_DELAY)
  const room = steps.reduce((least, { request }) => Math.min(least, request.guest.payloadLimit / 2), Infinity)
  const outbox = createOutbox((reply) => execution.reply(reply.call, reply), room)
  let index = 0
  let replay: Replay
  let timer: NodeJS.Timeout | undefined

  const diverged = (how: string): void => onFailed(`its program ${index + 1} ${how} when it was replayed`)

  function programOf({ request, records }: Step): Program {
    replay = beginReplay(records)
    outbox.rewind(replay.replies)
    return {
      request: { ...request, timeout: bound },
      pausedBy: [],
      spent: 0,
      replay: { trace: replay.trace, until: undefined },
    }
  }

  function onStarted(): void {
    timer = setTimeout(onFailed, bound, `replaying its programs took more than ${bound} ms`)
    outbox.resume()
  }

  const handlers: Handlers<FromExecution> = {
    call: (message) => void (replay.judgeCall(message) === 'repeated' || diverged('made a different call')),
    taken: ({ call }) => outbox.taken(call),
    parked: () => diverged('did not come to its end'),
    done({ retained, fault }) {
      const threw = steps[index]?.records.findLast((record) => record.type === 'done')?.threw
      const next = steps[index + 1]
      if (!retained || Boolean(fault) !== threw) diverged(fault ? `failed (${fault.message})` : 'ended otherwise')
      else if (replay.callsLeft() > 0) diverged('did not repeat its calls')
      else if (!next) onRebuilt()
      else {
        index++
        execution.next(programOf(next))
        outbox.resume()
      }
    },
    log() {},
    cancel() {},
    progress() {},
    untraceable() {},
    awake() {},
    usage() {},
    'caught-up'() {},
  }

  execution.start({ ...start, program: programOf(steps[0] as Step), onStarted })

  return {
    receive: (message) => handle(handlers, message),
    stop() {
      clearTimeout(timer)
      outbox.rewind([])
    },
  }
}
