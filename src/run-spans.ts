// Spans, through the caller's tracer. As with an observer, nothing that a tracer does can change a run.
import { AsyncLocalStorage } from 'node:async_hooks'
import type { Tracer } from './types.ts'

/** OpenTelemetry's `SpanStatusCode.ERROR`. */
const ERROR = 2

type Started = Parameters<Parameters<Tracer['startActiveSpan']>[2]>[0]
export type SpanOptions = Parameters<Tracer['startActiveSpan']>[1]

export interface Span {
  /** Runs the work with this span as the active one. */
  within: <Result>(work: () => Result) => Result
  /** Only the first end counts. An error's message is left out, since it may quote arguments or results. */
  end: (errorType?: string, attributes?: SpanOptions['attributes']) => void
}

function quietly(work: () => void): void {
  try {
    work()
  } catch {
    // The run goes on without its span.
  }
}

/** Its parent is the span that is active now. */
export function openSpan(tracer: Tracer, name: string, options: SpanOptions): Span {
  let open: Started | undefined
  let within: Span['within'] = (work) => work()
  quietly(() =>
    tracer.startActiveSpan(name, options, (span) => {
      open = span
      within = AsyncLocalStorage.snapshot()
    }),
  )

  function end(errorType?: string, attributes = {}): void {
    const span = open
    open = undefined
    quietly(() => {
      span?.setAttributes(errorType ? { ...attributes, 'error.type': errorType } : attributes)
      if (errorType) span?.setStatus({ code: ERROR })
    })
    quietly(() => span?.end())
  }

  return { within, end }
}
