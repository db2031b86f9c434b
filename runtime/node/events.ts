// The `events` package, with the helpers that Node has gained since.
import EventEmitter from 'events'
import { type Abortable, onAbort, wrongType } from './errors.ts'

type Listener = (...args: unknown[]) => void
type Subscribe = (name: unknown, listener: Listener) => unknown
/** An emitter, or else an `EventTarget`. */
type Source = Partial<Record<'on' | 'removeListener' | 'addEventListener' | 'removeEventListener', Subscribe>>

/** Until the function that it returns is called. An emitter's `error` is a failure, unless that is the event. */
function listen(
  source: Source,
  name: unknown,
  { signal }: Abortable,
  onEvent: Listener,
  onFailure: Listener,
): () => void {
  const [add, remove] = source.on
    ? [source.on, source.removeListener]
    : [source.addEventListener, source.removeEventListener]
  if (!add || !remove) throw wrongType('emitter', 'an EventEmitter or an EventTarget')
  const forget = onAbort(signal, onFailure)
  add.call(source, name, onEvent)
  if (name !== 'error') source.on?.('error', onFailure)
  return () => {
    forget()
    remove.call(source, name, onEvent)
    source.removeListener?.('error', onFailure)
  }
}

function once(source: Source, name: unknown, options: Abortable = {}): Promise<unknown[]> {
  return new Promise((resolve, reject) => {
    const onEvent: Listener = (...args) => resolve(stopped(args))
    const stop = listen(source, name, options, onEvent, (error) => reject(stopped(error)))
    function stopped<Value>(value: Value): Value {
      stop()
      return value
    }
  })
}

function on(
  source: Source,
  name: unknown,
  options: Abortable & { close?: unknown[] } = {},
): AsyncIterableIterator<unknown[]> {
  const queue: unknown[][] = []
  let ending: { error?: unknown } | undefined
  let arrival = Promise.withResolvers<void>()
  const onEvent: Listener = (...args) => {
    queue.push(args)
    arrival.resolve()
  }
  const stops = [
    listen(source, name, options, onEvent, (error) => end({ error })),
    ...(options.close ?? []).map((closing) =>
      listen(
        source,
        closing,
        {},
        () => end({}),
        () => {},
      ),
    ),
  ]

  function end(how: { error?: unknown }): void {
    ending ??= how
    for (const stop of stops) stop()
    arrival.resolve()
  }

  async function* drain(): AsyncGenerator<unknown[]> {
    while (queue.length > 0 || !ending) {
      if (queue.length > 0) yield* queue.splice(0)
      else {
        arrival = Promise.withResolvers()
        await arrival.promise
      }
    }
    if ('error' in ending) throw ending.error
  }

  const events = drain()
  const finish = events.return.bind(events)
  // A generator would put off its own `return` until the event that it waits for has come.
  return Object.assign(events, {
    return(value: unknown) {
      end({})
      return finish(value)
    },
  })
}

export default Object.assign(EventEmitter, { once, on })
