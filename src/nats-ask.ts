// Finds a lender with room. All of them are asked, since a queue group would go on handing claims to a machine that is
// gone, and could not say why nobody lends. An offer reserves nothing, so one that comes late costs nothing.
import type { Loss } from './link-types.ts'
import { statusOf, type Watcher } from './nats-status.ts'
import { isWord, type NatsConnection, packFields, readFields, type Subjects, VERSION } from './nats-wire.ts'

/** In ms. Ticks are counted, so that answers which came during a stall of our own are read. */
const TICK = 100
/** How long others get once a lender has declined, and how long all get, in ticks. */
const AFTER_A_REFUSAL = 2
const LONGEST_WAIT = 9

export interface Offer {
  loan: string
  lender: string
}

const scarce = (reason: string): Loss => ({ reason, cause: 'scarce' })
const unusable = (reason: string): Loss => ({ reason, cause: 'unusable' })

export const refusedByBroker = (message: string): Loss =>
  unusable(`NATS refused to carry a worker's messages (${message}); allow this user those subjects.`)

export const connectionEnded = (): Loss =>
  unusable('The NATS connection is closed. Keep it open while the sandbox is, with maxReconnectAttempts: -1.')

export const allFull = ({ name }: Subjects): Loss =>
  scarce(`Every lender on the NATS subject "${name}" is full; start another "isolet worker", or raise its --workers.`)

/** Returns the function that gives up. Neither callback fires before that, or after it is called. */
export function askForWorker(
  connection: NatsConnection,
  subjects: Subjects,
  onOffer: (offer: Offer) => void,
  onFailure: (loss: Loss) => void,
): () => void {
  const loan = crypto.randomUUID()
  const answers = subjects.toCaller(loan, '*.*')
  // Where the broker says that nobody listens. No user's name has this sign, so no lender may publish there.
  const unheard = subjects.toCaller(loan, '@.broker')
  const status = statusOf(connection)
  const nobody = `Nobody lends workers on the NATS subject "${subjects.name}"`
  const clock = setInterval(onTick, TICK).unref()
  let subscription: { unsubscribe: () => void } | undefined
  let refusal: Loss | undefined
  let ticksLeft = LONGEST_WAIT
  let over = false

  function stop(): boolean {
    if (over) return false
    over = true
    clearInterval(clock)
    status.watchers.delete(watcher)
    subscription?.unsubscribe()
    return true
  }

  const fail = (loss: Loss): void => void (stop() && onFailure(loss))

  const watcher: Watcher = {
    onDown: () =>
      fail(connection.isClosed() ? connectionEnded() : scarce('The connection to NATS is down, and is being retried.')),
    onRefused: (subject, message) => [subjects.ask, answers].includes(subject) && fail(refusedByBroker(message)),
  }

  function onTick(): void {
    if (--ticksLeft <= 0) fail(refusal ?? scarce(`${nobody}, or no lender answered in time.`))
  }

  function onAnswer(subject: string, data: Uint8Array): void {
    if (subject === unheard) fail(scarce(`${nobody}; start "isolet worker --nats URL --subject ${subjects.name}".`))
    // The subject says who it is from, since that is what the broker checks.
    const lender = subject.split('.').slice(-2)
    const { version, hasRoom } = readFields(data)
    if (!lender.every(isWord) || typeof version !== 'string') return
    if (version === VERSION && hasRoom === true) return void (stop() && onOffer({ loan, lender: lender.join('.') }))
    const versions = `speaks version ${version.slice(0, 20)} of the protocol and this sandbox ${VERSION}`
    const mismatch = `The lender on the NATS subject "${subjects.name}" ${versions}`
    if (version === VERSION) refusal = allFull(subjects)
    else refusal ??= scarce(`${mismatch}; run the same release of isolet on both sides.`)
    ticksLeft = Math.min(ticksLeft, AFTER_A_REFUSAL)
  }

  status.watchers.add(watcher)
  try {
    subscription = connection.subscribe(answers, {
      callback: (error, { subject, data }) => (error ? fail(refusedByBroker(error.message)) : onAnswer(subject, data)),
    })
    if (status.isDown) queueMicrotask(watcher.onDown)
    else connection.publish(subjects.ask, packFields({ loan }), { reply: unheard })
  } catch {
    // It is closed, or draining.
    queueMicrotask(() => fail(connectionEnded()))
  }
  return stop
}
