// Code mode as one AI SDK tool.
import { type FlexibleSchema, jsonSchema, type Tool } from 'ai'
import { isUnsettled } from './agent-approval.ts'
import { openCodeMode, SEND_CODE } from './agent-code-mode.ts'
import { PROGRAM_SCHEMA } from './agent-describe.ts'
import { readCodeToolOptions } from './agent-options.ts'
import { type CodeToolOutput, toModelOutput, toOutput } from './ai-output.ts'
import { type CallOptions, type OuterCall, outerCall } from './ai-tool-set.ts'
import type { CodeToolOptions, Decision, ExecuteRequest, ExecuteResult, RunOptions } from './index.ts'

/** Lets `toolsContext` have an entry for the tool. In version 6 of the SDK, `Tool` has no third argument for that. */
type TakingContext<Given> = Given extends unknown
  ? Omit<Given, 'contextSchema'> & { contextSchema?: FlexibleSchema<Record<string, unknown> | undefined> }
  : never

type Request = Pick<ExecuteRequest, 'signal' | 'approve'>

/** Rejects unless it learns how the run went on. `code` is only for quoting a line that failed. */
export type Resume = (
  run: { runId: string; decisions: Record<string, Decision>; code: string },
  call: CallOptions,
) => Promise<CodeToolOutput>

/** Where a code tool keeps its {@link Resume}. A symbol stays out of the SDK's sight, and survives a spread. */
export const RESUME: unique symbol = Symbol('resume')

/** Version 6 of the SDK has the longer name. */
const hasContext = (call: CallOptions & { experimental_context?: unknown }): boolean =>
  (call.context ?? call.experimental_context) !== undefined

/**
 * `codeTool` as an AI SDK tool, with the same options. A failed program is an answer that the model can
 * learn from, not a throw. The SDK's `toolApproval` sees only this tool, so guard the inner ones with `approve`.
 *
 * @example
 * ```ts
 * import { createSandbox } from 'isolet'
 * import { createCodeTool } from 'isolet/ai'
 *
 * const sandbox = createSandbox()
 * const tools = { code: createCodeTool({ sandbox, providers: [{ name: 'clock', tools: { now: Date.now } }] }) }
 * // await generateText({ model, tools, prompt })
 * await sandbox.close()
 * ```
 */
export function createCodeTool(options: CodeToolOptions): TakingContext<Tool<Record<'code', string>, CodeToolOutput>> {
  const mode = openCodeMode(readCodeToolOptions(options, 'createCodeTool'))
  const { approve } = options
  const show = (outcome: ExecuteResult, code: string, call: CallOptions): CodeToolOutput =>
    toOutput(mode.show(outcome, code, 0), hasContext(call))

  /** Executes or resumes, with the SDK's call in reach of the inner tools. */
  async function perform(outer: OuterCall, act: (request: Request) => Promise<ExecuteResult>): Promise<ExecuteResult> {
    const guard: RunOptions['approve'] = (asked) => {
      outer.guardedRun = asked.runId
      return approve?.(asked) ?? false
    }
    const signal = outer.options.abortSignal
    const request = { signal, approve: typeof approve === 'function' ? guard : approve }
    const outcome = await outerCall.run(outer, () => act(request))
    signal?.throwIfAborted()
    return outcome
  }

  const resume: Resume = async ({ runId, decisions, code }, call) => {
    const outcome = await perform({ options: call, runId }, (request) => mode.resume({ ...request, runId, decisions }))
    if (outcome.failure && isUnsettled(outcome)) {
      const { name, code } = outcome.failure
      throw Object.assign(new Error(outcome.error), { name, code, runId })
    }
    return show(outcome, code, call)
  }

  return {
    ...({ [RESUME]: resume } as object),
    // Read at each step, so that the model sees a list of tools that has changed.
    get description() {
      return mode.describe()
    },
    inputSchema: jsonSchema<{ code: string }>(PROGRAM_SCHEMA, {
      validate(value) {
        const code = (value as { code?: unknown } | null)?.code
        if (typeof code === 'string') return { success: true, value: { code } }
        return { success: false, error: new TypeError(SEND_CODE) }
      },
    }),
    async execute({ code }, call) {
      const outcome = await perform({ options: call }, (request) => mode.execute({ ...request, code }))
      return show(outcome, code, call)
    },
    toModelOutput,
  }
}
