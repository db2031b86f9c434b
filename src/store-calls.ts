// What a stored call was, and what became of it. A store holds no arguments, only a key by which equal calls are known.
import { checkShape, decodeCopy, errorOf, failedReply, peek, thrownReply } from './call-payload.ts'
import { callIdOf, digestOf } from './journal-format.ts'
import type { Grant } from './options-read.ts'
import { isRecord } from './options-rules.ts'
import { endpointOf } from './outbound-grant.ts'
import { notify } from './run-observe.ts'
import type { RequestWire } from './shared-bridge.ts'
import { encode } from './shared-codec-encode.ts'
import type { Packet } from './shared-codec-format.ts'
import { OUTCOME_UNKNOWN } from './shared-errors.ts'
import type { CallMessage, ProviderSpec, Reply } from './shared-protocol.ts'
import type { CallName, StoredRecord } from './store-format.ts'
import type { Decision, Sandbox } from './types.ts'

export interface StoredCall {
  number: number
  name?: CallName
  /** It has given up its place among the calls in flight. */
  held?: boolean
  /** It has waited for a decision. */
  waits?: boolean
  /** It may have had its effect. Absent where that was not noted, as before the first suspension of a run with no name. */
  started?: boolean
  reply?: Reply
  /** What the present resume brings for it, which is not stored: a decision, or the reply that `{ result }` gives. */
  decision?: Decision
  result?: Reply & { isResponse: boolean }
}

export type InspectedRun = NonNullable<Awaited<ReturnType<Sandbox['inspect']>>>
export type InspectedCall = InspectedRun['calls'][number]

const NAMES_SHOWN = 5
/** The names and codes with which a fetch fails before it has sent anything. */
const NEVER_SENT = ['ToolDeniedError', 'ECONNREFUSED', 'ENOTFOUND', 'EAI_AGAIN', 'ENETUNREACH', 'EHOSTUNREACH']

export const labelOf = ({ provider, tool }: { provider: string; tool: string }): string =>
  provider ? `${provider}.${tool}` : 'fetch'

export const listNames = (names: (string | number)[], most = NAMES_SHOWN): string =>
  names.slice(0, most).join(', ') + (names.length > most ? ' and more' : '')

/** As `approve` gets them, but before validation. Those of a fetch are its method and its URL. */
export function argsOf(message: CallMessage, guest: { providers: ProviderSpec[]; payloadLimit: number }): unknown[] {
  const sent = peek(message, guest.payloadLimit)
  if (message.kind === 'fetch') {
    const { method, url } = Object(sent) as RequestWire
    return [method, url]
  }
  const spec = guest.providers.find(({ name }) => name === message.provider)
  return Array.isArray(sent) && spec?.positionalArgs ? sent : [sent]
}

function mayFetch(url: string, { outbound }: Grant): boolean {
  if (outbound.mode !== 'native') return outbound.mode === 'function'
  return URL.canParse(url) && !outbound.policy.refusal(endpointOf(new URL(url)))
}

export function isGranted(message: CallMessage, grant: Grant): boolean {
  if (message.kind === 'fetch') return mayFetch(String(argsOf(message, grant.request.guest)[1]), grant)
  const provider = grant.providers.get(message.provider)
  return provider?.tools ? provider.tools.has(message.tool) : Boolean(provider && grant.dispatch)
}

/** Whether a fetch can have no effect, since it only reads or is never sent. */
export const isHarmless = ([method, url]: unknown[], grant: Grant): boolean =>
  /^(GET|HEAD)$/.test(String(method)) || !mayFetch(String(url), grant)

const sortKeys = (_key: string, value: unknown): unknown =>
  isRecord(value) ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value

/** The arguments in a form that does not depend on the order of an object's keys. */
function canonical(message: CallMessage, limit: number): Packet {
  try {
    checkShape(message.text, 'The call', limit)
    // Bytes travel in the order of their keys, so they are first moved into the text.
    const { text } = message.bytes
      ? encode(decodeCopy(message), { what: 'The call', limit: Infinity, inline: true })
      : message
    return { text: JSON.stringify(JSON.parse(text), sortKeys), bytes: undefined }
  } catch {
    return { text: message.text, bytes: message.bytes }
  }
}

export function nameCall(message: CallMessage, grant: Grant): CallName {
  const { kind, provider } = message
  const { guest } = grant.request
  const tool = kind === 'fetch' ? kind : (grant.providers.get(provider)?.tools?.get(message.tool)?.name ?? message.tool)
  const key = digestOf({ ...message, tool, ...canonical(message, guest.payloadLimit) })
  const harmless = kind === 'fetch' && isHarmless(argsOf(message, guest), grant)
  return { provider, tool, key, ...(harmless && { harmless }) }
}

/** By number, in the order the program made them. Only a run that `continues` holds calls that wait for no decision. */
export function readCalls(records: StoredRecord[], continues: boolean): Map<number, StoredCall> {
  const calls = new Map<number, StoredCall>()
  for (const record of records.filter((each) => 'call' in each)) {
    const call = calls.get(record.call)
    if (record.type === 'call') calls.set(record.call, { number: record.call })
    else if (!call || call.reply) continue
    else if (record.type === 'key') {
      const { type, call: _, ...name } = record
      call.name = name
    } else if (record.type === 'waits') call.waits = true
    else if (record.type !== 'reply') call.started = record.type === 'started'
    else if (record.form !== 'held') call.reply = record
    else Object.assign(call, { held: true, waits: call.waits ?? !continues })
  }
  return calls
}

/** A call that failed in a way that may still have had its effect counts as unknown. */
export function statusAfter(reply: Reply, harmless: boolean | undefined): 'done' | 'failed' | 'unknown' {
  const error = errorOf(reply)
  if (!error) return 'done'
  if (error.name === OUTCOME_UNKNOWN) return 'unknown'
  // It is not the tool that failed, but the carrying of its answer.
  const cutOff = reply.form === 'thrown' && !harmless
  return cutOff && !NEVER_SENT.includes(error.name) && !NEVER_SENT.includes(String(error.code)) ? 'unknown' : 'failed'
}

export const statusOf = ({ reply, started, name }: StoredCall): InspectedCall['status'] =>
  reply ? statusAfter(reply, name?.harmless) : started ? 'unknown' : 'pending'

/** Answers a call that may have had its effect, without making it again. `origin` is the id under which it was made. */
export function unknownReply(run: { runId: string; grant: Grant }, message: CallMessage, why: string, origin?: string) {
  const { runId, grant } = run
  const { kind, provider, tool } = message
  const callId = callIdOf(runId, message.call)
  const what = kind === 'tool' ? `The call to ${provider}.${tool}` : `This ${kind}`
  const error = `${what} was started, but ${why}. It may have had its effect, and was not made again.`
  const event = { runId, callId, provider, tool, needsApproval: false, durationMs: 0, error }
  if (kind === 'tool') notify(grant.layers, 'onToolCall', { ...event, args: argsOf(message, grant.request.guest) })
  const failure = { name: OUTCOME_UNKNOWN, message: error, callId: origin ?? callId }
  return kind === 'tool' ? failedReply(failure) : thrownReply(failure)
}

/** A dispatch may have answered outside its envelope, which gives nothing. */
export const resultOf = (reply: Reply): unknown => (reply.form === 'value' ? peek(reply) : Object(peek(reply)).result)
