// Code mode as one AI SDK tool.
import { jsonSchema, type Tool } from 'ai'
import { isUnsettled } from './agent-approval.ts'
import { HOW_TO_WRITE, PROGRAM_SCHEMA } from './agent-describe.ts'
import { readOutputLimit } from './agent-render.ts'
import { type CodeToolOutput, toModelOutput, toOutput } from './ai-output.ts'
import { type CallOptions, type OuterCall, outerCall } from './ai-tool-set.ts'
import {
  type Decision,
  describeProviders,
  type ExecuteRequest,
  type ExecuteResult,
  type Provider,
  type RunOptions,
  type Sandbox,
} from './index.ts'

/**
 * The options of {@link createCodeTool}: a sandbox, and any run options.
 *
 * @example
 * ```ts
 * const brief = (sandbox: Sandbox): CodeToolOptions => ({ sandbox, providers: [], timeout: 5_000, outputLimit: 8_000 })
 * ```
 */
export interface CodeToolOptions extends RunOptions {
  /** Runs the programs. It stays yours to close. */
  sandbox: Sandbox
  /** The tools that programs may call, which the code tool's description declares. */
  providers: readonly Provider[]
  /** Characters of JSON that the model is shown of one run, at least 2,000. Default: 30,000. */
  outputLimit?: number | undefined
}

type Request = Omit<ExecuteRequest, 'code'>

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
 * One AI SDK tool that runs the model's programs over the providers. A failed program is an answer that the model can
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
export function createCodeTool(
  options: CodeToolOptions,
): Tool<Record<'code', string>, CodeToolOutput, Record<string, unknown> | undefined> {
  const { sandbox, outputLimit, approve, ...runOptions } = options
  const limit = readOutputLimit(outputLimit)
  const describe = (): string => `${HOW_TO_WRITE}\n\nIts globals:\n\n${describeProviders(runOptions.providers)}`
  // A provider that no run would accept fails here, where it was written.
  describe()

  /** Executes or resumes, with the SDK's call in reach of the inner tools. */
  async function perform(outer: OuterCall, act: (request: Request) => Promise<ExecuteResult>): Promise<ExecuteResult> {
    const guard: RunOptions['approve'] = (asked) => {
      outer.guardedRun = asked.runId
      return approve?.(asked) ?? false
    }
    const signal = outer.options.abortSignal
    const request = { ...runOptions, signal, approve: typeof approve === 'function' ? guard : approve }
    const outcome = await outerCall.run(outer, () => act(request))
    signal?.throwIfAborted()
    return outcome
  }

  const resume: Resume = async ({ runId, decisions, code }, call) => {
    const outcome = await perform({ options: call, runId }, (request) =>
      sandbox.resume({ ...request, runId, decisions }),
    )
    if (outcome.failure && isUnsettled(outcome)) {
      const { name, code } = outcome.failure
      throw Object.assign(new Error(outcome.error), { name, code, runId })
    }
    return toOutput(outcome, code, limit, hasContext(call))
  }

  return {
    ...({ [RESUME]: resume } as object),
    // Read at each step, so that the model sees a list of tools that has changed.
    get description() {
      return describe()
    },
    inputSchema: jsonSchema<{ code: string }>(PROGRAM_SCHEMA, {
      validate(value) {
        const code = (value as { code?: unknown } | null)?.code
        if (typeof code === 'string') return { success: true, value: { code } }
        return { success: false, error: new TypeError('Send { code }, with the program as a string.') }
      },
    }),
    async execute({ code }, call) {
      const outcome = await perform({ options: call }, (request) => sandbox.execute({ ...request, code }))
      return toOutput(outcome, code, limit, hasContext(call))
    },
    toModelOutput,
  }
}
