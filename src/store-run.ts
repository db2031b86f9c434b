// A run that may be stored. Its calls can wait for a decision, and once the program can do nothing else it is suspended.
// If it is named or resumed it holds a lease, and each call is noted in the store before it starts and when it ends.
import { deny, judgeCall, type StoredDecision } from './call-approval.ts'
import { callIdOf } from './journal-format.ts'
import type { Execution } from './pool-execution.ts'
import { type Bounds, createDeadline } from './run-deadline.ts'
import { createProgram, type Run } from './run-program.ts'
import { aborted, onAbort } from './run-turn.ts'
import type { openCore } from './sandbox-core.ts'
import { flatten, TELLS } from './shared-bridge.ts'
import { type Fault, fault, invalid } from './shared-errors.ts'
import { MAX_IN_FLIGHT } from './shared-limits.ts'
import type { CallMessage, TurnMessage } from './shared-protocol.ts'
import { argsOf, labelOf, listNames, nameCall, unknownReply } from './store-calls.ts'
import { continueRun } from './store-continue.ts'
import type { InheritedRecord, StoredRecord } from './store-format.ts'
import { replayFailed, type StoredRun } from './store-load.ts'
import type { MemoryStore } from './store-memory.ts'
import { type Grant, programRecordOf, type Settings } from './store-options.ts'
import { createSaver } from './store-save.ts'
import type { BoundStore } from './store-writer.ts'
import type { ExecuteResult, ToolCall } from './types.ts'

const MADE_SHOWN = 20

type Refuse = (reason: string) => void

/** What a sandbox lends to its stored runs and sessions. */
export interface Facilities extends ReturnType<typeof openCore> {
  settings: Settings
  storeUntil: (wallEnd: number) => BoundStore
  /** That store, if the caller gave none. */
  memoryStore: MemoryStore | undefined
}

export interface RunContext {
  runId: string
  grant: Grant
  /** What a resume goes on from. */
  past?: StoredRun | undefined
  /** The calls of the run that this one continues. */
  inherited: InheritedRecord[]
  /** What the store is known to hold of a named or resumed run. The run keeps it up to date. */
  stored: { phase: 'absent' | 'stored' | 'ended' }
  onResult: (outcome: ExecuteResult) => void
}

/** Whoever owns the isolate decides what becomes of it, and has the last word on the outcome. */
interface Owner {
  execution: Execution
  /** What a session's journal has used, or why it has none. */
  totals?: { sizeBytes: number; dropped: string | undefined }
  conclude: (outcome: ExecuteResult, isolateLives: boolean) => ExecuteResult
}

export const takesLease = ({ past, grant }: RunContext): boolean => Boolean(past || grant.runId)

