// Sends a worker each large module and tool list once. The caller's side decides what is kept, so nothing is ever missed.
import { createCache } from './shared-cache.ts'
import type { ToEngine } from './shared-protocol.ts'
import type { RunRequest } from './shared-request.ts'

/** In characters, as are the next two. */
const CAPACITY = 16 * 1024 * 1024
const WORTH_KEEPING = 2048
const TOOL_SIZE = 128

type PartMessage = { type: 'keep'; key: number; part: unknown } | { type: 'forget'; keys: number[] }

/** Puts a part's key in its place, or the reverse. */
type Swap = <Part>(part: Part, size: number) => Part

function swapParts(request: RunRequest, swap: Swap): RunRequest {
  const providers = request.guest.providers.map((spec) =>
    spec.tools ? { ...spec, tools: swap(spec.tools, spec.tools.length * TOOL_SIZE) } : spec,
  )
  return {
    ...request,
    guest: { ...request.guest, providers },
    modules: request.modules.map(([name, kind, source]) => [name, kind, swap(source, source.length)]),
  }
}

export function sendInParts(send: (message: object) => void): (message: ToEngine) => void {
  const dropped: number[] = []
  const kept = createCache<unknown, number>(CAPACITY, (key) => dropped.push(key))
  let lastKey = 0

  const toKey: Swap = (part, size) => {
    if (size < WORTH_KEEPING) return part
    const known = kept.get(part)
    if (known) return known as never
    kept.set(part, ++lastKey, size)
    send({ type: 'keep', key: lastKey, part } satisfies PartMessage)
    return lastKey as never
  }

  return (message) => {
    send('request' in message ? { ...message, request: swapParts(message.request, toKey) } : message)
    // Afterwards, since one request may hold more than is kept.
    if (dropped.length > 0) send({ type: 'forget', keys: dropped.splice(0) } satisfies PartMessage)
  }
}

export function receiveInParts(receive: (message: ToEngine) => void): (message: unknown) => void {
  const kept = new Map<number, unknown>()
  const fromKey: Swap = (part) => (typeof part === 'number' ? (kept.get(part) as never) : part)

  return (given) => {
    const message = given as ToEngine | PartMessage
    if (message.type === 'keep') kept.set(message.key, message.part)
    else if (message.type === 'forget') for (const key of message.keys) kept.delete(key)
    else receive('request' in message ? { ...message, request: swapParts(message.request, fromKey) } : message)
  }
}
