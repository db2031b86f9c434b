// Decides whether one tool call may run, from its guards and from any decision that `resume` brought.
import type { Grant } from './options-read.ts'
import type { ErrorInfo } from './shared-errors.ts'
import type { Decision, RunOptions, ToolCall } from './types-core.ts'

/** `thrown` holds what a guard threw, which is the caller's business and never the program's. */
export type Verdict = 'run' | 'hold' | { denial: ErrorInfo; thrown?: { cause: unknown } }

/** What a store knows of a call that has waited. */
export interface StoredDecision {
  decision: Decision | undefined
  /** Why it needs approval, whatever its tool says. */
  reason?: string | undefined
}

const GO_ON = 'Go on without it.'

function denial({ provider, tool, reason }: ToolCall, what: string, advice?: string): ErrorInfo {
  const parts = [`The call to ${provider && `${provider}.`}${tool} ${what}`, reason ?? advice]
  return { name: 'ToolDeniedError', message: parts.filter(Boolean).join(' ') }
}

export function deny(call: ToolCall, answer?: unknown): { denial: ErrorInfo } {
  const why = (answer as { deny?: unknown } | null | undefined)?.deny
  return {
    denial: typeof why === 'string' && why ? denial(call, `was denied: ${why}`) : denial(call, 'was denied.', GO_ON),
  }
}

/** A denial beats `'suspend'`, which beats `true`. Absent if there is no guard. */
async function askGuards(layers: RunOptions[], call: ToolCall): Promise<Verdict | undefined> {
  let verdict: Verdict | undefined
  for (const { approve } of layers) {
    if (!approve) continue
    const answer: unknown = await approve({ ...call })
    if (answer === 'suspend') verdict = 'hold'
    else if (answer === true) verdict ??= 'run'
    else return deny(call, answer)
  }
  return verdict
}

/** Sets the call's `needsApproval` on the way. */
export async function judgeCall(
  { layers, cannotWait }: Grant,
  call: ToolCall,
  stored: StoredDecision | undefined,
  needsApproval?: () => unknown,
): Promise<Verdict> {
  let verdict: Verdict | undefined
  try {
    if (needsApproval) call.needsApproval = Boolean(await needsApproval())
    if (stored?.reason) Object.assign(call, { needsApproval: true, reason: stored.reason })
    verdict = await askGuards(layers, call)
  } catch (cause) {
    return { ...deny(call), thrown: { cause } }
  }
  if (typeof verdict === 'object') return verdict
  const decision = stored?.decision
  // A person's refusal stands, even where the guards have since stopped asking for one.
  if (decision !== undefined && decision !== true) return deny(call, decision)
  if (!verdict && call.needsApproval)
    return { denial: denial(call, 'needs approval, and there is no approve to give it.', GO_ON) }
  if (verdict === 'run' || decision === true || !(verdict || stored)) return 'run'
  return cannotWait ? deny(call, { deny: cannotWait }) : 'hold'
}