export function createRun(facilities: Facilities, context: RunContext, { execution, totals, conclude }: Owner) {
  const { runId, grant, past, inherited, onResult } = context
  const leases = takesLease(context)
  const records = past ? [...past.records, resumeRecord(past, grant)] : [...inherited]
  const journal = facilities.budget.open<StoredRecord>(grant.journalLimit, { records, used: totals?.sizeBytes })
  if (totals?.dropped) journal.drop(totals.dropped)

  /** A resume takes its lease only once its replay has caught up, so a replay that fails changes nothing. */
  let phase: 'replaying' | 'leasing' | 'live' = leases ? 'replaying' : 'live'
  /** What the program has sent before the run was live, and the calls that had no answer when it was stored. */
  const early: TurnMessage[] = []
  const reopened = new Map<number, CallMessage>()
  /** How often each tool has been called. */
  const made = new Map<string, number>()
  /** The calls that no longer count as in flight. Each waits for a decision, waits its turn to run, or runs. */
  const held = new Set<number>()
  const waiting = new Map<number, { call: Omit<ToolCall, 'runId' | 'needsApproval'>; refuse: Refuse }>()
  const awaitingRoom = new Map<number, () => void>()
  const running = new Set<number>()

  const program = createProgram({ runId, grant, execution, journal }, onEnd, {
    logs: past?.logs ?? [],
    resumed: past && {
      mark: past.last.mark,
      onRepeated(message) {
        if (phase !== 'live' && !past.calls.get(message.call)?.reply) reopened.set(message.call, message)
      },
      onCaughtUp: goLive,
      divergence: (how) => (phase === 'replaying' ? replayFailed(how) : undefined),
    },
    receive,
    onParked: suspendIfStuck,
    heldCount: () => held.size,
    storedDecision,
    awaitDecision,
    recordStart,
    onReply,
  })
  const { turn, recovery } = program
  const saver = createSaver(facilities, context, journal, program)
  const continuation = inherited.length > 0 ? continueRun(context, program, hold) : undefined
  const deliver = (continuation ?? turn).receive

  async function goLive(): Promise<void> {
    if (phase !== 'replaying') return
    const misfit = [...reopened.values()].map(misfitResult).find(Boolean)
    if (misfit) return turn.fail(misfit)
    phase = 'leasing'
    await saver.takeLease()
    if (turn.isOver()) return
    phase = 'live'
    // A program that has ended no longer wants the calls that it left open.
    if (early.at(-1)?.type !== 'done') reopened.forEach(reopen)
    reopened.clear()
    early.splice(0).forEach(pass)
    suspendIfStuck()
  }

  /** Only a `Response` answers a fetch, and it answers nothing else. */
  function misfitResult({ call, kind }: CallMessage): Fault | undefined {
    const result = past?.calls.get(call)?.result
    if (!result || result.isResponse === (kind === 'fetch')) return undefined
    const rule =
      kind === 'fetch' ? 'a fetch, so its result must be a Response' : 'a tool call, which a Response cannot answer'
    return invalid(`The call ${JSON.stringify(callIdOf(runId, call))} is ${rule}.`)
  }

  function reopen(message: CallMessage): void {
    const { result, started, held: wasHeld } = past?.calls.get(message.call) ?? {}
    const why = 'its process ended before its answer was stored'
    if (result || started) program.reply(message.call, result ?? unknownReply(context, message, why))
    else {
      if (wasHeld) held.add(message.call)
      deliver({ ...message, spent: past?.last.mark.spent ?? 0 })
    }
  }

  function receive(message: TurnMessage): void {
    if (message.type === 'call' && grant.keyed) {
      const name = nameCall(message, grant)
      journal.add({ type: 'key', call: message.call, ...name })
      continuation?.noteCall(message.call, name)
    }
    // So that `inspect` shows it.
    if (message.type === 'log' && grant.keyed && leases) void saver.flush()
    pass(message)
  }

  function pass(message: TurnMessage): void {
    if (phase !== 'live') {
      early.push(message)
      // A program that ends has nothing left to catch up with.
      if (message.type === 'done') void goLive()
    } else if (message.type === 'done' && !message.fault && leases && !past && turn.openCalls() > 0) {
      // A call that was not awaited is made, as in a run with no name, once its start has been noted.
      void saver.flush().then(() => setImmediate(deliver, message))
    } else deliver(message)
  }

  function storedDecision(number: number): StoredDecision | undefined {
    const { decision, waits } = past?.calls.get(number) ?? {}
    const reason = continuation?.reasonFor(number)
    return decision !== undefined || reason || waits ? { decision, reason } : undefined
  }

  /** Lets the program make another call in this one's place. */
  function hold(number: number): void {
    if (held.has(number)) return
    held.add(number)
    recovery.reply(number, { form: 'held', text: '' })
  }

  /** Denies these calls if the run has no journal, and says whether it did. */
  function refuseWithoutJournal(calls: { refuse: Refuse }[]): boolean {
    const why = journal.whyDropped()
    if (why) for (const { refuse } of calls) refuse(`it cannot wait for approval without a journal, and ${why}.`)
    return Boolean(why)
  }

  function awaitDecision(number: number, { callId, provider, tool, args, reason }: ToolCall, refuse: Refuse): void {
    if (refuseWithoutJournal([{ refuse }])) return
    waiting.set(number, { call: { callId, provider, tool, args, ...(reason && { reason }) }, refuse })
    if (continuation) journal.add({ type: 'waits', call: number })
    if (held.has(number)) suspendIfStuck()
    else hold(number)
  }

  const pending = () => [...waiting].sort(([a], [b]) => a - b).map(([, { call }]) => call)

  function suspendIfStuck(): void {
    if (waiting.size < turn.openCalls() || !recovery.isIdle() || continuation?.releaseAll() || waiting.size === 0)
      return
    saver.prepareToSuspend()
    if (refuseWithoutJournal([...waiting.values()])) return
    const names = listNames([...new Set(pending().map(labelOf))])
    const calls = waiting.size === 1 ? '1 call waits' : `${waiting.size} calls wait`
    const message = `The run is suspended: ${calls} for approval (${names}). Do not run the program again.`
    turn.fail(fault('SUSPENDED', message))
  }

  function recordStart(message: CallMessage): Promise<void> | undefined {
    const label = labelOf(message)
    made.set(label, (made.get(label) ?? 0) + 1)
    if (held.has(message.call)) return startHeld(message)
    return leases ? saver.recordStart(message.call) : undefined
  }

  /** A fetch is not put to `approve`, unless it may be a repeat. Rejects with its denial. */
  async function approveFetch(message: CallMessage): Promise<void> {
    const stored = storedDecision(message.call)
    if (message.kind !== 'fetch' || !stored?.reason) return
    const args = argsOf(message, grant.request.guest)
    const callId = callIdOf(runId, message.call)
    const call = { runId, callId, provider: '', tool: 'fetch', args, needsApproval: true }
    const verdict = await judgeCall(grant, call, stored)
    if (typeof verdict === 'object') throw verdict.denial
    if (verdict === 'run') return
    throw deny(call, { deny: await new Promise((refuse) => awaitDecision(message.call, call, refuse)) }).denial
  }

  async function startHeld(message: CallMessage): Promise<void> {
    await approveFetch(message)
    await new Promise<void>((start) => {
      awaitingRoom.set(message.call, start)
      admitHeld()
    })
    if (leases) await saver.recordStart(message.call)
  }

  /** No more held calls run at once than a program may have in flight. */
  function admitHeld(): void {
    for (const [number, start] of awaitingRoom) {
      if (running.size >= MAX_IN_FLIGHT) return
      awaitingRoom.delete(number)
      running.add(number)
      start()
    }
  }

  function onReply(number: number): void {
    for (const calls of [held, waiting, awaitingRoom, running]) calls.delete(number)
    admitHeld()
    if (leases) void saver.flush()
  }

  /** A sentence for a caller whose run could not be stored. */
  function callsMade(): string {
    const names = [...made].map(([label, count]) => (count > 1 ? `${label} (${count} times)` : label))
    return made.size > 0 ? `These calls ran, so do not repeat them: ${listNames(names, MADE_SHOWN)}.` : 'No call ran.'
  }

  function explain(outcome: ExecuteResult): ExecuteResult {
    if (outcome.failure?.code !== 'STORE_FAILED') return outcome
    const advice = leases
      ? 'Send the same request again: it repeats no call.'
      : `The run is not stored, and cannot be resumed. ${callsMade()}`
    return { ...outcome, error: `${outcome.error} ${advice}` } as ExecuteResult
  }

  function onEnd(given: ExecuteResult, isolateLives: boolean): void {
    const waits = given.failure?.code === 'SUSPENDED'
    const whole = waits ? { ...given, suspended: { runId, pending: pending() } } : given
    const outcome = conclude(whole as ExecuteResult, isolateLives)
    if (leases || waits) saver.save(outcome, phase !== 'live').then((saved) => onResult(explain(saved)))
    else onResult(outcome)
  }

  function submit(): void {
    if (!past) void goLive()
    program.submit()
  }

  /** All that its journal holds, which it does until `conclude` has returned. */
  const transcript = () => ({
    program: programRecordOf(grant),
    modules: saver.loadedModules(),
    records: journal.records() ?? [],
    dropped: journal.whyDropped(),
  })

  return { ...program, submit, transcript, callsMade }
}

