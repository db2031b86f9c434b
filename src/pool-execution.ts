// An execution on the caller's side: its place in the pool, which outlasts any one isolate.
import type { Link } from './link-types.ts'
import type { Job, Pool } from './pool-placement.ts'
import type { Packet } from './shared-codec-format.ts'
import type { Assignment, Reply, RunRequest } from './shared-protocol.ts'

/** Whoever hears from the execution just now: its program's run, or an invocation of its handler. */
export type Driver = Pick<Job, 'onMessage' | 'onLoss'>

export type Program = Omit<Assignment, 'id'>

export type Start = Pick<Job, 'standing' | 'queueTimeout' | 'onRefused'> & { program: Program; onStarted: () => void }

export type LastingExecution = ReturnType<typeof createExecution>
/** What one run needs of it. The rest is for a session, whose isolate has many programs. */
export type Execution = Omit<LastingExecution, 'next' | 'rest' | 'wake'>

const largestPayloadOf = ({ guest }: RunRequest): number => Math.max(guest.payloadLimit, guest.consoleLimit)

export function createExecution(pool: Pool) {
  let driver: Driver | undefined
  let job: Job | undefined
  let send: Link['send'] | undefined
  let id = 0

  /** Disposes of the isolate, or stops waiting for one. */
  function end(): void {
    if (send) send({ type: 'end', id })
    else if (job) pool.withdraw(job)
    job = send = undefined
  }

  /** Asks for an isolate to run the program in. One that it still has is disposed of, and no longer heard. */
  function start({ program, standing, queueTimeout, onStarted, onRefused }: Start): void {
    end()
    id = pool.nextId()
    const own: Job = {
      id,
      standing,
      queueTimeout,
      largestPayload: largestPayloadOf(program.request),
      awakeSince: undefined,
      onPlaced(given) {
        send = given
        given({ type: 'start', id, ...program })
        onStarted()
      },
      onMessage(message) {
        if (job !== own) return
        if (message.type === 'done' && !message.retained) job = send = undefined
        driver?.onMessage(message)
      },
      onLoss(death) {
        if (job !== own) return
        job = send = undefined
        driver?.onLoss(death)
      },
      onRefused,
    }
    job = own
    pool.submit(own)
  }

  /** Gives the isolate that it has another program. */
  function next(program: Program): void {
    if (!job) return
    job.largestPayload = largestPayloadOf(program.request)
    pool.wake(job)
    send?.({ type: 'next', id, ...program })
  }

  return {
    start,
    next,
    /** It has no program for now, so the pool may call `evict` to free its place. */
    rest: (evict: () => void): void => job && pool.rest(job, evict),
    wake: (): void => job && pool.wake(job),
    driveWith(given: Driver): void {
      driver = given
    },
    isPlaced: (): boolean => send !== undefined,
    reply: (call: number, { form, text, bytes }: Reply): void => send?.({ type: 'reply', id, call, form, text, bytes }),
    invoke: ({ text, bytes }: Packet): void => send?.({ type: 'invoke', id, text, bytes }),
    isOnExtraWorker: (): boolean => job !== undefined && pool.isOnExtraWorker(job),
    /** Lets others onto the worker that it had to itself. */
    share: (): void => job && pool.share(job),
    end,
  }
}
