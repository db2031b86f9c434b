// What a run's stored entries say of it, to a resume and to `inspect`.
import { errorOf } from './call-payload.ts'
import { callIdOf, type Mark } from './journal-format.ts'
import { describeError, type Fault, fault } from './shared-errors.ts'
import type { CallMessage, ModuleSpec, Reply } from './shared-protocol.ts'
import { argsOf, type InspectedRun, readCalls, resultOf, type StoredCall, statusOf } from './store-calls.ts'
import { decodeEntry, readOutcome, SESSION_PREFIX, type StoredEntry } from './store-format.ts'
import type { BoundStore } from './store-writer.ts'
import type { LogLine } from './types.ts'

export type StoredRun = ReturnType<typeof readRun>

export function notFound(runId: string): Fault {
  const advice = 'It may have expired, or be in another store.'
  return fault('RUN_NOT_FOUND', `No run with the id ${JSON.stringify(runId.slice(0, 80))} is stored. ${advice}`)
}

export const replayFailed = (why: string): Fault =>
  fault('REPLAY_FAILED', `The run cannot be resumed: ${why}. Nothing ran, and its journal is untouched.`)

function readRun(runId: string, stored: Uint8Array[]) {
  const all = stored.map((bytes, index) => decodeEntry(runId, index, bytes))
  // A cancel may append an outcome after another, and the first one counts.
  const ending = all.findIndex(({ records }) => records.some(({ type }) => type === 'outcome'))
  const entries = ending === -1 ? all : all.slice(0, ending + 1)
  const records = entries.flatMap((entry) => entry.records)
  const program = records.find((record) => record.type === 'program')
  if (!program) throw new Error('its journal holds no program')
  const outcome = records.find((record) => record.type === 'outcome')
  const modules = records.filter((record) => record.type === 'module')
  const inherited = records.filter((record) => record.type === 'inherited')
  return {
    entryCount: all.length,
    last: entries.at(-1) as StoredEntry & { mark: Mark },
    /** Why its journal is not whole, if it is not. */
    dropped: entries.find(({ dropped }) => dropped)?.dropped,
    records,
    program,
    modules: modules.map(({ name, kind, text }): ModuleSpec => [name, kind, text]),
    logs: records.flatMap((each) => (each.type === 'log' ? { level: each.level, text: each.text } : [])),
    calls: readCalls(records, inherited.length > 0),
    inherited,
    outcome: outcome && readOutcome(outcome),
    /** The writer of the outcome. */
    endedBy: entries[ending]?.writer,
  }
}

/** Gives nothing if there is no such run. Rejects with a fault, also if its entries cannot be trusted. */
export async function loadRun(store: BoundStore, runId: string): Promise<StoredRun | undefined> {
  const stored = runId.startsWith(SESSION_PREFIX) ? [] : await store.read(runId)
  try {
    return stored.length > 0 ? readRun(runId, stored) : undefined
  } catch (error) {
    throw replayFailed(describeError(error).message)
  }
}

function statusOfRun({ outcome, last, calls, dropped }: StoredRun): InspectedRun['status'] {
  if (outcome) return 'ended'
  if (last.lease > Date.now()) return 'running'
  const open = [...calls.values()].filter(({ reply }) => !reply)
  const waits = open.length > 0 && open.every(({ held, started }) => held && !started)
  return waits && last.lease === 0 && !dropped ? 'suspended' : 'interrupted'
}

/** `messages` are the calls that a replay has recovered, by number. */
export function describeRun(runId: string, run: StoredRun, messages: Map<number, CallMessage>): InspectedRun {
  const { program, outcome, dropped } = run

  function describeCall(call: StoredCall): InspectedRun['calls'][number] {
    const message = messages.get(call.number)
    const { provider, tool } = call.name ?? message ?? {}
    const status = statusOf(call)
    const error = call.reply && errorOf(call.reply)
    return {
      callId: callIdOf(runId, call.number),
      ...(provider ? { provider, tool: tool as string } : provider === '' && { tool: 'fetch' }),
      ...(message && { args: argsOf(message, program.guest) }),
      status,
      ...(status === 'done' && { result: resultOf(call.reply as Reply) }),
      ...(error && { error: error.message }),
    }
  }

  const incomplete: LogLine = { level: 'warn', text: `The run's later calls were not recorded, because ${dropped}.` }
  return {
    status: statusOfRun(run),
    code: program.text,
    calls: [...run.calls.values()].map(describeCall),
    logs: [...(outcome?.logs ?? run.logs), ...(dropped ? [incomplete] : [])],
    ...(outcome && { outcome }),
  }
}
