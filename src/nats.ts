/**
 * Workers on other machines, borrowed over NATS from `isolet worker`.
 *
 * @module isolet/nats
 */
import type { RemoteWorkers } from './index.ts'
import { openStream } from './link-stream.ts'
import { asRemote, type Link, type LinkEvents, type Loss, RUNS_PER_LIFE } from './link-types.ts'
import { blameless, type Channel, createChannel, type Fields, packFields, readFields } from './nats-channel.ts'
import { isWord, type NatsConnection, type Subjects, subjectsUnder, VERSION } from './nats-wire.ts'
import { isRecord } from './options-rules.ts'

export type { NatsConnection } from './nats-wire.ts'

/** Ticks are counted, so that answers which came during a stall in this process are read. */
const TICK_MS = 100
/** How long others get once a lender has declined, and how long all get, in ticks. */
const TICKS_AFTER_REFUSAL = 2
const MAX_TICKS = 9
/** Beats of silence after which a lender's machine counts as lost. */
const MAX_SILENT_BEATS = 8
/** Offers that may be taken by others first before all lenders count as full. */
const MAX_ASKS = 4
/** More bytes than this between two looks are a large value on its way, with a ping or its answer behind it. */
const TRANSFER_BYTES = 4096
/** What a lender saw happen to its worker. Any other loss says nothing of the programs that were there. */
const WORKER_CAUSES: unknown[] = ['memory', 'crash', 'outside']

const scarce = (reason: string): Loss => ({ reason, cause: 'scarce' })
const unusable = (reason: string): Loss => ({ reason, cause: 'unusable' })

const DOWN = scarce('The connection to NATS is down, and is being retried.')
const CLOSED = unusable(
  'The NATS connection is closed. Keep it open while the sandbox is, with maxReconnectAttempts: -1.',
)

const refusedByBroker = (message: string): Loss =>
  unusable(`NATS refused to carry a worker's messages (${message}); allow this user those subjects.`)

const allFull = ({ name }: Subjects): Loss =>
  scarce(`Every lender on the NATS subject "${name}" is full; start another "isolet worker", or raise its --workers.`)

interface Listener {
  inbound: string
  outbound: string
  onMessage: (data: Uint8Array, subject: string) => void
  /** The connection has broken or closed, so messages may have been dropped. */
  onDown: () => void
  /** The broker's permissions refused one of the two subjects. */
  onRefused: (message: string) => void
}

/** One for all the users of a connection, since its `status()` iterator cannot be left early. */
const listenersOf = new WeakMap<NatsConnection, Set<Listener>>()
const disconnected = new WeakSet<NatsConnection>()

async function followStatus(connection: NatsConnection, listeners: Set<Listener>): Promise<void> {
  for await (const { type, error } of connection.status()) {
    if (type === 'reconnect') disconnected.delete(connection)
    else if (type === 'disconnect' || type === 'close') disconnected.add(connection)
    const refused = error?.name === 'PermissionViolationError' && Reflect.get(error, 'subject')
    for (const { inbound, outbound, onDown, onRefused } of listeners) {
      if (disconnected.has(connection)) onDown()
      else if (error && [inbound, outbound].includes(refused)) onRefused(error.message)
    }
  }
  for (const { onDown } of listeners) onDown()
}

/** Returns the function that stops listening. Throws if the connection is closed or draining. */
function listen(connection: NatsConnection, listener: Listener): () => void {
  const subscription = connection.subscribe(listener.inbound, {
    callback: (error, { data, subject }) =>
      error ? listener.onRefused(error.message) : listener.onMessage(data, subject),
  })
  const listeners = listenersOf.get(connection) ?? new Set()
  // If this fails, heartbeats find out the same, only later.
  if (!listenersOf.has(connection)) followStatus(connection, listeners).catch(() => {})
  listenersOf.set(connection, listeners.add(listener))
  return () => void (listeners.delete(listener) && subscription.unsubscribe())
}

/**
 * Resolves to the name of a lender with room, or to why there is none. All are asked, since a queue group would go on
 * choosing a machine that is gone, and could not say why nobody lends. An offer reserves nothing, so it can be ignored.
 */
function findLender(connection: NatsConnection, subjects: Subjects, loan: string): Promise<string | Loss> {
  // Where the broker says that nobody listens. No user's name has this sign, so no lender may publish there.
  const noResponders = subjects.toCaller(loan, '@.broker')
  const nobody = `Nobody lends workers on the NATS subject "${subjects.name}"`
  let refusal: Loss | undefined
  let ticksLeft = MAX_TICKS
  let clock: NodeJS.Timeout | undefined
  let stopListening: (() => void) | undefined

  return new Promise<string | Loss>((resolve) => {
    function onMessage(data: Uint8Array, subject: string): void {
      if (subject === noResponders)
        resolve(scarce(`${nobody}; start "isolet worker --nats URL --subject ${subjects.name}".`))
      // The subject says who it is from, since that is what the broker checks.
      const lender = subject.split('.').slice(-2)
      const { version, hasRoom } = readFields(data)
      if (!lender.every(isWord) || typeof version !== 'string') return
      const versions = `speaks version ${version.slice(0, 20)} of the protocol and this sandbox ${VERSION}`
      const mismatch = `The lender on the NATS subject "${subjects.name}" ${versions}`
      if (version !== VERSION) refusal ??= scarce(`${mismatch}; run the same release of isolet on both sides.`)
      else if (hasRoom === true) resolve(lender.join('.'))
      else refusal = allFull(subjects)
      ticksLeft = Math.min(ticksLeft, TICKS_AFTER_REFUSAL)
    }

    stopListening = listen(connection, {
      inbound: subjects.toCaller(loan, '*.*'),
      outbound: subjects.ask,
      onMessage,
      onDown: () => resolve(connection.isClosed() ? CLOSED : DOWN),
      onRefused: (message) => resolve(refusedByBroker(message)),
    })
    clock = setInterval(() => {
      if (--ticksLeft <= 0) resolve(refusal ?? scarce(`${nobody}, or no lender answered in time.`))
    }, TICK_MS).unref()
    if (disconnected.has(connection)) resolve(DOWN)
    else connection.publish(subjects.ask, packFields({ loan }), { reply: noResponders })
  }).finally(() => {
    clearInterval(clock)
    stopListening?.()
  })
}

