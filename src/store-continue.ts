// `continues`: a new program is given the answers of a run that has ended, so that it repeats none of that run's calls.
import { thrownReply } from './call-payload.ts'
import { callIdOf } from './journal-format.ts'
import type { Program } from './run-program.ts'
import type { CallMessage, TurnMessage } from './shared-protocol.ts'
import { isGranted, labelOf, type StoredCall, statusOf, unknownReply } from './store-calls.ts'
import type { CallName, InheritedRecord } from './store-format.ts'
import type { RunContext } from './store-run.ts'

const FETCH_ABORTED = { name: 'AbortError', message: 'The fetch was aborted.', code: 'ABORT_ERR' }

const mayHaveRun = (record: InheritedRecord | undefined): boolean => record !== undefined && record.status !== 'failed'

const repeatReason = (label: string): string =>
  `It may repeat a call to ${label} that the earlier run made with other arguments, such as another timestamp or key. Send the same arguments to get that call's answer. If it really is a new call, make it in a program that does not continue that run, and leave out the calls that have run.`

const retryReason = (label: string): string =>
  `It may repeat a call to ${label} with the same arguments, whose outcome the earlier run never learnt. Check whether that call had its effect. If it had none, make it in a program that does not continue that run, and leave out the calls that have run.`

/** Hands out each inherited call once, to a call with the same key. */
function createMatcher(inherited: InheritedRecord[]) {
  const byKey = new Map<string, InheritedRecord[]>()
  /** By tool: the calls that may have had an effect, and are still unmatched. */
  const unmatched = new Map<string, Set<InheritedRecord>>()
  /** A match does not settle these, since a program that retries would make the call after all. */
  const unknown = new Set(inherited.filter(({ status }) => status === 'unknown').map(({ key }) => key))
  const hasUnmatched = (name: CallName): boolean => Boolean(unmatched.get(labelOf(name))?.size)

  // Failures come last, or a call that worked at its second try would be made again in place of the first.
  for (const record of [...inherited.filter(mayHaveRun), ...inherited.filter((each) => !mayHaveRun(each))]) {
    if (!byKey.get(record.key)?.push(record)) byKey.set(record.key, [record])
    const label = labelOf(record)
    if (mayHaveRun(record) && !record.harmless) unmatched.set(label, (unmatched.get(label) ?? new Set()).add(record))
  }

  return {
    take({ key }: CallName): InheritedRecord | undefined {
      const record = byKey.get(key)?.shift()
      if (record) unmatched.get(labelOf(record))?.delete(record)
      return record
    },
    hasUnmatched,
    /** Why a call that got no earlier answer may be a repeat, if it may. `match` is the failed call that it retries. */
    doubt(name: CallName, match?: InheritedRecord): string | undefined {
      if (name.harmless) return undefined
      if (unknown.has(name.key)) return retryReason(labelOf(name))
      return !match && hasUnmatched(name) ? repeatReason(labelOf(name)) : undefined
    },
  }
}

/** What a run leaves to the one that continues it: what it inherited, used or not, and its own calls. */
export function inheritFrom(runId: string, inherited: InheritedRecord[], calls: (StoredCall & { name: CallName })[]) {
  const matcher = createMatcher(inherited)
  const matches = calls.map(({ name }) => matcher.take(name))
  const retried = new Set(matches.filter((match) => !mayHaveRun(match)))
  const own = calls.flatMap((call, index): InheritedRecord[] => {
    const match = matches[index]
    if (mayHaveRun(match)) return []
    const record = { type: 'inherited', ...call.name, callId: callIdOf(runId, call.number) } as const
    const status = statusOf(call)
    if (status === 'unknown') return [{ ...record, status }]
    if (status === 'done' && call.reply) {
      const { form, text, bytes } = call.reply
      return [{ ...record, status, form, text, bytes }]
    }
    // A possible repeat that was denied must not pass as a retry the next time.
    return !match && matcher.doubt(call.name) ? [] : [{ ...record, status: 'failed' }]
  })
  return [...inherited.filter((record) => !retried.has(record)), ...own]
}

/** Stands between a program's calls and its turn, which never hears of those that are answered here. */
export function continueRun(context: RunContext, { turn, reply }: Program, hold: (number: number) => void) {
  const { grant, past, inherited } = context
  const matcher = createMatcher(inherited)
  const known = new Map<number, { name: CallName; match: InheritedRecord | undefined }>()
  /** Possible repeats. Each waits until the program has made every call that could clear it. */
  const deferred = new Map<number, { message: CallMessage; name: CallName }>()
  const reasons = new Map<number, string>()

  /** Must hear of each call in the order the program made them, also of those before a resume. */
  const noteCall = (number: number, name: CallName): void => void known.set(number, { name, match: matcher.take(name) })
  for (const { number, name } of past?.calls.values() ?? []) if (name) noteCall(number, name)

  function isRepeatable({ provider, tool }: CallMessage): boolean {
    const { annotations, unguarded } = grant.providers.get(provider)?.tools?.get(tool) ?? {}
    return Boolean(annotations?.readOnlyHint || annotations?.idempotentHint || unguarded)
  }

  /** Lets through the deferred calls that are now clear, or with `all`, the rest too. Returns whether there were any. */
  function release(all: boolean): boolean {
    const before = deferred.size
    for (const [number, { message, name }] of deferred) {
      const reason = matcher.doubt(name)
      if (reason && !all) continue
      if (reason) reasons.set(number, reason)
      deferred.delete(number)
      turn.receive({ ...message, spent: turn.deadline.spent() })
    }
    return deferred.size < before
  }

  function receiveCall(message: CallMessage): void {
    const { name, match } = known.get(message.call) ?? {}
    known.delete(message.call)
    if (!name || !isGranted(message, grant)) turn.receive(message)
    else if (match?.status === 'done') reply(message.call, match)
    else if (match?.status === 'unknown')
      reply(message.call, unknownReply(context, message, 'an earlier run never learnt its outcome', match.callId))
    else if (isRepeatable(message) || !matcher.doubt(name, match)) turn.receive(message)
    else {
      deferred.set(message.call, { message, name })
      hold(message.call)
    }
    if (name && mayHaveRun(match) && !matcher.hasUnmatched(name)) release(false)
  }

  return {
    noteCall,
    receive(message: TurnMessage): void {
      if (message.type === 'call') receiveCall(message)
      else if (message.type === 'cancel' && deferred.delete(message.call))
        reply(message.call, thrownReply(FETCH_ABORTED))
      else turn.receive(message)
    },
    releaseAll: (): boolean => release(true),
    reasonFor: (number: number): string | undefined => reasons.get(number),
  }
}
