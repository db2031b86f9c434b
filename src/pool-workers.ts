// Starts workers, with back-off, and ends those that are silent, stuck, retired or idle. Only this file sets their state.
import type { Link, LinkEvents, Loss } from './link-types.ts'
import type { Job } from './pool-placement.ts'
import { schedule } from './run-scheduler.ts'
import { closed, type Fault, unavailable } from './shared-errors.ts'
import type { FromEngine, FromExecution } from './shared-protocol.ts'

/** The bounds below count heartbeats and not time, so that a stall of the caller's own blames no worker. */
const HEARTBEAT_MS = 500
const SILENT_BEATS = 6
const STARTING_BEATS = 30
const IDLE_BEATS = 10
/** How long the other runs on a stuck worker get. With the time it takes to notice, under five seconds. */
const STUCK_GRACE_MS = 4500
/** How many starts may fail in a row before new runs are refused, and before the runs under way are too. */
const START_ATTEMPTS = 3
const LAST_ATTEMPT = 10
const FIRST_BACK_OFF_MS = 50
const LONGEST_BACK_OFF_MS = 5000
/** While no remote worker is on offer: the longest back-off, and how long new runs and those under way wait for one. */
const SCARCITY_MS = { backOff: 1000, newRuns: 10_000, runsUnderWay: 60_000 }
/** What a message may take beside its payload. */
const MESSAGE_OVERHEAD_BYTES = 4 * 1024 * 1024

export type JobMessage = FromExecution | Extract<FromEngine, { type: 'declined' }>

export interface Worker {
  link: Link
  /**
   * A reserved worker is kept for one exclusive job. A retiring one takes no new jobs, and ends with its last. Neither
   * counts against the pool's size, up to twice that in all.
   */
  state: 'starting' | 'ready' | 'reserved' | 'retiring' | 'killed'
  /** By execution id. An id means nothing on another worker. */
  jobs: Map<number, Job>
  /** The largest payload that any of its runs was allowed, in bytes. */
  largestPayload: number
  /** How many runs it has been given. */
  served: number
  /** It should retire, and will once few enough others are retiring. */
  dueToRetire: boolean
  silentBeats: number
  idleBeats: number
  /** Since a job last left others behind on it. */
  beatsSinceShared: number
  stuckTimer?: NodeJS.Timeout | undefined
}

interface WorkersOptions {
  connect: (events: LinkEvents) => Link
  size: number
  onMessage: (worker: Worker, message: JobMessage) => void
  onLoss: (worker: Worker, loss: Loss) => void
  /** No worker is up, and none could be started. Unless that is `final`, a later attempt may well succeed. */
  onUnavailable: (fault: Fault, final: boolean) => void
  onChange: () => void
}

export type Workers = ReturnType<typeof createWorkers>

const isFree = ({ state, jobs }: Worker): boolean => state === 'ready' && jobs.size === 0

