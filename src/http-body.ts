// Buffers bodies on the caller's side, each within the limit and all of them, as they arrive, within three times that.
import { EventEmitter, once } from 'node:events'
import { tooLarge } from './shared-errors.ts'
import { MAX_IN_FLIGHT } from './shared-limits.ts'

/** Decodes a whole body, or gives `undefined` once that passes `most` bytes. It must wait for nothing but its own work. */
type Expand = (chunks: Uint8Array[], most: number) => Promise<Uint8Array[] | undefined>
export type BodyReader = ReturnType<typeof createBodyReader>['read']

/** Small chunks are gathered into blocks, since each costs far more memory than its bytes. */
const CHUNKS_PER_BLOCK = 1024

/** Runs at most `width` tasks at once. The others wait, and reject as soon as their signal aborts. */
export function createLane(width: number) {
  const vacancies = new EventEmitter().setMaxListeners(0)
  let running = 0
  return async <Result>(signal: AbortSignal, task: () => Promise<Result>): Promise<Result> => {
    while (running === width) await once(vacancies, 'vacancy', { signal })
    signal.throwIfAborted()
    running++
    return task().finally(() => {
      running--
      vacancies.emit('vacancy')
    })
  }
}

export function createBodyReader(what: string, limit: number) {
  const changes = new EventEmitter().setMaxListeners(0)
  const small = limit / MAX_IN_FLIGHT
  // Decoders hold memory of their own, so bodies expand in turn. None waits for the priority read, which may have stalled.
  const [smallLane, largeLane] = [createLane(1), createLane(1)]
  let buffered = 0
  let pauses = 0
  /** The one read that may go on while the others hold a limit's worth, so that some read always ends. */
  let priority: object | undefined

  function mustWait(reading: object): boolean {
    if (pauses > 0) return true
    if (buffered <= limit) return false
    priority ??= reading
    return priority !== reading
  }

  /** Pauses large downloads, so that finished ones do not pile up behind a slower worker. */
  async function pauseUntil(sent: Promise<unknown>): Promise<void> {
    pauses++
    await sent
    pauses--
    changes.emit('change')
  }

  /** Throws a `tooLarge` fault once the body and the `used` bytes of its head pass the limit. */
  async function read(chunks: AsyncIterable<unknown>, used: number, signal: AbortSignal, expand?: Expand) {
    const blocks: Uint8Array[] = []
    const recent: Uint8Array[] = []
    let size = 0
    try {
      for await (const chunk of chunks) {
        if (!ArrayBuffer.isView(chunk)) throw new TypeError(`${what} has a body that is not made of bytes.`)
        size += chunk.byteLength
        buffered += chunk.byteLength
        if (used + size > limit) throw tooLarge(what, limit)
        recent.push(new Uint8Array(chunk.buffer, chunk.byteOffset, chunk.byteLength))
        if (recent.length === CHUNKS_PER_BLOCK) {
          blocks.push(Buffer.concat(recent.splice(0)))
          // A source that never waits would otherwise keep the deadline from firing.
          await new Promise((resolve) => setImmediate(resolve))
        }
        // A small body never waits behind the large ones.
        while (size > small && mustWait(blocks)) await once(changes, 'change', { signal })
        signal.throwIfAborted()
      }
      signal.throwIfAborted()
      const whole = [...blocks, ...recent]
      if (!expand || size === 0) return Buffer.concat(whole)
      // Only decoding tells whether a body is small. Its encoded bytes stay in `buffered` while it waits.
      const room = limit - used
      let expanded = size > small ? undefined : await smallLane(signal, () => expand(whole, Math.min(small, room)))
      expanded ??= await largeLane(signal, async () => {
        while (pauses > 0) await once(changes, 'change', { signal })
        return expand(whole, room)
      })
      if (!expanded) throw tooLarge(what, limit)
      return Buffer.concat(expanded)
    } finally {
      buffered -= size
      if (priority === blocks) priority = undefined
      changes.emit('change')
    }
  }

  return { read, pauseUntil }
}

/** A web stream's chunks. The stream is cancelled when the signal aborts or the reading stops early. */
export async function* chunksOf(stream: ReadableStream, signal: AbortSignal): AsyncGenerator<unknown> {
  const reader = stream.getReader()
  const cancel = (): void => void reader.cancel(signal.reason).catch(() => {})
  signal.addEventListener('abort', cancel)
  try {
    while (!signal.aborted) {
      const { done, value } = await reader.read()
      if (done) return
      yield value
    }
  } finally {
    signal.removeEventListener('abort', cancel)
    cancel()
  }
}
