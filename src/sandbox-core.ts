// The core sandbox: it runs programs, serves their handlers and recovers from a lost worker. It has no store, so it
// denies a call whose `approve` answers 'suspend'. `sandbox.ts` adds stores and sessions.
/// <reference lib="esnext" />
import { availableParallelism } from 'node:os'
import { createBudget } from './journal-budget.ts'
import { startInline } from './link-inline.ts'
import { spawnWorker } from './link-process.ts'
import { connectorOf } from './link-types.ts'
import type { Grant, Settings } from './options-read.ts'
import { readDrain, readExecuteRequest, readInvokeRequest, readSandboxOptions } from './options-read.ts'
import { asRefusal, checked } from './options-rules.ts'
import { createExecution } from './pool-execution.ts'
import { createPool, type Engines } from './pool-placement.ts'
import { createHandles } from './run-handler.ts'
import { openReport } from './run-observe.ts'
import { createProgram, type Run } from './run-program.ts'
import { aborted } from './run-turn.ts'
import { closed, type Fault, failedResult, toError } from './shared-errors.ts'
import { MAX_DELAY } from './shared-limits.ts'
import type { ExecuteResult, InvokeRequest, RunOptions, Sandbox, SandboxOptions } from './types-core.ts'

/** A request that has been checked. `open` makes its run, which a layer may wrap or replace. */
interface Accepted {
  runId: string
  grant: Grant
  open: (onResult: (result: ExecuteResult) => void) => Run
}

function chooseEngines(settings: Settings): Engines {
  const { isolation, runsPerWorker, nodePath, memoryLimit } = settings
  const cores = availableParallelism()
  const workers = settings.workers ?? Math.max(4, cores)
  const size = { workers, eagerWorkers: workers, runsPerWorker }
  const borrow = connectorOf(settings.remote)
  if (borrow) return { connect: (events) => borrow(memoryLimit, events), ...size }
  if (isolation === 'process') {
    // More workers than cores make each run slower.
    const eagerWorkers = settings.workers ?? Math.max(2, cores)
    return { connect: (events) => spawnWorker(nodePath, memoryLimit, events), ...size, eagerWorkers }
  }
  // One engine, with the room that the whole pool would have had.
  const alone = { workers: 1, eagerWorkers: 1, runsPerWorker: workers * runsPerWorker }
  return { connect: (events) => startInline(memoryLimit, events), ...alone }
}

/** A sandbox, and the parts of it that a layer builds on. `closeLayer` is called as its runs are ended, and awaited. */
export function openCore(settings: Settings, closeLayer?: () => Promise<unknown>) {
  const pool = createPool(chooseEngines(settings), settings.queueLimit)
  const handles = createHandles(settings)
  const budget = createBudget(settings.journalLimit)
  /** Each with the promise of its outcome. */
  const runs = new Map<Run, Promise<ExecuteResult>>()
  const invocations = new Set<Promise<Response>>()
  let phase: 'open' | 'draining' | 'ended' = 'open'
  let gone: Promise<unknown> | undefined

  /** An isolate for one program. `conclude` ends it, or keeps it for the program's handler. */
  function ownIsolate(runId: string, grant: Grant) {
    const execution = createExecution(pool)
    function conclude(outcome: ExecuteResult, isolateLives: boolean): ExecuteResult {
      if (isolateLives && !outcome.failure && grant.request.guest.retainHandles)
        return { ...outcome, executionId: handles.retain({ execution, runId, grant }) }
      execution.end()
      return outcome
    }
    return { execution, conclude }
  }

  function acceptPlain(grant: Grant): Accepted {
    const runId = crypto.randomUUID()
    const open: Accepted['open'] = (onResult) => {
      const { execution, conclude } = ownIsolate(runId, grant)
      const journal = budget.open(grant.journalLimit)
      return createProgram({ runId, grant, execution, journal }, (...ending) => onResult(conclude(...ending)))
    }
    return { runId, grant, open }
  }

  /** `read` checks the request, and throws a fault for a bad one. */
  function answer(method: 'execute' | 'resume', request: RunOptions, read: () => Accepted): Promise<ExecuteResult> {
    const began = performance.now()
    let resolve: (result: ExecuteResult) => void
    const outcome = new Promise<ExecuteResult>((given) => {
      resolve = given
    })
    let accepted: Accepted | undefined
    let refusal: Fault | undefined
    let run: Run | undefined
    try {
      if (phase !== 'open') throw closed()
      accepted = read()
      if (accepted.grant.signal?.aborted) throw aborted(accepted.grant.signal)
    } catch (error) {
      refusal = asRefusal(error)
    }
    const { layers = [settings, request], tracer = settings.tracer, account } = accepted?.grant ?? {}
    const runId = accepted?.runId ?? crypto.randomUUID()
    const report = openReport({ method, runId, began, layers, tracer, account: refusal ? undefined : account })

    function settle(result: ExecuteResult): void {
      if (run) runs.delete(run)
      resolve(result)
      report.finish(result)
    }

    if (refusal || !accepted) settle(failedResult(refusal as Fault, []))
    else
      report.within(() => {
        run = accepted.open(settle)
        runs.set(run, outcome)
        run.submit()
      })
    return outcome
  }

  async function invoke(request: InvokeRequest): Promise<Response> {
    if (phase !== 'open') throw toError(closed())
    const response = handles.invoke(checked(() => readInvokeRequest(request)))
    invocations.add(response)
    return response.finally(() => invocations.delete(response))
  }

  function endAll(): void {
    if (phase === 'ended') return
    phase = 'ended'
    // A stored run has its outcome only once it has let go of its lease.
    gone = Promise.all([pool.close(), closeLayer?.(), ...runs.values()])
    for (const run of runs.keys()) run.fail(closed())
    handles.closeAll(closed())
  }

  /** Ends all once the work under way has settled, or the earliest of the calls' times is up. */
  async function close(options?: unknown): Promise<void> {
    const ms = readDrain(options)
    if (phase === 'open') phase = 'draining'
    if (ms === 0) endAll()
    const timer = ms > 0 && ms <= MAX_DELAY ? setTimeout(endAll, ms) : undefined
    await Promise.allSettled([...runs.values(), ...invocations])
    clearTimeout(timer)
    endAll()
    await gone
  }

  const sandbox: Sandbox = {
    execute: (request) => answer('execute', request, () => acceptPlain(readExecuteRequest(settings, request))),
    invoke,
    closeHandles: async (executionId) => handles.close(executionId),
    close,
    ready: () => (phase === 'open' ? pool.ready() : Promise.reject(toError(closed()))),
    stats: () => ({
      workers: pool.workers(),
      running: [...runs.keys()].filter((run) => run.isPlaced()).length + handles.invoking(),
      queued: pool.queued(),
      retained: handles.retained(),
    }),
    [Symbol.asyncDispose]: close,
  }
  return { sandbox, pool, budget, answer, acceptPlain, ownIsolate }
}

/** Creates a sandbox and starts its first worker. Throws an `INVALID_REQUEST` error for a bad or unknown option. */
export const createSandbox = (options: SandboxOptions = {}): Sandbox =>
  openCore(checked(() => readSandboxOptions(options))).sandbox
