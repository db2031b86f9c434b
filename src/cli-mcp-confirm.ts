// `isolet mcp --confirm`: a call that needs confirmation suspends its run, which stops its clocks, and the user is asked.
import { inspect } from 'node:util'
import {
  CLIENT_CAPABILITIES_META_KEY,
  type ClientCapabilities,
  inputRequired,
  inputResponse,
  type ServerContext,
} from '@modelcontextprotocol/server'
import { isUnsettled } from './agent-code-tool.ts'
import type { Decision, ExecuteResult, RunOptions, Suspended, ToolCall } from './index.ts'
import type { Mode } from './mcp-server.ts'
import { answerFor, type Execute, STATELESS_REVISION, textAnswer } from './mcp-server-protocol.ts'
import type { Fields } from './mcp-transport.ts'

export type Confirm = 'destructive' | 'writes'
type Call = Suspended['pending'][number]
type Consent = ReturnType<typeof trackConsent>

/** A run whose questions have gone to a client that will call again with the answers. */
interface Ticket {
  code: string
  suspended: Suspended
  consent: Consent
  /** How many times the client has been sent to ask. */
  round: number
  timer: NodeJS.Timeout
  /** Set once the run has been ended without its answers. */
  ended?: Promise<ExecuteResult>
}

/** How long the user has to answer. */
const ANSWER_TIMEOUT_MS = 3_600_000
/** The official client fails a call that asks more often, and the model would not learn what had been done. */
const MAX_ROUNDS = 10

const CANNOT_ASK = "it needs the user's confirmation, and this MCP client cannot ask for one. Tell the user."
const TOO_OFTEN = `one program can stop to ask the user ${MAX_ROUNDS} times. Make the remaining calls in another, together with Promise.all.`
const REFUSED = 'the user refused an earlier call of this program, and is not asked again. Do not try it again unasked.'
const OVERTAKEN = 'another program was sent before the user answered.'
const MAY_REPEAT = ' It may repeat a call that an earlier attempt already made, so its effect could happen twice.'
const STALE = `This confirmation is unknown, has expired or was already used, so it caused no call.
The program may have made calls before, so check before you run it again.`

/** For the description of `execute`. */
export const confirmationNote = (confirm: Confirm): string =>
  `Each call that ${confirm === 'writes' ? 'is not read-only' : 'may be destructive'} waits for the user to confirm it. Read first, then make such calls together with Promise.allSettled, since a program may be able to wait only ${MAX_ROUNDS} times. After a refusal, the program's later such calls are denied.`

/** Characters of arguments that a dialog is given. */
const MAX_SHOWN = 20_000
/** Where arguments do not fit, long values are shortened first, so that the others still show. */
const INSPECT_LIMITS = [
  { maxStringLength: null, maxArrayLength: null },
  { maxStringLength: 2000, maxArrayLength: 100 },
  { maxStringLength: 200, maxArrayLength: 10 },
]
/** What could hide or reorder the text around it. */
const INVISIBLE = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu

const escapeInvisible = (line: string): string =>
  line.replace(INVISIBLE, (each) => `\\u{${each.codePointAt(0)?.toString(16)}}`)

/** A client that names no mode of elicitation has forms. */
export function canAsk(capabilities: Pick<ClientCapabilities, 'elicitation'> | undefined): boolean {
  const elicitation = capabilities?.elicitation
  return Boolean(elicitation && (elicitation.form || !elicitation.url))
}

const keyOf = ({ provider, tool }: Call | ToolCall): string => `${provider}.${tool}`

/** The parameters of an elicitation. To accept it is to approve, and its one field is optional. */
function question(call: Call) {
  const name = escapeInvisible(keyOf(call))
  const texts = INSPECT_LIMITS.map((most) => call.args.map((arg) => inspect(arg, { depth: null, ...most })).join(', '))
  const fitting = texts.find(({ length }) => length <= MAX_SHOWN)
  const text = fitting ?? `${texts.at(-1)?.slice(0, MAX_SHOWN).toWellFormed()} ...`
  // Indented, it is a block of code to a client that renders Markdown.
  const lines = `${name}(${text})`.split('\n').map((line) => `    ${escapeInvisible(line)}`)
  const warning = fitting === texts[0] ? '' : ' Its arguments are too long to show in full.'
  const title = `Also allow ${name} for the rest of this program`
  const allowTool = { type: 'boolean' as const, title, default: false }
  return {
    // The reason itself is written for the model.
    message: `Allow this call?${call.reason ? MAY_REPEAT : ''}${warning}\n\n${lines.join('\n')}`,
    requestedSchema: { type: 'object' as const, properties: { allowTool } },
  }
}

/** By MCP's defaults, a tool without hints writes, and may destroy. */
const needsConfirmation = (confirm: Confirm, { needsApproval, annotations: hints }: ToolCall): boolean =>
  needsApproval || (hints?.readOnlyHint !== true && (confirm === 'writes' || hints?.destructiveHint !== false))

