// A sandbox's stored runs, by id: starts a named one, resumes one, inspects one or cancels it. Each first reads the store.
import { checkSize, errorOf } from './call-payload.ts'
import { callIdOf } from './journal-format.ts'
import { workerLost } from './pool-crashes.ts'
import { notify } from './run-observe.ts'
import type { Run } from './run-program.ts'
import { encode } from './shared-codec-encode.ts'
import { asFault, type ErrorCode, failedResult, fault, invalid } from './shared-errors.ts'
import { type InspectedRun, labelOf, nameCall, type StoredCall, statusOf } from './store-calls.ts'
import { inheritFrom } from './store-continue.ts'
import { type InheritedRecord, outcomeRecord } from './store-format.ts'
import { describeRun, loadRun, notFound, replayFailed, type StoredRun } from './store-load.ts'
import { type Grant, isSameProgram, resumedGrant } from './store-options.ts'
import { replayCalls, type Step } from './store-replay.ts'
import { deferRun, type Facilities, type RunContext } from './store-run.ts'
import { type BoundStore, conflict } from './store-writer.ts'
import type { ExecuteResult, LogLine } from './types.ts'

/** With these the run is gone, or else its outcome already says that it waits. */
const NOT_INTERRUPTED: ErrorCode[] = ['RUN_NOT_FOUND', 'SESSION_LOST', 'SUSPENDED']
/** How many places a cancel tries at once, to get ahead of a run that keeps appending. */
const MOST_PLACES = 64
const CANCELLED = fault('ABORTED', 'The run was cancelled.')

/** Marks the failure of an attempt that did not bring its run to an end. */
export function resumable(outcome: ExecuteResult): ExecuteResult {
  if (!outcome.failure || NOT_INTERRUPTED.includes(outcome.failure.code)) return outcome
  return { ...outcome, failure: { ...outcome.failure, resumable: true as const } }
}

/** The outcome of a stored run that is not to be started, if it is such a one. */
function outcomeWithoutRunning({ outcome, last, dropped, logs, program }: StoredRun, grant: Grant) {
  if (outcome) return outcome
  if (last.lease > Date.now()) throw conflict()
  if (dropped) return failedResult(workerLost(`The run was interrupted, and cannot go on, because ${dropped}.`), logs)
  // Surely a slip, and one that would spend each approval on a tool that is not found.
  if (grant.providers.size > 0 || program.guest.providers.length === 0) return undefined
  const advice = 'Give resume, or its sandbox, the providers and the approve that execute had.'
  throw invalid(`The run has tools, and this resume grants none. ${advice}`)
}

async function toReply(result: unknown, what: string, limit: number) {
  const isResponse = result instanceof Response
  try {
    let value = result
    if (isResponse) {
      const { status, statusText, headers, url, redirected, body } = result
      // From a clone, since a resume may be sent again.
      const bytes = body && new Uint8Array(await result.clone().arrayBuffer())
      value = { status, statusText, headers: [...headers], body: bytes, url, redirected }
    }
    const packet = encode(value, { what, limit, strict: true })
    checkSize(packet, what, limit)
    return { form: 'value' as const, ...packet, isResponse }
  } catch (error) {
    throw invalid(asFault(error).message)
  }
}

/** What has already become of the call, if that is not what its decision asks. */
function whyTooLate(call: StoredCall, runHasEnded: boolean): string | undefined {
  const { decision, result, reply } = call
  const isDenial = !result && decision !== true
  if (statusOf(call) === 'pending') return runHasEnded && !isDenial ? 'its run ended without making it' : undefined
  if (reply && errorOf(reply)?.name === 'ToolDeniedError') return isDenial ? undefined : 'it had been denied'
  if (!result) return isDenial ? 'it had been made' : undefined
  if (!reply) return runHasEnded ? 'its run had ended' : undefined
  return reply.text === result.text ? undefined : 'the program had been given its answer'
}

