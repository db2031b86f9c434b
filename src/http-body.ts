// Buffers bodies on the caller's side, each within the limit and all of them within three times that.
import { tooLarge } from './shared-errors.ts'
import { MAX_IN_FLIGHT } from './shared-limits.ts'

/** Throws a `tooLarge` fault once the body and the `used` bytes of its head pass the limit. */
export type BodyReader = (chunks: AsyncIterable<unknown>, used: number, signal: AbortSignal) => Promise<Uint8Array>

/** Small chunks are gathered into blocks, since each costs far more memory than its bytes. */
const CHUNKS_PER_BLOCK = 1024

export function createBodyReader(
  what: string,
  limit: number,
): { read: BodyReader; holdUntil: (sent: Promise<unknown>) => void } {
  const waiting = new Set<() => void>()
  let held = 0
  let holds = 0
  /** The one read that may go on while the others hold a limit's worth, so that some read always ends. */
  let favoured: object | undefined

  function nextChange(signal: AbortSignal): Promise<void> {
    return new Promise((resolve) => {
      const wake = (): void => {
        waiting.delete(wake)
        signal.removeEventListener('abort', wake)
        resolve()
      }
      waiting.add(wake)
      signal.addEventListener('abort', wake)
    })
  }

  function wakeAll(): void {
    for (const wake of waiting) wake()
  }

  function mustWait(reading: object): boolean {
    if (holds > 0) return true
    if (held <= limit) return false
    favoured ??= reading
    return favoured !== reading
  }

  async function holdUntil(sent: Promise<unknown>): Promise<void> {
    holds++
    await sent
    holds--
    wakeAll()
  }

  const read: BodyReader = async (chunks, used, signal) => {
    const blocks: Uint8Array[] = []
    const recent: Uint8Array[] = []
    let size = 0
    try {
      for await (const chunk of chunks) {
        if (!ArrayBuffer.isView(chunk)) throw new TypeError(`${what} has a body that is not made of bytes.`)
        size += chunk.byteLength
        held += chunk.byteLength
        if (used + size > limit) throw tooLarge(what, limit)
        recent.push(new Uint8Array(chunk.buffer, chunk.byteOffset, chunk.byteLength))
        if (recent.length === CHUNKS_PER_BLOCK) {
          blocks.push(Buffer.concat(recent.splice(0)))
          // A source that never waits would otherwise keep the deadline from firing.
          await new Promise((resolve) => setImmediate(resolve))
        }
        // A small body never waits behind the large ones.
        while (size > limit / MAX_IN_FLIGHT && !signal.aborted && mustWait(blocks)) await nextChange(signal)
        signal.throwIfAborted()
      }
      signal.throwIfAborted()
      return Buffer.concat([...blocks, ...recent])
    } finally {
      held -= size
      if (favoured === blocks) favoured = undefined
      wakeAll()
    }
  }

  return { read, holdUntil }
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
