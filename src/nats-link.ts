// A link to a worker that a lender runs on another machine.
import { openStream } from './link-stream.ts'
import { type Link, type LinkEvents, type Loss, RUNS_PER_LIFE } from './link-types.ts'
import { allFull, askForWorker, connectionEnded, type Offer, refusedByBroker } from './nats-ask.ts'
import { blameless, type Channel, createChannel } from './nats-channel.ts'
import { statusOf, type Watcher } from './nats-status.ts'
import type { Fields, NatsConnection, Subjects } from './nats-wire.ts'

/** Beats of silence after which a lender's machine counts as lost. */
const PATIENCE = 8
/** Offers that may be taken by others first before all lenders count as full. */
const MAX_ASKS = 4
/** More bytes than this between two looks are a large value on its way, with a ping or its answer behind it. */
const TRANSFER = 4096
/** What a lender saw happen to its worker. Any other loss says nothing of the programs that were there. */
const WITNESSED: unknown[] = ['memory', 'crash', 'outside']

export function borrowWorker(
  connection: NatsConnection,
  subjects: Subjects,
  memoryLimit: number,
  events: LinkEvents,
): Link {
  let channel: Channel | undefined
  let stopAsking = askForWorker(connection, subjects, takeOffer, exit)
  let asks = 1
  let ready = false
  let leaving = false
  let gone = false
  let weight = 0
  let movedBefore = 0

  const onMessage: LinkEvents['onMessage'] = (message) => {
    ready ||= message.type === 'ready'
    if (!gone) events.onMessage(message)
  }
  const { send, read } = openStream({ write: (part) => channel?.write(part), abandon }, { ...events, onMessage })
  const link: Link = { pid: undefined, send, kill: abandon, weighSilence, runsPerLife: RUNS_PER_LIFE }

  function exit(loss: Loss): void {
    if (gone) return
    gone = true
    stopAsking()
    // By then the client has written out the release.
    setImmediate(events.onExit, loss)
  }

  /** Until a worker is ready, another lender's may do better. */
  function lose(loss: Loss): void {
    exit(ready ? loss : { reason: `A lender's worker did not start (${loss.reason}).`, cause: 'scarce' })
  }

  function abandon(loss: Loss): void {
    lose(loss)
    channel?.close(loss)
  }

  /** Only the lender's fresh word can blame a worker. When there is none, the channel's own heartbeat decides. */
  function weighSilence(): number {
    const moved = channel?.moved() ?? 0
    const weighed = moved - movedBefore > TRANSFER ? 0 : weight
    movedBefore = moved
    weight = 0
    return weighed
  }

  function onReport(report: Fields): void {
    if (Number.isSafeInteger(report.pid) && Number(report.pid) > 1) link.pid = Number(report.pid)
    weight = typeof report.weight === 'number' ? Math.min(Math.max(report.weight, 0), 1) : 1
    if (report.leaving !== true || leaving) return
    leaving = true
    // The pool retires a worker that says this: it gets no new runs, and is released with its last.
    onMessage({ type: 'high-memory' })
  }

  function onEnd({ reason, cause }: Fields): void {
    channel = undefined
    if (gone) return
    const told = typeof reason === 'string' ? reason.slice(0, 500) : 'its lender gave no reason'
    if (cause !== 'scarce' || ready)
      lose({ reason: told, cause: WITNESSED.includes(cause) ? cause : 'dismissed' } as Loss)
    else if (asks++ < MAX_ASKS) stopAsking = askForWorker(connection, subjects, takeOffer, exit)
    else exit(allFull(subjects))
  }

  function takeOffer({ loan, lender }: Offer): void {
    const [inbound, outbound] = [subjects.toCaller(loan, lender), subjects.toLender(loan, lender)]
    const { watchers } = statusOf(connection)
    const watcher: Watcher = {
      onDown: () => abandon(blameless('the connection to NATS broke')),
      onRefused(subject, message) {
        if (subject !== inbound && subject !== outbound) return
        if (!ready) exit(refusedByBroker(message))
        abandon(blameless(message))
      },
    }
    let subscription: { unsubscribe: () => void }
    try {
      subscription = connection.subscribe(inbound, { callback: (error, { data }) => error || own.receive(data) })
    } catch {
      exit(connectionEnded())
      return
    }
    const own = createChannel({
      connection,
      inbound,
      outbound,
      peer: 'its lender',
      patience: PATIENCE,
      report: () => ({}),
      onReport,
      onData(bytes) {
        own.take(bytes.length)
        read(bytes)
      },
      onEnd(loss) {
        watchers.delete(watcher)
        subscription.unsubscribe()
        onEnd(loss)
      },
    })
    channel = own
    watchers.add(watcher)
    own.open({ memoryLimit })
  }

  return link
}
