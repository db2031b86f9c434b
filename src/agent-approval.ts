// For an adapter whose own tools want more than a `true` from the sandbox's `approve`.
import { DECIDED } from './shared-decided.ts'
import type { ToolContext } from './types.ts'

/** Whether this call was suspended, and then approved by a decision. */
export const wasDecided = (context: ToolContext): boolean => (context as { [DECIDED]?: boolean })[DECIDED] === true
