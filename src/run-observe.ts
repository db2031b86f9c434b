// Tells the caller's observers and tracer about runs and calls. Nothing that they do can change a run.
// Spans follow OpenTelemetry's conventions: GenAI's for a tool, and HTTP's for a fetch.
import { AsyncLocalStorage } from 'node:async_hooks'
import type { RequestWire } from './shared-bridge.ts'
import type { ExecuteResult, RunOptions, ToolCall, Tracer, Usage } from './types-core.ts'

/** OpenTelemetry's `SpanStatusCode.ERROR` and `SpanKind.CLIENT`. */
const ERROR = 2
const CLIENT = 2
const KNOWN_METHODS = ['GET', 'HEAD', 'POST', 'PUT', 'PATCH', 'DELETE', 'OPTIONS']
const LONGEST_NAME = 200

type Observer = 'onLog' | 'onToolCall' | 'onHostWaitChanged' | 'onExecutionSettled'
type EventOf<Name extends Observer> = Parameters<NonNullable<RunOptions[Name]>>[0]

function quietly(work: () => void): void {
  try {
    work()
  } catch {
    // An observer or a tracer must not fail what it observes.
  }
}

/** Tells the sandbox's observer, then the run's. */
export function notify<Name extends Observer>(layers: RunOptions[], name: Name, event: EventOf<Name>): void {
  for (const layer of layers)
    quietly(() => {
      const outcome = (layer[name] as ((event: unknown) => unknown) | undefined)?.(event)
      if (outcome) Promise.resolve(outcome).catch(() => {})
    })
}

type Started = Parameters<Parameters<Tracer['startActiveSpan']>[2]>[0]
type SpanOptions = Parameters<Tracer['startActiveSpan']>[1]

export type Span = ReturnType<typeof openSpan>

/** Its parent is the span that is active now. */
export function openSpan(tracer: Tracer, name: string, options: SpanOptions) {
  let open: Started | undefined
  /** Runs the work with this span as the active one. */
  let within = <Result>(work: () => Result): Result => work()
  quietly(() =>
    tracer.startActiveSpan(name, options, (span) => {
      open = span
      within = AsyncLocalStorage.snapshot()
    }),
  )

  /** Only the first end counts. An error's message is left out, since it may quote arguments or results. */
  function end(errorType?: string, attributes: SpanOptions['attributes'] = {}): void {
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

export type CallSpans = ReturnType<typeof createCallSpans>

/** The spans of one turn's calls. */
export function createCallSpans(tracer: Tracer) {
  const open = new Set<Span>()
  let closed = false

  /** Ends those that are open, and any that come later. */
  function close(): void {
    closed = true
    for (const span of open) span.end('unfinished')
    open.clear()
  }

  function start(name: string, options: SpanOptions): Span {
    const span = openSpan(tracer, name, options)
    open.add(span)
    if (closed) close()
    return { within: span.within, end: (...ending) => void (open.delete(span) && span.end(...ending)) }
  }

  return {
    /** A name that leads to no tool is the program's own text, and so is left out. */
    ofTool({ provider, tool, callId }: ToolCall, found: boolean): Span {
      const name = `${provider}.${tool}`.slice(0, LONGEST_NAME)
      const attributes = {
        'gen_ai.operation.name': 'execute_tool',
        'gen_ai.tool.call.id': callId,
        'gen_ai.tool.type': 'function',
        ...(found && { 'gen_ai.tool.name': name }),
      }
      return start(found ? `execute_tool ${name}` : 'execute_tool', { attributes })
    },
    /** The request is the guest's, and has not been checked. */
    ofFetch(request: unknown): Span {
      const { method, url } = Object(request) as RequestWire
      const known = KNOWN_METHODS.includes(method)
      const { hostname, port, protocol } = URL.canParse(url) ? new URL(url) : ({} as Partial<URL>)
      const attributes = {
        'http.request.method': known ? method : '_OTHER',
        ...(hostname && {
          'server.address': hostname.slice(0, LONGEST_NAME),
          'server.port': Number(port) || (protocol === 'http:' ? 80 : 443),
        }),
      }
      return start(known ? method : 'HTTP', { kind: CLIENT, attributes })
    },
    close,
  }
}

/** Filled in as the run goes. `startedAt` is when its program first had an isolate. */
type Account = Omit<Usage, 'queuedMs'> & { startedAt: number | undefined }

export function openAccount(startedAt?: number): Account {
  return { cpuMs: 0, heapBytes: 0, calls: 0, fetches: 0, recoveries: 0, startedAt }
}

interface Subject {
  method: 'execute' | 'resume'
  runId: string
  began: number
  layers: RunOptions[]
  tracer: Tracer | undefined
  /** Absent for a request that was refused. */
  account: Account | undefined
}

/** Reports one call of `execute` or `resume`. `within` runs work with its span as the active one. */
export function openReport({ method, runId, began, layers, tracer, account }: Subject) {
  const span = tracer && openSpan(tracer, `isolet.${method}`, { attributes: { 'isolet.run.id': runId } })

  function finish({ failure }: ExecuteResult): void {
    const now = performance.now()
    const { startedAt = now, ...counts } = account ?? openAccount(began)
    const usage: Usage = { ...counts, queuedMs: startedAt - began }
    const code = failure?.code
    span?.end(code === 'SUSPENDED' ? undefined : code, {
      'isolet.outcome': code ?? 'success',
      'isolet.usage.cpu_ms': usage.cpuMs,
      'isolet.usage.heap_bytes': usage.heapBytes,
      'isolet.usage.queued_ms': usage.queuedMs,
      'isolet.usage.calls': usage.calls,
      'isolet.usage.fetches': usage.fetches,
      'isolet.usage.recoveries': usage.recoveries,
    })
    const outcome = code ? ({ outcome: 'error', code } as const) : ({ outcome: 'success' } as const)
    notify(layers, 'onExecutionSettled', { runId, durationMs: now - began, ...outcome, usage })
  }

  return { within: span?.within ?? ((work: () => void) => work()), finish }
}