/**
 * Gives each decision to its call, and returns a line for each that comes too late and would have changed something.
 * Rejects with a fault for a call that the run never made, or a result that cannot cross.
 */
async function applyDecisions(runId: string, run: StoredRun, { decisions }: Grant): Promise<LogLine[]> {
  const calls = new Map([...run.calls.values()].map((call) => [callIdOf(runId, call.number), call]))
  const warnings: LogLine[] = []
  for (const [callId, decision] of decisions ?? []) {
    const call = calls.get(callId)
    const quoted = JSON.stringify(callId.slice(0, 240))
    const advice = "Use the callIds in the outcome's suspended.pending."
    if (!call) throw invalid(`The run never made a call with the id ${quoted}. ${advice}`)
    if (typeof decision === 'object' && 'result' in decision)
      call.result = await toReply(decision.result, `The result for ${quoted}`, run.program.guest.payloadLimit)
    else call.decision = decision
    const why = whyTooLate(call, run.outcome !== undefined)
    const which = call.name ? `${quoted} (${labelOf(call.name)})` : quoted
    if (why) warnings.push({ level: 'warn', text: `The decision on the call ${which} came too late: ${why}.` })
  }
  return warnings
}

/** `stepsBefore` gives the programs that a session had kept when one of its runs began. */
export function createStoredRuns(
  { pool, storeUntil, memoryStore }: Facilities,
  open: (context: RunContext) => Run,
  stepsBefore: (session: string, runId: string) => Promise<Step[]>,
) {
  /** This sandbox's own attempts: each one's `cancel`, which resolves to whether it ended the run, and its id. */
  const underWay = new Map<() => Promise<boolean>, string>()

  async function recoverCalls(runId: string, run: StoredRun): ReturnType<typeof replayCalls> {
    const { session } = run.program
    return run.calls.size > 0 ? replayCalls(pool, session ? await stepsBefore(session, runId) : [], run) : new Map()
  }

  async function inherit(store: BoundStore, runId: string, grant: Grant): Promise<InheritedRecord[]> {
    const run = await loadRun(store, runId)
    const refuse = (code: ErrorCode, why: string) =>
      fault(code, `The run ${JSON.stringify(runId)} cannot be continued: ${why}. Nothing ran.`)
    if (!run) throw notFound(runId)
    if (!run.outcome) throw refuse('CONFLICT', 'it has not ended. Resume it or cancel it first')
    if (run.dropped) throw refuse('REPLAY_FAILED', `not all of its calls were recorded, because ${run.dropped}`)
    // Only a run that is named, or that continues another, stores the names of its calls.
    const messages = run.program.keyed ? undefined : await recoverCalls(runId, run)
    const calls = [...run.calls.values()].flatMap((call) => {
      const message = messages?.get(call.number)
      const name = call.name ?? (message && nameCall(message, grant))
      if (!name && statusOf(call) !== 'pending') throw refuse('REPLAY_FAILED', 'its program did not repeat its calls')
      return name ? [{ ...call, name }] : []
    })
    return inheritFrom(runId, run.inherited, calls)
  }

  /** One call of `resume`, or of `execute` with a `runId` or `continues`. */
  function attempt(method: 'execute' | 'resume', runId: string, asked: Grant, onResult: RunContext['onResult']): Run {
    const grant = { ...asked, askedAt: performance.now() }
    const isResume = method === 'resume'
    const store = storeUntil(grant.askedAt + grant.wallTimeout)
    const stored: RunContext['stored'] = { phase: isResume ? 'stored' : 'absent' }
    const cancels: RunContext['onResult'][] = []
    let warnings: LogLine[] = []
    let loading: Promise<void> | undefined
    const run = deferRun(grant.signal, undefined, (cause) => answer(failedResult(cause, [])))

    function answer(ending: ExecuteResult): void {
      const outcome = stored.phase === 'stored' ? resumable(ending) : ending
      run.stopWaiting()
      underWay.delete(cancel)
      for (const tell of cancels) tell(outcome)
      onResult(warnings.length > 0 ? { ...outcome, logs: [...outcome.logs, ...warnings] } : outcome)
    }

    async function goOn(past: StoredRun): Promise<void> {
      if (!isResume && !isSameProgram(grant, past.program, past.modules)) {
        const advice = 'Choose a new runId, and give this one as continues if its calls must not be repeated.'
        throw fault('CONFLICT', `The runId ${JSON.stringify(runId)} belongs to another program. Nothing ran. ${advice}`)
      }
      stored.phase = 'stored'
      const tooLate = await applyDecisions(runId, past, grant)
      const outcome = outcomeWithoutRunning(past, grant)
      if (!run.isWaiting()) return
      warnings = tooLate
      for (const line of warnings) notify(grant.layers, 'onLog', { runId, ...line })
      if (outcome) {
        stored.phase = 'ended'
        return answer(outcome)
      }
      const resumed = resumedGrant(asked, past.program, past.modules)
      run.become(open({ runId, grant: resumed, past, inherited: past.inherited, stored, onResult: answer }))
    }

    async function load(): Promise<void> {
      const past = isResume || grant.runId ? await loadRun(store, runId) : undefined
      if (past) return goOn(past)
      if (isResume) throw notFound(runId)
      const inherited = grant.continues ? await inherit(store, grant.continues, grant) : []
      if (run.isWaiting()) run.become(open({ runId, grant, inherited, stored, onResult: answer }))
    }

    async function cancel(): Promise<boolean> {
      await loading
      if (!underWay.has(cancel)) return false
      // Of two cancels, only the first ends it.
      const isFirst = cancels.length === 0
      const answered = new Promise<ExecuteResult>((resolve) => cancels.push(resolve))
      run.fail(CANCELLED)
      const { failure } = await answered
      return isFirst && failure?.code === 'ABORTED' && !failure.resumable
    }

    function submit(): void {
      underWay.set(cancel, runId)
      loading = load().catch((error) => run.fail(asFault(error, ({ message }) => replayFailed(message))))
    }

    return { ...run, submit }
  }

  async function inspect(runId: string): Promise<InspectedRun | undefined> {
    const run = await loadRun(storeUntil(Infinity), runId)
    return run && describeRun(runId, run, await recoverCalls(runId, run))
  }

  /** Appends the run's outcome. Whoever has the run finds its next append refused, and no call starts without one. */
  async function cancelStored(runId: string): Promise<boolean> {
    const store = storeUntil(Infinity)
    const writer = crypto.randomUUID()
    for (let places = 1, tried = 0; ; places = Math.min(4 * places, MOST_PLACES)) {
      const run = await loadRun(store, runId)
      if (!run || run.outcome) return run?.endedBy === writer
      if (run.entryCount === tried) throw fault('STORE_FAILED', 'The store refused an append at the end of the run.')
      tried = run.entryCount
      const { session, limits } = run.program
      const outcome = { ...failedResult(CANCELLED, run.logs), ...(session && { state: 'rolled-back' as const }) }
      const entry = { time: Date.now(), lease: 0, writer, mark: run.last.mark, records: [outcomeRecord(outcome)] }
      // The furthest first, so that as a rule only one lands. The first outcome in a run is the one that counts.
      const positions = Array.from({ length: places }, (_, index) => run.entryCount + places - 1 - index)
      const appends = positions.map((at) => store.append(runId, at, entry, limits.keepFor))
      if ((await Promise.all(appends)).includes(true)) memoryStore?.evictable(runId)
    }
  }

  async function cancel(runId: string): Promise<boolean> {
    const ended = await Promise.all([...underWay].map(([cancelOwn, id]) => id === runId && cancelOwn()))
    return (await cancelStored(runId)) || ended.includes(true)
  }

  return { attempt, inspect, cancel }
}
