// What a caller and a lender share: the subjects, the version, and the part of a NATS client that they use.
import { PROTOCOL_VERSION } from './shared-protocol.ts'

/**
 * The part of a connection that isolet uses. The official client's has all of it.
 *
 * @example
 * ```ts
 * import { connect } from '@nats-io/transport-node'
 *
 * const connection: NatsConnection = await connect({ servers: 'nats://127.0.0.1:4222' })
 * ```
 */
export interface NatsConnection {
  /** What the broker says of itself, while connected. */
  readonly info?: { max_payload: number } | undefined
  /** Sends a message. */
  publish: (subject: string, payload: Uint8Array, options: { reply: string }) => void
  /** Hands each message on a subject to the callback. */
  subscribe: (
    subject: string,
    options: { callback: (error: Error | null, message: { subject: string; data: Uint8Array }) => void },
  ) => {
    /** Ends the subscription. */
    unsubscribe: () => void
  }
  /** Tells of disconnections and refusals. */
  status: () => AsyncIterable<{ type: string; error?: Error }>
  /** Whether it has ended for good. */
  isClosed: () => boolean
}

export const DEFAULT_SUBJECT = 'isolet'
/** The protocol's, then that of `nats-channel.ts`. Asks and offers keep their form, so that any two can be compared. */
export const VERSION = `${PROTOCOL_VERSION}.1`
/** The broker cuts a connection off for a line of over 4,096 bytes, and a line holds two subjects. */
const LONGEST_SUBJECT = 200

export type Subjects = ReturnType<typeof subjectsUnder>

/** A loan has the id of the ask that led to it. A lender is `user.instance`, which permissions can tie to its login. */
export function subjectsUnder(name: unknown = DEFAULT_SUBJECT) {
  if (typeof name !== 'string') throw new TypeError("The subject must be a string, such as 'isolet'.")
  if (name.length > LONGEST_SUBJECT || !name.split('.').every((word) => /^[^\s\p{C}*>]+$/u.test(word))) {
    const rule = `words joined by dots, with no space or wildcard, and at most ${LONGEST_SUBJECT} characters`
    throw new TypeError(`The subject must be ${rule}, but got ${JSON.stringify(name.slice(0, 40))}.`)
  }
  return {
    name,
    ask: `${name}.ask`,
    toCaller: (loan: string, lender: string) => `${name}.caller.${loan}.${lender}`,
    toLender: (loan: string, lender: string) => `${name}.lender.${lender}.${loan}`,
  }
}

/** Whether a word from the other side is safe to put in a subject. */
export const isWord = (value: unknown): value is string => typeof value === 'string' && /^[\w-]{1,100}$/.test(value)
