/**
 * Code mode for the AI SDK.
 *
 * @module isolet/ai
 */
import type { FlexibleSchema, ModelMessage, Tool, ToolContent, ToolResultPart } from 'ai'
import { jsonSchema } from 'ai'
import { type CodeToolResult, isUnsettled, openCodeMode, PROGRAM_SCHEMA, SEND_CODE } from './agent-code-tool.ts'
import { type CodeToolOptions, readCodeToolOptions } from './agent-options.ts'
import { asJson } from './agent-render.ts'
import { type CallOptions, type OuterCall, outerCall } from './ai-tool-set.ts'
import { checked, checkFields, rule } from './options-rules.ts'
import { fault, orElse, toError } from './shared-errors.ts'
import type { Decision, ExecuteResult, RunOptions, Suspended } from './types.ts'

export { toolSetProvider } from './ai-tool-set.ts'
export type { CodeToolOptions }

type ModelOutput = ToolResultPart['output']
type Decisions = Record<string, Decision>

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
  /** What became of each file that the program wrote or removed. */
  files?: Record<string, string>
  /** What the program logged, if anything. */
  logs?: string[]
  /** Present when something was cut to fit. */
  truncated?: string
  /** Present after a failure: by tool, how many calls were `done`, `failed` or `unfinished`, and with what arguments. */
  calls?: Record<string, Record<string, number | unknown[]>>
  /** Present when a session's variables were rolled back or lost. */
  session?: string
  /** With `continuable`, after a failure: the `// continues TOKEN` line for the corrected program. */
  continues?: string
  /**
   * The calls that wait for {@link resumeMessages}. Their `args` are never cut, and have the same stand-ins as a result.
   * In messages, this is the tool result's `output.providerOptions.isolet.suspended`.
   */
  suspended?: Suspended & {
    /** Present if the code tool was given a context, which is not stored and so must be given again. */
    needsContext?: true
  }
}

/** A schema can transform its input into anything, and a throw here would lose the run. */
const showArgument = (value: unknown): unknown => orElse(() => asJson(value) ?? null, '[cannot be shown as JSON]')

function toOutput({ text, outcome }: CodeToolResult, call: CallOptions): CodeToolOutput {
  const [json = '', continues] = text.split('\n')
  const shown: CodeToolOutput = { ...JSON.parse(json), ...(continues && { continues }) }
  if (!outcome.suspended) return shown
  const { runId } = outcome.suspended
  const pending = outcome.suspended.pending.map((call) => ({ ...call, args: call.args.map(showArgument) }))
  const hasContext = (call.context ?? call.experimental_context) !== undefined
  return { ...shown, suspended: { runId, pending, ...(hasContext && { needsContext: true }) } }
}

function toModelOutput({ output }: { output: CodeToolOutput }): ModelOutput {
  const { suspended, ...shown } = output
  const value = shown as never
  // Not as an error, which invites another try. A provider reads only its own options, so no model gets the ids.
  if (suspended) return { type: 'json', value, providerOptions: { isolet: { suspended: suspended as never } } }
  return { type: output.error ? 'error-json' : 'json', value }
}

/** The run that waits, if this is the output of a code tool that was suspended. */
function waitingInOutput(output: unknown): CodeToolOutput['suspended'] {
  const { error, suspended } = (output ?? {}) as CodeToolOutput
  return error?.code === 'SUSPENDED' && typeof suspended?.runId === 'string' ? suspended : undefined
}

function waitingInResult(part: ToolContent[number]) {
  if (part.type !== 'tool-result' || part.output?.type !== 'json') return undefined
  const suspended = part.output.providerOptions?.isolet?.suspended as CodeToolOutput['suspended']
  // Without its `tools`, convertToModelMessages leaves the whole output in the value.
  const waiting = typeof suspended?.runId === 'string' ? suspended : waitingInOutput(part.output.value)
  return waiting && { ...waiting, toolCallId: part.toolCallId }
}