/** A link to a worker that a lender runs on another machine. */
function borrowWorker(connection: NatsConnection, subjects: Subjects, memoryLimit: number, events: LinkEvents): Link {
  let channel: Channel | undefined
  let asks = 0
  let phase: 'starting' | 'ready' | 'gone' = 'starting'
  let weight = 0
  let movedBefore = 0

  const onMessage: LinkEvents['onMessage'] = (message) => {
    if (phase === 'starting' && message.type === 'ready') phase = 'ready'
    if (phase !== 'gone') events.onMessage(message)
  }
  const write = (part: Uint8Array): void => void channel?.outgoing.write(part)
  const { send, read } = openStream({ write, abandon }, { ...events, onMessage })
  const link: Link = { pid: undefined, send, kill: abandon, weighSilence, runsPerLife: RUNS_PER_LIFE }

  function exit(loss: Loss): void {
    if (phase === 'gone') return
    phase = 'gone'
    // By then the client has written out the release.
    setImmediate(events.onExit, loss)
  }

  function abandon(loss: Loss): void {
    // Until a worker is ready, another lender's may do better.
    exit(phase === 'ready' ? loss : scarce(`A lender's worker did not start (${loss.reason}).`))
    channel?.close(loss)
  }

  /** Silence counts against a worker only on a fresh report from its lender. Without one, the channel's own heartbeat decides. */
  function weighSilence(): number {
    const moved = channel?.moved() ?? 0
    const weighed = moved - movedBefore > TRANSFER_BYTES ? 0 : weight
    movedBefore = moved
    weight = 0
    return weighed
  }

  function onReport(report: Fields): void {
    if (Number.isSafeInteger(report.pid) && Number(report.pid) > 1) link.pid = Number(report.pid)
    weight = typeof report.weight === 'number' ? Math.min(Math.max(report.weight, 0), 1) : 1
    if (report.leaving === true && phase !== 'gone') events.onRetire()
  }

  function openChannel(loan: string, lender: string): void {
    const route = { inbound: subjects.toCaller(loan, lender), outbound: subjects.toLender(loan, lender) }
    const stopListening = listen(connection, {
      ...route,
      onMessage: (data) => channel?.receive(data),
      onDown: () => abandon(blameless('the connection to NATS broke')),
      onRefused(message) {
        if (phase === 'starting') exit(refusedByBroker(message))
        abandon(blameless(message))
      },
    })
    channel = createChannel({
      ...route,
      connection,
      peer: 'its lender',
      maxSilentBeats: MAX_SILENT_BEATS,
      onReport,
      onData(bytes, onTaken) {
        onTaken()
        read(bytes)
      },
      onEnd({ reason, cause }) {
        stopListening()
        channel = undefined
        const told = typeof reason === 'string' ? reason.slice(0, 500) : 'its lender gave no reason'
        if (cause === 'scarce' && phase === 'starting') borrow()
        else abandon({ reason: told, cause: WORKER_CAUSES.includes(cause) ? cause : 'dismissed' } as Loss)
      },
    })
    channel.open({ memoryLimit })
  }

  async function borrow(): Promise<void> {
    const loan = crypto.randomUUID()
    try {
      const found = ++asks > MAX_ASKS ? allFull(subjects) : await findLender(connection, subjects, loan)
      if (typeof found !== 'string') exit(found)
      else if (phase !== 'gone') openChannel(loan, found)
    } catch {
      exit(CLOSED)
    }
  }

  void borrow()
  return link
}

/**
 * A value for the sandbox option `remote`. Tools, the network and journals stay in this process, and programs run
 * wherever `isolet worker` does with the same `subject`, which is `'isolet'` unless given. Several sandboxes may share
 * the value and the connection. Close the connection after them.
 *
 * @example
 * ```ts
 * import { connect } from '@nats-io/transport-node'
 * import { createSandbox } from 'isolet'
 * import { natsWorkers } from 'isolet/nats'
 *
 * const connection = await connect({ servers: process.env.NATS_URL, maxReconnectAttempts: -1 })
 * const sandbox = createSandbox({ remote: natsWorkers(connection) })
 * ```
 */
export function natsWorkers(connection: NatsConnection, options: { subject?: string | undefined } = {}): RemoteWorkers {
  const has = (name: string): boolean => typeof Reflect.get(Object(connection), name) === 'function'
  if (!['publish', 'subscribe', 'status', 'isClosed'].every(has)) {
    const advice = has('then') ? 'but got a promise; await it' : 'as connect() from @nats-io/transport-node resolves to'
    throw new TypeError(`natsWorkers takes a NATS connection, ${advice}.`)
  }
  if (!isRecord(options))
    throw new TypeError("The options of natsWorkers must be an object, such as { subject: 'isolet' }.")
  const unknown = Object.keys(options).find((key) => key !== 'subject')
  if (unknown !== undefined) throw new TypeError(`Unknown option ${unknown}; natsWorkers has only subject.`)
  const subjects = subjectsUnder(options.subject)
  return asRemote((memoryLimit, events) => borrowWorker(connection, subjects, memoryLimit, events))
}
