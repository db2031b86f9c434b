// One end of a loan's bytes. NATS may drop any message, so each says how many bytes came before it, and a gap ends the
// channel: nothing is sent twice, since a journal recovers what was lost. The other end is not trusted.
import { PassThrough } from 'node:stream'
import type { Loss } from './link-types.ts'
import type { NatsConnection } from './nats-wire.ts'

/** A message is its kind, the bytes sent before it, the bytes taken from the other end, and a body. */
const [OPEN, DATA, BEAT, CLOSE] = [1, 2, 3, 4]
const HEADER_BYTES = 13
/** The broker cuts off a consumer that falls behind, so no more than this is on its way at once. */
const WINDOW_BYTES = 1024 * 1024
/** Small enough that a slow network still shows signs of life. */
const CHUNK_BYTES = 128 * 1024
const BEAT_MS = 500

interface ChannelOptions {
  connection: NatsConnection
  outbound: string
  /** Also the reply subject, where the broker leaves an empty message if nobody listens on `outbound`. */
  inbound: string
  /** What the other end is called in a reason. */
  peer: string
  /** Beats of silence that end the channel. They are counted, not timed, so that a stall in this process does not count. */
  maxSilentBeats: number
  /** What each beat tells the other end, which has been silent for so many. */
  report?: (silentBeats: number) => Fields
  onReport?: (fields: Fields) => void
  /** Call `onTaken` once they no longer take up memory. */
  onData?: (bytes: Buffer, onTaken: () => void) => void
  /** Fires once. If the other end closed the channel, the loss is as it reported it, unchecked. */
  onEnd?: (loss: Partial<Record<keyof Loss, unknown>>) => void
}

export type Channel = ReturnType<typeof createChannel>

/** A loss that no program can have caused. */
export const blameless = (reason: string): Loss => ({ reason, cause: 'dismissed' })

export type Fields = Record<string, unknown>

export const packFields = (fields: Fields): Buffer => Buffer.from(JSON.stringify(fields))

/** Anything but a small JSON object has no fields. */
export function readFields(bytes: Uint8Array): Fields {
  try {
    return bytes.length > 4096 ? {} : Object(JSON.parse(Buffer.from(bytes).toString()))
  } catch {
    return {}
  }
}

/** The fields of a message that opens a channel, if it is one. */
export const readOpening = (message: Uint8Array): Fields | undefined =>
  message[0] === OPEN ? readFields(message.subarray(HEADER_BYTES)) : undefined

export function createChannel(options: ChannelOptions) {
  const { connection, outbound, inbound, peer } = options
  // It is readable only after the present task, so what is written together travels together.
  const outgoing = new PassThrough({ highWaterMark: WINDOW_BYTES }).on('readable', flush)
  const heartbeat = setInterval(onBeat, BEAT_MS).unref()
  let [sent, acknowledged, received, taken, announced, silentBeats] = [0, 0, 0, 0, 0, 0]
  let ended = false

  const room = (): number =>
    Math.max(1, Math.min(CHUNK_BYTES, (connection.info?.max_payload ?? Infinity) - HEADER_BYTES))

  function end(loss: Loss | Fields): void {
    if (ended) return
    ended = true
    outgoing.destroy()
    clearInterval(heartbeat)
    options.onEnd?.(loss)
  }

  function publish(kind: number, ...body: Uint8Array[]): void {
    if (ended) return
    const message = Buffer.concat([Buffer.allocUnsafe(HEADER_BYTES), ...body])
    message[0] = kind
    message.writeUIntLE(sent, 1, 6)
    message.writeUIntLE(taken, 7, 6)
    announced = taken
    if (kind === DATA) sent += message.length - HEADER_BYTES
    try {
      connection.publish(outbound, message, { reply: inbound })
    } catch (error) {
      end(blameless(`NATS took no message: ${(error as Error).message}`))
    }
  }

  function close(loss: Loss): void {
    // Escaped, a character can take six bytes.
    publish(CLOSE, packFields({ cause: loss.cause, reason: loss.reason.slice(0, Math.min(500, room() / 7)) }))
    end(loss)
  }

  function flush(): void {
    while (!ended) {
      const chunk = outgoing.read(Math.min(room(), acknowledged + WINDOW_BYTES - sent, outgoing.readableLength))
      if (!chunk) return
      publish(DATA, chunk)
    }
  }

  function take(bytes: number): void {
    taken += bytes
    if (taken - announced >= WINDOW_BYTES / 4) publish(DATA)
  }

  const beat = (): void => publish(BEAT, packFields(options.report?.(silentBeats) ?? {}))

  function onBeat(): void {
    if (++silentBeats > options.maxSilentBeats) close(blameless(`${peer} fell silent`))
    else beat()
  }

  const broken = (): void => close({ reason: `${peer} broke the protocol`, cause: 'crash' })

  function accept(kind: number, peerTaken: number, body: Buffer): void {
    silentBeats = 0
    acknowledged = Math.max(acknowledged, peerTaken)
    if (kind === DATA) received += body.length
    if (peerTaken > sent || received > taken + WINDOW_BYTES) broken()
    else if (kind === BEAT) options.onReport?.(readFields(body))
    else if (body.length > 0) options.onData?.(body, () => take(body.length))
    flush()
  }

  function receive(bytes: Uint8Array): void {
    if (ended) return
    const message = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length)
    const kind = message.length < HEADER_BYTES ? undefined : message[0]
    const body = message.subarray(HEADER_BYTES)
    if (message.length === 0) end(blameless(`${peer} is no longer connected to NATS`))
    else if (kind === CLOSE) end(readFields(body))
    else if (kind !== DATA && kind !== BEAT) broken()
    else if (message.readUIntLE(1, 6) !== received) close(blameless(`a message from ${peer} was lost`))
    else accept(kind, message.readUIntLE(7, 6), body)
  }

  return {
    open: (fields: Fields) => publish(OPEN, packFields(fields)),
    receive,
    outgoing,
    /** Bytes that have crossed, either way. */
    moved: () => received + acknowledged,
    beat,
    /** Closes once all that was written has been sent. */
    finish: (loss: Loss) => outgoing.end().on('end', () => close(loss)),
    close,
  }
}
