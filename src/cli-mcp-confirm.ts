// `isolet mcp --confirm`: a call that needs the person's word suspends its run, whose clocks then stand still.
import {
  CLIENT_CAPABILITIES_META_KEY,
  type ClientCapabilities,
  inputRequired,
  inputResponse,
  type Server,
  type ServerContext,
} from '@modelcontextprotocol/server'
import { type Call, canAsk, decisionOf, question } from './cli-mcp-confirm-question.ts'
import { PATIENCE, waitingRuns } from './cli-mcp-confirm-runs.ts'
import type { Decision, RunOptions, ToolCall } from './index.ts'
import { type Answer, type Execute, STATELESS_REVISION } from './mcp-server-protocol.ts'
import { type CodeTools, type Program, textAnswer } from './mcp-server-tools.ts'

export type Confirm = 'destructive' | 'writes'

/** The official client fails a call that asks more often, and the model would not learn what had been done. */
const ROUNDS = 10

const CANNOT_ASK = "it needs the user's confirmation, and this MCP client cannot ask for one. Tell the user."
const TOO_OFTEN = `one program can stop to ask the user ${ROUNDS} times. Make the remaining calls in another, together with Promise.all.`
const OVERTAKEN = 'another program was sent before the user answered.'
const STALE = `This confirmation is unknown, has expired or was already used, so it caused no call.
The program may have made calls before, so check before you run it again.`

/** By MCP's defaults, a tool without hints writes, and may destroy. */
const needsWord = (confirm: Confirm, { needsApproval, annotations: hints }: ToolCall): boolean =>
  needsApproval || (hints?.readOnlyHint !== true && (confirm === 'writes' || hints?.destructiveHint !== false))

/** Before 2026-07-28, the server asks while the call stays open. */
async function askEach(calls: Call[], { mcpReq: { send, signal } }: ServerContext): Promise<Record<string, Decision>> {
  const decisions: Record<string, Decision> = {}
  for (const call of calls) {
    const request = { method: 'elicitation/create' as const, params: question(call) }
    decisions[call.callId] = decisionOf(await send(request, { signal, timeout: PATIENCE }))
  }
  return decisions
}

/** From then on the client calls again, with each answer under its call's id. One that it leaves out is asked again. */
function readAnswers(calls: Call[], { mcpReq }: ServerContext): Record<string, Decision> {
  return Object.fromEntries(
    calls.flatMap(({ callId }) => {
      const answer = inputResponse(mcpReq.inputResponses, callId)
      return answer.kind === 'elicit' ? [[callId, decisionOf(answer)]] : []
    }),
  )
}

export function confirming(tools: CodeTools, confirm: Confirm): Execute {
  const runs = waitingRuns(tools)
  /** With a `denial`, nothing more can be asked, though what has been decided stands. */
  function guard(denial: string | false, decisions: Record<string, Decision> = {}): RunOptions['approve'] {
    return (call) => !needsWord(confirm, call) || (denial && !(call.callId in decisions) ? { deny: denial } : 'suspend')
  }

  async function askWithin(
    { code, session, ...turn }: Program,
    context: ServerContext,
    able: boolean,
  ): Promise<Answer> {
    const options = { ...turn, approve: guard(!able && CANNOT_ASK) }
    let outcome = await tools.mode.execute({ ...options, code, session })
    while (outcome.suspended) {
      const { runId, pending } = outcome.suspended
      outcome = await askEach(pending, context).then(
        (decisions) => runs.resume({ ...options, runId, decisions }),
        (error: Error) => runs.end(runId, `the user could not be asked: ${error.message}`),
      )
    }
    return tools.show(outcome, code)
  }

  async function askBetween(
    { code, session, ...turn }: Program,
    context: ServerContext,
    able: boolean,
  ): Promise<Answer> {
    const state = context.mcpReq.requestState<string>()
    const ticket = state === undefined ? undefined : runs.redeem(state, code)
    if (state !== undefined && !ticket) return textAnswer(STALE, true)
    if (ticket?.ended) return tools.show(await ticket.ended, code)
    // The client need not say that it has given up, and a suspended run holds the session.
    if (session && !ticket) await runs.abandonAll(OVERTAKEN)
    const round = ticket?.round ?? 0
    const decisions = readAnswers(ticket?.suspended.pending ?? [], context)
    const approve = guard(able ? round >= ROUNDS && TOO_OFTEN : CANNOT_ASK, decisions)
    const outcome = await (ticket
      ? runs.resume({ ...turn, approve, runId: ticket.suspended.runId, decisions })
      : tools.mode.execute({ ...turn, approve, code, session }))
    const { suspended } = outcome
    if (!suspended) return tools.show(outcome, code)
    const questions = suspended.pending.map((call) => [call.callId, inputRequired.elicit(question(call))])
    const requestState = runs.issue({ code, suspended, round: round + 1 })
    return inputRequired({ inputRequests: Object.fromEntries(questions), requestState })
  }

  function run(program: Program, context: ServerContext, server: Server): Promise<Answer> {
    if (server.getNegotiatedProtocolVersion() !== STATELESS_REVISION)
      return askWithin(program, context, canAsk(server.getClientCapabilities()))
    const envelope = context.mcpReq.envelope as Record<string, ClientCapabilities> | undefined
    return askBetween(program, context, canAsk(envelope?.[CLIENT_CAPABILITIES_META_KEY]))
  }

  /** The sandbox would fail a program that came while an earlier one of its session was suspended. */
  let line: Promise<unknown> = Promise.resolve()
  return (program, context, server) => {
    if (!program.session) return run(program, context, server)
    const answer = line.then(() => run(program, context, server))
    line = answer.catch(() => {})
    return answer
  }
}
