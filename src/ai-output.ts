// The code tool's output, and the two forms that it takes in messages.
import type { ToolResultPart } from 'ai'
import { asJson } from './agent-render.ts'
import type { CodeToolResult, Suspended } from './index.ts'

type ModelOutput = ToolResultPart['output']
export type Waiting = NonNullable<CodeToolOutput['suspended']>

/**
 * One run as plain JSON, with either `result` or `error`. The model is shown all of it but `suspended`.
 *
 * @example
 * ```ts
 * const output: CodeToolOutput = { result: { total: 3 }, logs: ['[warn] One row was skipped'] }
 * ```
 */
export type CodeToolOutput = {
  /** What the program returned, with readable stand-ins for the values that JSON lacks. */
  result?: unknown
  /** Why the run failed. */
  error?: {
    /** One of the sandbox's error codes. */
    code: string
    /** The error's name. */
    name: string
    /** The error's message. */
    message: string
    /** What to change in the program. */
    hint?: string
    /** The messages of the error's causes. */
    cause?: string
    /** In the program, from 1. */
    line?: number
    /** In the program, from 1. */
    column?: number
    /** The text of that line. */
    source?: string
  }
  /** What the program logged, if anything. */
  logs?: string[]
  /** Present when something was cut to fit. */
  truncated?: string
  /** Present when a session's variables were rolled back or lost. */
  session?: string
  /**
   * The calls that wait for {@link resumeMessages}. Their `args` are never cut, and have the same stand-ins as a result.
   * In messages, this is the tool result's `output.providerOptions.isolet.suspended`.
   */
  suspended?: Suspended & {
    /** Present if the code tool was given a context, which is not stored and so must be given again. */
    needsContext?: true
  }
}

function showArgument(value: unknown): unknown {
  try {
    return asJson(value) ?? null
  } catch {
    // A schema can transform its input into anything, and a throw here would lose the run.
    return '[cannot be shown as JSON]'
  }
}

export function toOutput({ text, outcome }: CodeToolResult, hasContext: boolean): CodeToolOutput {
  const shown: CodeToolOutput = JSON.parse(text)
  if (!outcome.suspended) return shown
  const { runId } = outcome.suspended
  const pending = outcome.suspended.pending.map((call) => ({ ...call, args: call.args.map(showArgument) }))
  return { ...shown, suspended: { runId, pending, ...(hasContext && { needsContext: true }) } }
}

export function toModelOutput({ output }: { output: CodeToolOutput }): ModelOutput {
  const { suspended, ...shown } = output
  const value = shown as never
  // Not as an error, which invites another try. A provider reads only its own options, so no model gets the ids.
  if (suspended) return { type: 'json', value, providerOptions: { isolet: { suspended: suspended as never } } }
  return { type: output.error ? 'error-json' : 'json', value }
}

/** Takes the output of any tool. */
export function waitingInOutput(output: unknown): Waiting | undefined {
  const { error, suspended } = (output ?? {}) as CodeToolOutput
  return error?.code === 'SUSPENDED' && typeof suspended?.runId === 'string' ? suspended : undefined
}

export function waitingInResult({ output }: ToolResultPart): Waiting | undefined {
  if (output?.type !== 'json') return undefined
  const suspended = output.providerOptions?.isolet?.suspended as Waiting | undefined
  // Without its `tools`, convertToModelMessages leaves the whole output in the value.
  return typeof suspended?.runId === 'string' ? suspended : waitingInOutput(output.value)
}
