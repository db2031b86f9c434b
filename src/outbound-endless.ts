// Bodies cross whole, so a fetch of an endless response can only time out. This says so when one does.
import type { BodyReader } from './http-body.ts'
import type { Fault } from './shared-errors.ts'

const HINT =
  'fetch resolves only once the whole body has arrived, so it cannot read a stream that stays open, such as server-sent events. Ask for a response that ends.'

export function watchDownloads(read: BodyReader): {
  watch: (url: string) => BodyReader
  explain: (fault: Fault) => Fault
} {
  const underWay = new Set<{ url: string }>()
  /** The latest download to settle, if the program gave it up, as `AbortSignal.timeout` does. */
  let givenUp: { url: string } | undefined

  function watch(url: string): BodyReader {
    return async (chunks, used, signal, expand) => {
      const download = { url }
      underWay.add(download)
      try {
        return await read(chunks, used, signal, expand)
      } finally {
        underWay.delete(download)
        givenUp = signal.aborted ? download : undefined
      }
    }
  }

  function explain(fault: Fault): Fault {
    const [oldest] = underWay
    const download = fault.code === 'TIMEOUT' ? oldest : fault.name === 'TimeoutError' && (givenUp ?? oldest)
    if (!download) return fault
    const place = download.url.replace(/\?.*/, '').slice(0, 200)
    const fact = `The response from ${place} had begun but not ended, and may be endless.`
    // What a program threw keeps its own message.
    if (fault.code !== 'TIMEOUT') return { ...fault, hint: `${fact} ${HINT}` }
    return { ...fault, message: `${fault.message} ${fact}`, hint: fault.hint ?? HINT }
  }

  return { watch, explain }
}