export function createWorkers(options: WorkersOptions) {
  const { size } = options
  const workers: Worker[] = []
  const heartbeat = setInterval(beat, HEARTBEAT_MS).unref()
  // Retiring is no emergency, so it leaves one place under the cap for a stuck worker, unless there is only one.
  const plannedRetirements = Math.max(1, size - 1)
  let failedStarts = 0
  let lastLoss = -Infinity
  let lastFailure: { at: number; reason: string } | undefined
  let backOff: NodeJS.Timeout | undefined
  let refusal: Fault | undefined
  let closing = false
  let onGone = (): void => {}

  const count = (state: Worker['state']): number => workers.filter((worker) => worker.state === state).length
  const active = (): number => count('starting') + count('ready')
  const canGrow = (extra = 0): boolean => !closing && !backOff && active() < size + extra && workers.length < 2 * size

  function kill(worker: Worker, reason: string, cause: Loss['cause']): void {
    if (worker.state === 'killed') return
    worker.state = 'killed'
    worker.link.kill({ reason, cause })
  }

  /** Ends a worker that has no jobs. */
  const dismiss = (worker: Worker): void => kill(worker, 'it was no longer needed', 'dismissed')

  /** Updates a worker's state. Called when it has lost a job or sent news of itself. */
  function review(worker: Worker): void {
    const empty = worker.jobs.size === 0
    if (worker.state === 'reserved' && empty) worker.state = 'ready'
    worker.dueToRetire ||= worker.served >= worker.link.runsPerLife
    if (worker.state === 'ready' && worker.dueToRetire && (empty || count('retiring') < plannedRetirements))
      worker.state = 'retiring'
    if (worker.state === 'retiring' && empty) dismiss(worker)
    if (worker.state !== 'ready' && active() + count('reserved') === 0) grow(1)
  }

  function onNews(worker: Worker): void {
    review(worker)
    options.onChange()
  }

  function setStuck(worker: Worker, stuck: boolean): void {
    if (worker.state === 'killed' || stuck === Boolean(worker.stuckTimer)) return
    clearTimeout(worker.stuckTimer)
    worker.stuckTimer = stuck
      ? setTimeout(kill, STUCK_GRACE_MS, worker, 'another run on it could not be stopped', 'stuck').unref()
      : undefined
    // Work that stopped after all was only slow.
    worker.state = stuck || active() >= size ? 'retiring' : 'ready'
    onNews(worker)
  }

  function onReady(worker: Worker): void {
    if (worker.state !== 'starting') return
    worker.state = 'ready'
    failedStarts = 0
    refusal = lastFailure = undefined
    onNews(worker)
  }

  function retire(worker: Worker): void {
    worker.dueToRetire = true
    onNews(worker)
  }

  function receive(worker: Worker, message: FromEngine): void {
    if (message.type === 'ready') onReady(worker)
    else if (message.type === 'stuck') setStuck(worker, message.stuck)
    else if (message.type === 'high-memory') retire(worker)
    // A pong has done its job by arriving, and the link makes `unavailable` the reason for the worker's exit.
    else if (message.type !== 'pong' && message.type !== 'unavailable') options.onMessage(worker, message)
  }

  /** The pool makes do with the workers that it has. Without any, it allows for their source to be restarted. */
  function onScarcity(reason: string): void {
    const waited = performance.now() - lastLoss
    if (workers.length > 0 || waited < SCARCITY_MS.newRuns) return
    refusal = unavailable(reason)
    options.onUnavailable(refusal, waited >= SCARCITY_MS.runsUnderWay)
  }

  function onFailedStart({ reason, cause }: Loss): void {
    const scarce = cause === 'scarce'
    // Workers started together fail together, and count as one attempt.
    if (!backOff) {
      const longest = scarce ? SCARCITY_MS.backOff : LONGEST_BACK_OFF_MS
      const delay = Math.min(FIRST_BACK_OFF_MS * 2 ** failedStarts++, longest)
      backOff = setTimeout(() => {
        backOff = undefined
        options.onChange()
      }, delay).unref()
    }
    const lasting = cause === 'unusable'
    if (!lasting && failedStarts < START_ATTEMPTS) return
    const advice = cause === 'outside' ? '' : '; check nodePath, and the memory and process limits'
    const told = scarce || lasting ? reason : `A worker could not start (${reason})${advice}.`
    lastFailure = { at: performance.now(), reason: told }
    if (scarce) onScarcity(told)
    else {
      refusal = unavailable(told)
      if (active() === 0) options.onUnavailable(refusal, lasting || failedStarts >= LAST_ATTEMPT)
    }
  }

  /** Why the pool has had to make do with the workers that are up, if it failed to add one in the last `ms`. */
  function shortage(ms: number): string | undefined {
    if (!lastFailure || workers.length === count('starting')) return undefined
    return performance.now() - lastFailure.at <= ms ? lastFailure.reason : undefined
  }

  function start(): void {
    let started = false
    const link = options.connect({
      onMessage(message) {
        worker.silentBeats = 0
        started ||= message.type === 'ready'
        schedule(() => receive(worker, message))
      },
      onExit: (loss) =>
        schedule(() => {
          workers.splice(workers.indexOf(worker), 1)
          clearTimeout(worker.stuckTimer)
          worker.state = 'killed'
          if (started) lastLoss = performance.now()
          options.onLoss(worker, loss)
          if (closing) onGone()
          else if (!started) onFailedStart(loss)
          else if (active() === 0) grow(1)
          options.onChange()
        }),
      onRetire: () => schedule(() => retire(worker)),
      // A character can take three bytes.
      sizeLimit: () => 3 * worker.largestPayload + MESSAGE_OVERHEAD_BYTES,
    })
    const worker: Worker = {
      link,
      state: 'starting',
      jobs: new Map(),
      largestPayload: 0,
      served: 0,
      dueToRetire: false,
      silentBeats: 0,
      idleBeats: 0,
      beatsSinceShared: Infinity,
    }
    workers.push(worker)
  }

  /** Starts workers until `wanted` are starting, as far as the back-off and the size plus `extra` allow. */
  function grow(wanted: number, extra = 0): void {
    while (count('starting') < wanted && canGrow(extra)) start()
    // At the cap, or while starts fail, nothing can replace a retiring worker, so a healthy one goes back to work.
    const healthy = workers.find(({ state, stuckTimer }) => state === 'retiring' && !stuckTimer)
    if (healthy && active() === 0 && (backOff || workers.length >= 2 * size)) healthy.state = 'ready'
  }

  function beat(): void {
    for (const worker of workers.toReversed()) {
      const starting = worker.state === 'starting'
      worker.idleBeats = isFree(worker) ? worker.idleBeats + 1 : 0
      worker.beatsSinceShared++
      worker.silentBeats += worker.silentBeats > 0 ? worker.link.weighSilence() : 1
      if (worker.silentBeats > (starting ? STARTING_BEATS : SILENT_BEATS)) kill(worker, 'it stopped answering', 'crash')
      else if (worker.idleBeats > IDLE_BEATS && workers.filter(isFree).length > 1) dismiss(worker)
      else if (!starting) worker.link.send({ type: 'ping' })
    }
  }

  async function close(): Promise<void> {
    closing = true
    refusal = closed()
    clearTimeout(backOff)
    heartbeat.ref()
    for (const worker of [...workers]) kill(worker, 'the sandbox was closed', 'dismissed')
    while (workers.length > 0) await new Promise<void>((resolve) => (onGone = resolve))
    clearInterval(heartbeat)
  }

  return {
    all: workers,
    count,
    active,
    grow,
    canGrow,
    findFree: (): Worker | undefined => workers.find(isFree),
    reserve(worker: Worker): void {
      worker.state = 'reserved'
    },
    /** Ends a reservation. The worker retires if the pool has filled up meanwhile. */
    release(worker: Worker): void {
      worker.state = active() < size ? 'ready' : 'retiring'
    },
    /** Why no run can be served just now, if that is so. */
    outage: (): Fault | undefined => (closing || (backOff && active() === 0) ? refusal : undefined),
    shortage,
    review,
    dismiss,
    /** While held, the workers keep the process alive. */
    hold: (held: boolean): void => void (held || closing ? heartbeat.ref() : heartbeat.unref()),
    close,
  }
}
