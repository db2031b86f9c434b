// What the caller's observers and tracer are told of one call of `execute` or `resume`.
import { notify } from './run-observers.ts'
import { openSpan } from './run-spans.ts'
import type { ExecuteResult, RunOptions, Tracer, Usage } from './types.ts'

/** Filled in as the run goes. */
export interface Account extends Omit<Usage, 'queuedMs'> {
  /** When its program first had an isolate. */
  startedAt: number | undefined
}

export const openAccount = (): Account => ({
  cpuMs: 0,
  heapBytes: 0,
  calls: 0,
  fetches: 0,
  recoveries: 0,
  startedAt: undefined,
})

interface Subject {
  method: 'execute' | 'resume'
  runId: string
  began: number
  layers: RunOptions[]
  tracer: Tracer | undefined
  /** Absent for a request that was refused. */
  account: Account | undefined
}

interface Report {
  /** Runs the work with the run's span as the active one. */
  within: (work: () => void) => void
  finish: (result: ExecuteResult) => void
}

export function openReport({ method, runId, began, layers, tracer, account }: Subject): Report {
  const span = tracer && openSpan(tracer, `isolet.${method}`, { attributes: { 'isolet.run.id': runId } })

  function finish({ failure }: ExecuteResult): void {
    const now = performance.now()
    const { startedAt = now, ...counts } = account ?? { ...openAccount(), startedAt: began }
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

  return { within: span?.within ?? ((work) => work()), finish }
}
