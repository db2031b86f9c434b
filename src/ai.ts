/**
 * Code mode for the AI SDK.
 *
 * @module isolet/ai
 */
import { AsyncLocalStorage } from 'node:async_hooks'
import { asSchema, type FlexibleSchema, jsonSchema, type Tool, type ToolExecutionOptions, type ToolSet } from 'ai'
import { HOW_TO_WRITE, jsonSchemaOf, PROGRAM_SCHEMA } from './agent-describe.ts'
import { readOutputLimit, render } from './agent-render.ts'
import {
  describeProviders,
  type Provider,
  type RunOptions,
  type Sandbox,
  type ToolCall,
  type ToolDefinition,
  toolContext,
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

/**
 * What the model is shown of one run. It is plain JSON, and has either `result` or `error`.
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
}

type InnerTool = ToolSet[string]

/** The code tool's call, as the tools beneath it see it. */
interface OuterCall {
  options: ToolExecutionOptions<unknown>
  calls: number
  /** The run whose every call passes the code tool's `approve`. A run that a tool starts inherits this store. */
  guardedRun?: string
}

const outerCall = new AsyncLocalStorage<OuterCall>()

/** Any of the SDK's kinds of schema, as the Standard Schema or JSON Schema that the sandbox reads. */
function toStandard(given: FlexibleSchema): object {
  const schema = asSchema(given)
  const { validate } = schema
  if (!validate) return schema.jsonSchema
  // The SDK's converter also knows the Zod versions that have none of their own.
  const convert = (side: 'input' | 'output') => () =>
    ('~standard' in given && jsonSchemaOf(given, side)) || schema.jsonSchema
  async function check(value: unknown): Promise<unknown> {
    if ('~standard' in given) return given['~standard'].validate(value)
    const verdict = await validate?.(value)
    return verdict?.success ? { value: verdict.value } : { issues: [{ message: verdict?.error.message }] }
  }
  return { '~standard': { validate: check, jsonSchema: { input: convert('input'), output: convert('output') } } }
}

function descriptionOf({ description }: InnerTool): string | undefined {
  try {
    return typeof description === 'function' ? description({ context: undefined }) : description
  } catch {
    // It reads a context, and there is none before a call.
    return undefined
  }
}

async function contextFor({ contextSchema }: InnerTool, context: unknown): Promise<unknown> {
  const verdict = contextSchema && (await asSchema(contextSchema).validate?.(context))
  if (!verdict) return context
  // A validator's message may quote the context, which is where secrets are kept.
  if (!verdict.success) throw new Error("The code tool's context does not match this tool's contextSchema.")
  return verdict.value
}

async function callTool(inner: InnerTool, input: unknown): Promise<unknown> {
  const { runId, signal, provider, tool } = toolContext()
  const outer = outerCall.getStore()
  const options = {
    messages: [],
    ...outer?.options,
    toolCallId: outer ? `${outer.options.toolCallId}-${++outer.calls}` : crypto.randomUUID(),
    abortSignal: signal,
    context: await contextFor(inner, outer?.options.context),
  }
  const { needsApproval } = inner
  const needed = typeof needsApproval === 'function' ? await needsApproval(input as never, options) : needsApproval
  if (needed && outer?.guardedRun !== runId) {
    const message = `The call to ${provider}.${tool} needs approval, and createCodeTool was given no approve. Go on without it.`
    throw Object.assign(new Error(message), { name: 'ToolDeniedError' })
  }
  signal.throwIfAborted()
  const answer = await inner.execute?.(input as never, options)
  if (typeof answer?.[Symbol.asyncIterator] !== 'function') return answer
  // A streaming tool yields previews, then its answer.
  let last: unknown
  for await (last of answer) signal.throwIfAborted()
  return last
}

/**
 * An AI SDK tool set as a provider. Each tool validates its input, and gets the run's abort signal and the code tool's
 * messages and context. A streaming tool answers with its last value, and a tool without `execute` is left out. A call
 * whose `needsApproval` is or returns true is denied unless the `approve` of {@link createCodeTool} allows it.
 *
 * @example
 * ```ts
 * import { tool } from 'ai'
 * import { toolSetProvider } from 'isolet/ai'
 * import { z } from 'zod'
 *
 * const double = tool({ inputSchema: z.object({ n: z.number() }), execute: ({ n }) => n * 2 })
 * const math = toolSetProvider('math', { double })
 * ```
 */
export function toolSetProvider(name: string, tools: ToolSet): Provider {
  const define = (inner: InnerTool): ToolDefinition => ({
    description: descriptionOf(inner),
    inputSchema: toStandard(inner.inputSchema),
    outputSchema: inner.outputSchema && toStandard(inner.outputSchema),
    execute: (input: unknown) => callTool(inner, input),
  })
  const runnable = Object.entries(tools).filter(([, inner]) => typeof inner.execute === 'function')
  return { name, tools: Object.fromEntries(runnable.map(([key, inner]) => [key, define(inner)])) }
}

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
  return {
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
      const outer: OuterCall = { options: call, calls: 0 }
      const guard = (asked: ToolCall) => {
        outer.guardedRun = asked.runId
        return approve?.(asked) ?? false
      }
      const signal = call.abortSignal
      const request = { ...runOptions, code, signal, approve: typeof approve === 'function' ? guard : approve }
      const outcome = await outerCall.run(outer, () => sandbox.execute(request))
      signal?.throwIfAborted()
      return JSON.parse(render(outcome, code, limit).text)
    },
    toModelOutput: ({ output }) => ({ type: output.error ? 'error-json' : 'json', value: output as never }),
  }
}
