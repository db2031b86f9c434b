// The workers' lives: starting them, with back-off, and ending the ones that are silent, stuck, worn or spare.

import { pace } from './run-scheduler.ts'
import { closed, type Fault, unavailable } from './shared-errors.ts'
import type { FromEngine, Link, LinkEvents, Loss, TenantMessage } from './shared-protocol.ts'

/** In ms. The bounds below count beats and not time, so that a stall of the caller's own blames no worker. */
const BEAT = 500
const SILENT_BEATS = 6
const STARTING_BEATS = 30
const SPARE_BEATS = 10
/** How long, in ms, the other runs on a stuck worker get. With the time it takes to notice, under five seconds. */
const STUCK_GRACE = 4500
/** Runs after which a worker is replaced, so that no slow leak adds up. */
const RUNS_PER_LIFE = 10_000
/** Starts that may fail in a row, for no lasting reason, before the waiting runs are told. */
const START_ATTEMPTS = 3
const FIRST_BACK_OFF = 50
const LONGEST_BACK_OFF = 5000
/** Bytes that a message may take beside its payload. */
const MESSAGE_OVERHEAD = 2 * 1024 * 1024

export interface Worker<Tenant> {
  link: Link
  /** A draining worker takes no new runs, and ends with its last one. */
  state: 'starting' | 'ready' | 'draining' | 'killed'
  /** By execution id. An id means nothing on another worker. */
  tenants: Map<number, Tenant>
  /** The largest payload that any of its runs was allowed, in bytes. */
  largestPayload: number
  served: number
  worn: boolean
  silentBeats: number
  idleBeats: number
  stuckTimer?: NodeJS.Timeout | undefined
}

interface FleetOptions<Tenant> {
  connect: (events: LinkEvents) => Link
  size: number
  /** False for an inline engine, which cannot be replaced. */
  replaceable: boolean
  onMessage: (worker: Worker<Tenant>, message: TenantMessage) => void
  onLoss: (worker: Worker<Tenant>, loss: Loss) => void
  /** No worker is up, and none could be started. */
  onUnavailable: (fault: Fault) => void
  onChange: () => void
}

interface Fleet<Tenant> {
  workers: Worker<Tenant>[]
  count: (state: Worker<Tenant>['state']) => number
  /** Starts workers until `wanted` are starting, as far as the size and the back-off allow. */
  grow: (wanted: number) => void
  canGrow: () => boolean
  /** Why no run can be served just now, if that is so. */
  outage: () => Fault | undefined
  /** Called when a worker has lost a tenant. */
  review: (worker: Worker<Tenant>) => void
  /** While held, the fleet keeps the process alive. */
  hold: (held: boolean) => void
  close: () => Promise<void>
}