/** What the user has said in one run. */
function trackConsent(confirm: Confirm) {
  const decisions: Record<string, Decision> = {}
  /** By tool, once the user has been asked about it: whether it is allowed for the rest of the run. */
  const allowed = new Map<string, boolean>()
  /** A call that may repeat an earlier run's effect is asked about even so. */
  const suspect = new Set<string>()
  let hasRefused = false

  function record(call: Call, { action, content }: { action: string; content?: Fields | undefined }): void {
    const isAccepted = action === 'accept'
    const refusal = action === 'decline' ? 'declined' : 'dismissed the question'
    decisions[call.callId] = isAccepted || { deny: `the user ${refusal}. Do not try it again unasked.` }
    allowed.set(keyOf(call), isAccepted && (content?.allowTool === true || allowed.get(keyOf(call)) === true))
    hasRefused ||= !isAccepted
  }

  /** What follows for a call from the answers about other calls, if anything does. */
  function implied(call: Call | ToolCall): true | { deny: string } | undefined {
    if (allowed.get(keyOf(call)) && !suspect.has(call.callId)) return true
    return hasRefused ? { deny: REFUSED } : undefined
  }

  /** With a `denial`, nothing more can be asked, though what has been decided stands. */
  function guard(denial: string | false): RunOptions['approve'] {
    return (call) => {
      if (call.needsApproval) suspect.add(call.callId)
      if (!needsConfirmation(confirm, call)) return true
      return call.callId in decisions ? 'suspend' : (implied(call) ?? (denial ? { deny: denial } : 'suspend'))
    }
  }

  /** A new tool is asked about for one call first, since that answer may settle the others. */
  const firstOfEach = (calls: Call[]): Call[] =>
    calls.filter((call) => allowed.has(keyOf(call)) || call === calls.find((each) => keyOf(each) === keyOf(call)))

  const decisionsFor = (calls: Call[]): Record<string, Decision> =>
    Object.fromEntries(calls.flatMap(({ callId }) => (decisions[callId] ? [[callId, decisions[callId]]] : [])))

  return { record, implied, guard, firstOfEach, decisionsFor }
}

/** Before 2026-07-28, the server asks while the call stays open. */
async function askInCall(calls: Call[], consent: Consent, { send, signal }: ServerContext['mcpReq']): Promise<void> {
  for (const call of calls) {
    if (consent.implied(call)) continue
    const asked = { method: 'elicitation/create' as const, params: question(call) }
    consent.record(call, await send(asked, { signal, timeout: ANSWER_TIMEOUT_MS }))
  }
}

/** No run is left suspended, where it would take up the store and hold its session. */
export function confirming(mode: Mode, confirm: Confirm): Execute {
  const { setup } = mode
  /** By a name that cannot be guessed, and tells nothing, so the client may hold it. */
  const tickets = new Map<string | undefined, Ticket>()

  /** Lets the program go to its end with every call denied. */
  async function end(runId: string, reason: string): Promise<ExecuteResult> {
    const outcome = await mode.resume({ runId, approve: () => ({ deny: reason }) })
    if (!setup.session || !isUnsettled(outcome)) return outcome
    await setup.sandbox.closeSession(setup.session)
    return { ...outcome, state: 'lost' }
  }

  const abandon = (ticket: Ticket, reason: string) => (ticket.ended ??= end(ticket.suspended.runId, reason))

  function expire(name: string): void {
    abandon(tickets.get(name) as Ticket, 'the user did not answer in time.').catch(() => {})
    tickets.delete(name)
  }

  /** From 2026-07-28 on, the client calls again with each answer under its call's id. One that it leaves out is asked again. */
  const run: Execute = async ({ code, session, ...request }, { mcpReq }, server) => {
    const state = mcpReq.requestState<string>()
    const ticket = tickets.get(state)
    // A ticket is good once, and only for the same program.
    if (state !== undefined && ticket?.code !== code) return textAnswer(STALE, true)
    tickets.delete(state)
    clearTimeout(ticket?.timer)
    if (ticket?.ended) return answerFor(mode, await ticket.ended, code)
    // The client need not say that it has given up, and a suspended run holds the session.
    if (session && !ticket) await Promise.all(tickets.values().map((each) => abandon(each, OVERTAKEN)))
    const { round = 0, consent = trackConsent(confirm) } = ticket ?? {}
    for (const call of ticket?.suspended.pending ?? []) {
      const answer = inputResponse(mcpReq.inputResponses, call.callId)
      if (answer.kind === 'elicit') consent.record(call, answer)
    }

    const callsAgain = server.getNegotiatedProtocolVersion() === STATELESS_REVISION
    const envelope = mcpReq.envelope as Record<string, ClientCapabilities> | undefined
    const isAskable = canAsk(callsAgain ? envelope?.[CLIENT_CAPABILITIES_META_KEY] : server.getClientCapabilities())
    const approve = consent.guard(isAskable ? round >= MAX_ROUNDS && TOO_OFTEN : CANNOT_ASK)
    async function resume({ runId, pending }: Suspended): Promise<ExecuteResult> {
      const outcome = await mode.resume({ ...request, approve, runId, decisions: consent.decisionsFor(pending) })
      return isUnsettled(outcome) ? end(runId, `the run was interrupted. ${outcome.error}`) : outcome
    }
    let outcome = await (ticket ? resume(ticket.suspended) : mode.execute({ ...request, approve, code, session }))
    while (outcome.suspended) {
      const { suspended } = outcome
      if (callsAgain) {
        const asked = round + 1 < MAX_ROUNDS ? consent.firstOfEach(suspended.pending) : suspended.pending
        const questions = asked.map((call) => [call.callId, inputRequired.elicit(question(call))])
        const requestState = crypto.randomUUID()
        const timer = setTimeout(expire, ANSWER_TIMEOUT_MS, requestState).unref()
        tickets.set(requestState, { code, suspended, consent, round: round + 1, timer })
        return inputRequired({ inputRequests: Object.fromEntries(questions), requestState })
      }
      outcome = await askInCall(suspended.pending, consent, mcpReq).then(
        () => resume(suspended),
        (error: Error) => end(suspended.runId, `the user could not be asked: ${error.message}`),
      )
    }
    return answerFor(mode, outcome, code)
  }

  /** The sandbox would fail a program that came while an earlier one of its session was suspended. */
  let queue: Promise<unknown> = Promise.resolve()
  return (program, context, server) => {
    if (!program.session) return run(program, context, server)
    const answer = queue.then(() => run(program, context, server))
    queue = answer.catch(() => {})
    return answer
  }
}
