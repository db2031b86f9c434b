// Reads what the other end sends without letting a line, an event or a body grow past a limit.
import { setTimeout as sleep } from 'node:timers/promises'

/** Well above the default `payloadLimit`, since an answer often comes twice: as structured content, and as text. */
export const MAX_MESSAGE_BYTES = 64 * 2 ** 20
export const OVERSIZED = "The server's reply is too large."
/** Enough of a message's start or end to hold its id. */
const EDGE_BYTES = 200

const ID = String.raw`"id"\s*:\s*(-?(?:0|[1-9]\d*)|"[\w.:-]*")\s*`
const VERSION = String.raw`"jsonrpc"\s*:\s*"2\.0"\s*`
const METHOD = String.raw`"method"\s*:\s*"[\w/]*"\s*`
const FIRST_ID = new RegExp(String.raw`^[^{]*\{\s*(?:(?:${VERSION}|${METHOD}),\s*)*${ID},`)
const LAST_ID = new RegExp(String.raw`${ID}(?:,\s*${VERSION})?\}\s*\n$`)

/** The id of a JSON-RPC message that cannot be parsed. Every SDK writes it before or after the payload. */
export function idAtEdge(line: string): string | number | undefined {
  const [, id] = FIRST_ID.exec(line.slice(0, EDGE_BYTES)) ?? LAST_ID.exec(line.slice(-EDGE_BYTES)) ?? []
  return id && JSON.parse(id)
}

/**
 * Returns a function that takes chunks. `onLine` gets each line with its line feed. A line over `limit` bytes is
 * dropped, and `onOversized` gets its start as soon as it passes the limit, and its end when that comes.
 */
export function splitLines(limit: number, onLine: (line: Buffer) => void, onOversized: (edge: string) => void) {
  let parts: Uint8Array[] = []
  let size = 0

  function add(part: Uint8Array): void {
    parts.push(part)
    size += part.length
    if (size <= limit) return
    if (size - part.length <= limit) onOversized(Buffer.concat(parts, EDGE_BYTES).toString())
    parts = [Buffer.concat(parts.slice(-2)).subarray(-EDGE_BYTES)]
  }

  return (chunk: Uint8Array): void => {
    let start = 0
    for (let end = chunk.indexOf(10) + 1; end > 0; start = end, end = chunk.indexOf(10, end) + 1) {
      add(chunk.subarray(start, end))
      const [line, isWhole] = [Buffer.concat(parts), size <= limit]
      parts = []
      size = 0
      if (isWhole) onLine(line)
      else onOversized(line.toString())
    }
    if (start < chunk.length) add(chunk.subarray(start))
  }
}

/** Node's `fetch` gives up after 300 s of silence. This lifts that on the shared dispatcher, so a proxy still applies. */
function dispatch(options: object, handler: object): boolean {
  const shared = Reflect.get(globalThis, Symbol.for('undici.globalDispatcher.1'))
  return shared.dispatch({ ...options, headersTimeout: 0, bodyTimeout: 0 }, handler)
}

/** Waits for as long as it takes, and fails a body, or an event of a stream, that is too large to buffer. */
export const boundedFetch: typeof fetch = async (url, init) => {
  const response = await fetch(url, { dispatcher: { dispatch }, ...init } as RequestInit)
  const isEvents = response.ok && /^text\/event-stream/i.test(response.headers.get('content-type') ?? '')
  let size = 0
  const limit = new TransformStream<Uint8Array>({
    transform(chunk, output) {
      output.enqueue(chunk)
      size += chunk.length
      if (size > MAX_MESSAGE_BYTES) throw new Error(OVERSIZED)
      const bytes = Buffer.from(chunk.buffer, chunk.byteOffset, chunk.length)
      if (isEvents && (bytes.includes('\n\n') || bytes.includes('\n\r\n'))) size = 0
    },
  })
  return response.body ? new Response(response.body.pipeThrough(limit), response) : response
}

/** Waits for `work`, but no longer than `ms`. */
export const within = (ms: number, work: unknown): Promise<unknown> =>
  Promise.race([work, sleep(ms, undefined, { ref: false })])
