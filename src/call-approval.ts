// Asks the guards about one tool call.
import type { RunOptions, ToolCall } from './types.ts'

/** Throws a `ToolDeniedError` unless every `approve` agrees. */
export async function approve(layers: RunOptions[], call: ToolCall): Promise<void> {
  for (const { approve: ask } of layers) {
    let verdict: unknown = true
    try {
      if (ask) verdict = await ask({ ...call })
    } catch {
      // The guard's own error is the caller's business.
      verdict = false
    }
    if (verdict !== true)
      throw {
        name: 'ToolDeniedError',
        message: `The call to ${call.provider}.${call.tool} was denied. Go on without it.`,
      }
  }
}