/** Lets `toolsContext` have an entry for the tool. In version 6 of the SDK, `Tool` has no third argument for that. */
type TakingContext<Given> = Given extends unknown
  ? Omit<Given, 'contextSchema'> & { contextSchema?: FlexibleSchema<Record<string, unknown> | undefined> }
  : never

/** Rejects if the run has no new result. `code` is only for quoting a line that failed. */
type Resume = (runId: string, decisions: Decisions, code: string, call: CallOptions) => Promise<CodeToolOutput>

/** Where a code tool keeps its {@link Resume}. A symbol stays out of the SDK's sight, and survives a spread. */
const RESUME: unique symbol = Symbol('resume')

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

  /** Executes or resumes, with the SDK's call in reach of the inner tools. */
  async function perform(outer: OuterCall, act: (request: object) => Promise<ExecuteResult>): Promise<ExecuteResult> {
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

  const resume: Resume = async (runId, decisions, code, call) => {
    const outcome = await perform({ options: call, runId }, (request) => mode.resume({ ...request, runId, decisions }))
    if (outcome.failure && isUnsettled(outcome)) {
      const { name, code } = outcome.failure
      throw Object.assign(new Error(outcome.error), { name, code, runId })
    }
    return toOutput(mode.show(outcome, code, 0), call)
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
      return toOutput(mode.show(outcome, code, 0), call)
    },
    toModelOutput,
  }
}

const { anything, signal } = rule
const RULES = { tool: anything, messages: anything, decisions: anything, context: anything, abortSignal: signal }

const invalid = (message: string): Error => toError(fault('INVALID_REQUEST', message))

/** Each result that waits, with the messages before the one that holds it. */
function findSuspended(messages: readonly ModelMessage[]) {
  // A UI message has `parts`, and would otherwise pass for one in which nothing waits.
  if (!Array.isArray(messages) || !messages.every((message) => message?.content !== undefined))
    throw invalid('messages must be a list of model messages. Pass UI messages through convertToModelMessages first.')
  return messages.flatMap(({ role, content }: ModelMessage, at) => {
    const runs = role === 'tool' ? content.flatMap((part) => waitingInResult(part) ?? []) : []
    return runs.map((run) => ({ ...run, earlier: messages.slice(0, at) }))
  })
}

/** The program, and the messages as its tools first saw them. Ids may repeat, so the nearest call is the one. */
function findCall(earlier: ModelMessage[], toolCallId: string): { code: string; before: ModelMessage[] } {
  for (const [at, { role, content }] of [...earlier.entries()].reverse())
    for (const call of role === 'assistant' && typeof content !== 'string' ? content : [])
      if (call.type === 'tool-call' && call.toolCallId === toolCallId)
        return { code: String((call.input as { code?: unknown } | null)?.code ?? ''), before: earlier.slice(0, at) }
  return { code: '', before: earlier }
}

/** The runs that the decisions name, each with its own decisions. */
function decisionsByRun<Run extends Suspended>(suspended: Run[], decisions: Decisions): [Run, Decisions][] {
  if (typeof decisions !== 'object' || decisions === null || Symbol.iterator in decisions)
    throw invalid('decisions must be an object of decisions by callId.')
  const runs = new Map<Run, Decisions>()
  for (const [callId, decision] of Object.entries(decisions)) {
    // By the run and not by `pending`, since these messages may be older than the run's last suspension.
    const run = suspended.find(({ runId }) => callId.startsWith(`${runId}-`))
    if (!run) {
      const problem = `No run that is suspended in these messages has the call ${JSON.stringify(callId.slice(0, 80))}.`
      throw invalid(`${problem} Use the callIds in suspended.pending.`)
    }
    runs.set(run, Object.assign(runs.get(run) ?? {}, { [callId]: decision }))
  }
  return [...runs]
}