export function createFleet<Tenant>(options: FleetOptions<Tenant>): Fleet<Tenant> {
  type Member = Worker<Tenant>
  const workers: Member[] = []
  const heartbeat = setInterval(beat, BEAT).unref()
  let failedStarts = 0
  let backOff: NodeJS.Timeout | undefined
  let refusal: Fault | undefined
  let closing: Promise<void> | undefined
  let onEmpty = (): void => {}

  const count = (state: Member['state']): number =>
    workers.reduce((sum, worker) => sum + Number(worker.state === state), 0)
  const active = (): number => count('starting') + count('ready')
  // A draining worker does not hold up its replacement, within a hard cap.
  const canGrow = (): boolean => !closing && !backOff && active() < options.size && workers.length < 2 * options.size

  function kill(worker: Member, reason: string): void {
    if (worker.state === 'killed') return
    worker.state = 'killed'
    worker.link.kill(reason)
  }

  function review(worker: Member): void {
    if (!options.replaceable) return
    worker.worn ||= worker.served >= RUNS_PER_LIFE
    // Wear is no emergency, so it never takes the last places under the cap.
    const room = worker.tenants.size === 0 || count('draining') < options.size - 1 + Number(options.size === 1)
    if (worker.state === 'ready' && worker.worn && room) worker.state = 'draining'
    if (worker.state === 'draining' && worker.tenants.size === 0) kill(worker, 'it was retired')
    if (worker.state !== 'ready' && active() === 0) grow(1)
  }

  function setStuck(worker: Member, stuck: boolean): void {
    if (!options.replaceable || worker.state === 'killed' || stuck === Boolean(worker.stuckTimer)) return
    clearTimeout(worker.stuckTimer)
    worker.stuckTimer = stuck
      ? setTimeout(kill, STUCK_GRACE, worker, 'another run on it could not be stopped').unref()
      : undefined
    worker.state = 'draining'
  }

  function onMessage(worker: Member, message: FromEngine): void {
    if (isTenantMessage(message)) {
      options.onMessage(worker, message)
      return
    }
    if (message.type === 'pong') return
    if (message.type === 'ready' && worker.state === 'starting') {
      worker.state = 'ready'
      failedStarts = 0
      refusal = undefined
    } else if (message.type === 'stuck') setStuck(worker, message.stuck)
    else if (message.type === 'swollen') worker.worn = true
    review(worker)
    options.onChange()
  }

  function onFailedStart({ reason, lasting }: Loss): void {
    // Workers started together fail together, and count as one attempt.
    if (!backOff) {
      const delay = Math.min(FIRST_BACK_OFF * 2 ** failedStarts++, LONGEST_BACK_OFF)
      backOff = setTimeout(() => {
        backOff = undefined
        options.onChange()
      }, delay).unref()
    }
    if (!lasting && failedStarts < START_ATTEMPTS) return
    refusal = unavailable(
      lasting ? reason : `A worker could not start (${reason}); check nodePath, and the memory and process limits.`,
    )
    if (active() === 0) options.onUnavailable(refusal)
  }

  function start(): void {
    let started = false
    const link = options.connect({
      onMessage(message) {
        worker.silentBeats = 0
        started ||= message.type === 'ready'
        pace(() => onMessage(worker, message))
      },
      onExit: (loss) =>
        pace(() => {
          workers.splice(workers.indexOf(worker), 1)
          clearTimeout(worker.stuckTimer)
          worker.state = 'killed'
          options.onLoss(worker, loss)
          if (closing) onEmpty()
          else if (!started) onFailedStart(loss)
          else if (active() === 0) grow(1)
          options.onChange()
        }),
      // A character can take three bytes.
      sizeLimit: () => 3 * worker.largestPayload + MESSAGE_OVERHEAD,
    })
    const worker: Member = {
      link,
      state: 'starting',
      tenants: new Map(),
      largestPayload: 0,
      served: 0,
      worn: false,
      silentBeats: 0,
      idleBeats: 0,
    }
    workers.push(worker)
  }

  function grow(wanted: number): void {
    while (count('starting') < wanted && canGrow()) start()
    // At the cap nothing can replace a draining worker, so one that is sound goes back to work.
    const sound = workers.find(({ state, stuckTimer }) => state === 'draining' && !stuckTimer)
    if (sound && active() === 0 && workers.length >= 2 * options.size) sound.state = 'ready'
  }

  function beat(): void {
    if (!options.replaceable) return
    for (const worker of workers.toReversed()) {
      const starting = worker.state === 'starting'
      worker.idleBeats = worker.state === 'ready' && worker.tenants.size === 0 ? worker.idleBeats + 1 : 0
      if (++worker.silentBeats > (starting ? STARTING_BEATS : SILENT_BEATS)) kill(worker, 'it stopped answering')
      else if (
        worker.idleBeats > SPARE_BEATS &&
        workers.some((other) => other !== worker && other.state === 'ready' && other.tenants.size === 0)
      ) {
        kill(worker, 'it was spare')
      } else if (!starting) worker.link.send({ type: 'ping' })
    }
  }

  function close(): Promise<void> {
    closing ??= new Promise((resolve) => {
      refusal = closed()
      clearTimeout(backOff)
      heartbeat.ref()
      onEmpty = () => {
        if (workers.length > 0) return
        clearInterval(heartbeat)
        resolve()
      }
      for (const worker of workers) kill(worker, 'the sandbox was closed')
      onEmpty()
    })
    return closing
  }

  return {
    workers,
    count,
    grow,
    canGrow,
    outage: () => (closing || (backOff && active() === 0) ? refusal : undefined),
    review,
    hold: (held) => void (held || closing ? heartbeat.ref() : heartbeat.unref()),
    close,
  }
}

const isTenantMessage = (message: FromEngine): message is TenantMessage =>
  ['call', 'fetch', 'cancel', 'taken', 'declined', 'log', 'done'].includes(message.type)
