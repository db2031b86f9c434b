import { load } from '../../core.ts'
import { copyBuffer, tagOf } from './copy.ts'
import { refuse } from './refuse.ts'

export interface Transfer {
  /** The new owner. */
  copy: object
  /** Takes the contents away from the old one. */
  commit: () => void
}

/** A stream moves by being piped into a new one, which locks it. */
function prepareStream(value: object): Transfer | undefined {
  const { ReadableStream, WritableStream, TransformStream } = load<typeof import('../streams.ts')>('web/streams')
  // A failure reaches the other end through the pipe itself.
  const ignore = (): void => {}
  if (value instanceof TransformStream) {
    const readable = prepareTransfer(value.readable)
    const writable = prepareTransfer(value.writable)
    const ends = { readable: { value: readable.copy }, writable: { value: writable.copy } }
    const commit = (): void => {
      readable.commit()
      writable.commit()
    }
    return { copy: Object.defineProperties(new TransformStream(), ends), commit }
  }
  const { readable, writable } = new TransformStream()
  if (value instanceof ReadableStream && !value.locked)
    return { copy: readable, commit: () => void value.pipeTo(writable).catch(ignore) }
  if (value instanceof WritableStream && !value.locked)
    return { copy: writable, commit: () => void readable.pipeTo(value).catch(ignore) }
  return undefined
}

function prepare(value: object, tag: string): Transfer | undefined {
  if (value instanceof ArrayBuffer) return { copy: copyBuffer(value), commit: () => value.transferToFixedLength(0) }
  if (tag === 'MessagePort') return load<typeof import('../messaging.ts')>('web/messaging').preparePort(value)
  return /^(?:Readable|Writable|Transform)Stream$/.test(tag) ? prepareStream(value) : undefined
}

export function prepareTransfer(value: object): Transfer {
  const tag = tagOf(value)
  return prepare(value, tag) ?? refuse(`#<${tag}> could not be transferred.`)
}
