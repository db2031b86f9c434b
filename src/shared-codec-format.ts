import { type Fault, fault } from './shared-errors.ts'

/** An encoded value. Binary members travel in `bytes`, end to end, or as base64 inside `text`. */
export interface Packet {
  text: string
  bytes?: ArrayBuffer | undefined
}

export const TAG = '$isolet'

/** Opens the envelope of a tool's answer in which something became `{}`. The warning follows, and then the `result`. */
export const EMPTIED = '{"$emptied":'

/** Deep enough for any real data, shallow enough that a recursive reader keeps its stack. */
export const MAX_DEPTH = 1000

/** Reading a BigInt takes more than linear time, and nothing can interrupt it. */
export const MAX_DIGITS = 10_000

/** A member costs far more memory than the two bytes it can take on the wire, so members have a bound too. */
export const BYTES_PER_MEMBER = 8

export const tooManyMembers = (what: string, limit: number): Fault =>
  fault(
    'PAYLOAD_TOO_LARGE',
    `${what} holds more than the ${(limit - (limit % BYTES_PER_MEMBER)) / BYTES_PER_MEMBER} members that a payloadLimit of ${limit} bytes allows. Send less at a time.`,
  )

export const tooManyDigits = (what: string): Fault =>
  fault('PAYLOAD_TOO_LARGE', `${what} holds a BigInt of more than ${MAX_DIGITS} digits. Send it as a string.`)
