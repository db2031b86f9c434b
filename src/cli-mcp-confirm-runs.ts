// The runs that wait for a person. None is left suspended, where it would take up the store and hold its session.
import { isUnsettled } from './agent-approval.ts'
import type { ExecuteResult, ResumeRequest, Suspended } from './index.ts'
import type { CodeTools } from './mcp-server-tools.ts'

/** A run whose questions have gone to a client that will call again with the answers. */
export interface Ticket {
  code: string
  suspended: Suspended
  /** How many times the client has been sent to ask. */
  round: number
  /** Set once the run has been ended without its answers. */
  ended?: Promise<ExecuteResult>
}

/** Milliseconds that the person has to answer. */
export const PATIENCE = 3_600_000

export function waitingRuns({ mode, setup: { sandbox, session } }: CodeTools) {
  const tickets = new Map<string, Ticket & { timer: NodeJS.Timeout }>()

  /** Lets the program go to its end with every call denied. */
  async function end(runId: string, reason: string): Promise<ExecuteResult> {
    const outcome = await mode.resume({ runId, approve: () => ({ deny: reason }) })
    if (!session || !isUnsettled(outcome)) return outcome
    await sandbox.closeSession(session)
    return { ...outcome, state: 'lost' }
  }

  async function resume(request: ResumeRequest): Promise<ExecuteResult> {
    const outcome = await mode.resume(request)
    return isUnsettled(outcome) ? end(request.runId, `the run was interrupted. ${outcome.error}`) : outcome
  }

  function abandon(ticket: Ticket, reason: string): Promise<ExecuteResult> {
    ticket.ended ??= end(ticket.suspended.runId, reason)
    return ticket.ended
  }

  /** The name cannot be guessed, and tells nothing, so the client may hold it. */
  function issue(ticket: Ticket): string {
    const name = crypto.randomUUID()
    function expire(): void {
      tickets.delete(name)
      abandon(ticket, 'the user did not answer in time.').catch(() => {})
    }
    tickets.set(name, Object.assign(ticket, { timer: setTimeout(expire, PATIENCE).unref() }))
    return name
  }

  /** Gives a ticket once, and only to a call with the same program. */
  function redeem(name: string, code: string): Ticket | undefined {
    const ticket = tickets.get(name)
    if (ticket?.code !== code) return undefined
    tickets.delete(name)
    clearTimeout(ticket.timer)
    return ticket
  }

  const abandonAll = (reason: string) => Promise.all([...tickets.values()].map((each) => abandon(each, reason)))

  return { resume, end, issue, redeem, abandonAll }
}