/** The input that tells the program's runtime of the break. A replay gives it the same one. */
function resumeRecord({ last }: StoredRun, { outbound }: Grant): StoredRecord {
  const input = flatten(TELLS, 'resume', { stoodStill: Date.now() - last.time, canFetch: outbound.mode !== 'none' })
  return { type: 'trace', text: JSON.stringify([input]) }
}

/** Stands for a run that must first wait for a store or for its turn. The signal and the bounds end it meanwhile. */
export function deferRun(signal: AbortSignal | undefined, bounds: Bounds | undefined, onFailed: Run['fail']) {
  const deadline = bounds && createDeadline(bounds, fail)
  const stopListening = signal && onAbort(signal, () => fail(aborted(signal)))
  let state: 'waiting' | 'over' | Run = 'waiting'

  function stopWaiting(): void {
    state = 'over'
    deadline?.clear()
    stopListening?.()
  }

  function fail(cause: Fault): void {
    if (typeof state === 'object') state.fail(cause)
    if (state !== 'waiting') return
    stopWaiting()
    onFailed(cause)
  }

  function become(run: Run): void {
    stopWaiting()
    state = run
    run.submit()
  }

  const isPlaced = (): boolean => typeof state === 'object' && state.isPlaced()
  return { fail, become, stopWaiting, isWaiting: () => state === 'waiting', isPlaced }
}