/**
 * Whether a program waits for decisions. As a `stopWhen` condition it looks at the last step, and ends the loop before
 * the model is called again. Given `{ messages }`, it looks at them all.
 *
 * @example
 * ```ts
 * import { generateText, type LanguageModel, stepCountIs, type ToolSet } from 'ai'
 * import { isSuspended } from 'isolet/ai'
 *
 * const ask = (model: LanguageModel, tools: ToolSet, prompt: string) =>
 *   generateText({ model, tools, prompt, stopWhen: [isSuspended, stepCountIs(10)] })
 * ```
 */
export function isSuspended(
  state:
    | { steps: readonly { toolResults: readonly ({ output: unknown } | undefined)[] }[] }
    | { messages: readonly ModelMessage[] },
): boolean {
  if (typeof state !== 'object' || state === null || Array.isArray(state))
    throw invalid('isSuspended takes { messages } or { steps }.')
  if (!('steps' in state)) return findSuspended(state.messages).length > 0
  if (!Array.isArray(state.steps)) throw invalid("steps must be a list. Those of streamText's result need an await.")
  return state.steps.at(-1)?.toolResults.some((result: { output: unknown }) => waitingInOutput(result.output)) ?? false
}

/**
 * Resumes the runs that the decisions name, and resolves to a copy of the messages in which each has its new result.
 * That may be a suspension again. Sending the same messages and decisions twice repeats no effect.
 *
 * When a run has no new result, as with `CONFLICT` or `STORE_FAILED`, it rejects with an error that has that `code`:
 * keep the messages, and send them again. Whoever calls this has approved, so check who is deciding first.
 *
 * @example
 * ```ts
 * import type { ModelMessage, Tool } from 'ai'
 * import { resumeMessages } from 'isolet/ai'
 *
 * const approve = (tool: Tool, messages: ModelMessage[], callId: string) =>
 *   resumeMessages({ tool, messages, decisions: { [callId]: true } })
 * ```
 */
export async function resumeMessages(options: {
  /** From {@link createCodeTool}, on a sandbox that has the run's store. Its providers and guards serve the run. */
  tool: Tool
  /** The conversation, with the response messages of the call that stopped. */
  messages: readonly ModelMessage[]
  /** By `callId`. A call without one stays pending. */
  decisions: Record<string, Decision>
  /** What the inner tools get in place of the code tool's entry in `toolsContext`. Required if there was one. */
  context?: unknown
  /** Ends the runs as `ABORTED`, and rejects with its reason. */
  abortSignal?: AbortSignal | undefined
}): Promise<ModelMessage[]> {
  const { tool, messages, decisions, context, abortSignal } = checked(() => checkFields(options, RULES, 'option'))
  const resume = (tool as { [RESUME]?: Resume } | undefined)?.[RESUME]
  if (!resume) throw invalid('tool must be one that createCodeTool made.')
  const runs = decisionsByRun(findSuspended(messages), decisions)
  // Without its context an approved call would fail, or act for no user.
  if (context === undefined && runs.some(([{ needsContext }]) => needsContext))
    throw invalid('The code tool had a context when its run was suspended. Give it to resumeMessages as context.')

  const given = { context, experimental_context: context, ...(abortSignal && { abortSignal }) }
  const outputs = new Map<string | undefined, ModelOutput>()
  const resumes = runs.map(async ([{ runId, toolCallId, earlier }, decisions]) => {
    const { code, before } = findCall(earlier, toolCallId)
    const output = await resume(runId, decisions, code, { ...given, toolCallId, messages: before })
    outputs.set(runId, await (tool.toModelOutput ?? toModelOutput)({ toolCallId, input: { code }, output }))
  })
  // Waits for all before it rejects, since a retry would conflict with a resume that is still running.
  await Promise.allSettled(resumes)
  await Promise.all(resumes)

  function replace(part: ToolContent[number]): ToolContent[number] {
    const output = outputs.get(waitingInResult(part)?.runId)
    return output ? ({ ...part, output } as ToolResultPart) : part
  }
  return messages.map((each) => (each.role === 'tool' ? { ...each, content: each.content.map(replace) } : each))
}
