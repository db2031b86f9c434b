// An AI SDK tool set as a provider.
import { AsyncLocalStorage } from 'node:async_hooks'
import { asSchema, type FlexibleSchema, type Tool, type ToolSet } from 'ai'
import { currentCall } from './call-context.ts'
import type { Provider, ToolCall, ToolDefinition } from './index.ts'
import { jsonSchemaOf } from './schema-read.ts'
import { orElse } from './shared-errors.ts'

type InnerTool = ToolSet[string]
/** What the SDK gives a tool. Its own name for that takes an argument in version 7, and none in 6. */
export type CallOptions = Parameters<NonNullable<Tool['execute']>>[1] & Contexts
/** Version 6 of the SDK has the longer name. */
type Contexts = { context?: unknown; experimental_context?: unknown }

/** The code tool's call, as the tools beneath it see it. A run that a tool starts inherits it. */
export interface OuterCall {
  options: CallOptions
  /** The code tool's own run. The `toolCallId`s of its calls end in a number, and those of nested runs in a whole `callId`. */
  runId?: string | undefined
  /** The run whose every call passes the code tool's `approve`. */
  guardedRun?: string
}

export const outerCall = new AsyncLocalStorage<OuterCall>()

/** The calls whose `needsApproval` has been asked, and which have not started. */
const asked = new WeakMap<ToolCall, { inner: InnerTool; input: unknown; prepared: ReturnType<typeof prepare> }>()

/** A promise of a JSON Schema as an empty schema, which is filled in if the promise resolves. */
function whenKnown(schema: object): object {
  if (typeof (schema as PromiseLike<object>)?.then !== 'function') return schema
  const known = {}
  const fillIn = (value: object): object => Object.assign(known, value)
  Promise.resolve(schema).then(fillIn, () => {})
  return known
}

/** Any of the SDK's kinds of schema, as the Standard Schema or JSON Schema that the sandbox reads. */
function toStandard(given: FlexibleSchema): object {
  const schema = asSchema(given)
  const { validate } = schema
  if (!validate) return whenKnown(schema.jsonSchema)
  let converted: object | undefined
  // The SDK's converter also knows the Zod versions that have none of their own.
  const convert = (side: 'input' | 'output') => () => {
    const own = '~standard' in given && jsonSchemaOf(given, side)
    if (!own) converted ??= whenKnown(schema.jsonSchema)
    return own || converted
  }
  async function check(value: unknown): Promise<unknown> {
    if ('~standard' in given) return given['~standard'].validate(value)
    const verdict = await validate?.(value)
    return verdict?.success ? { value: verdict.value } : { issues: [{ message: verdict?.error.message }] }
  }
  return { '~standard': { validate: check, jsonSchema: { input: convert('input'), output: convert('output') } } }
}

/** A function may throw for want of a context, and there is none before a call. */
const descriptionOf = ({ description }: InnerTool): string | undefined =>
  typeof description === 'function' ? orElse(() => description({ context: undefined }), undefined) : description

async function contextFor({ contextSchema }: InnerTool, context: unknown): Promise<unknown> {
  const verdict = contextSchema && (await asSchema(contextSchema).validate?.(context))
  if (!verdict) return context
  // A validator's message may quote the context, which is where secrets are kept.
  if (!verdict.success) throw new Error("The code tool's context does not match this tool's contextSchema.")
  return verdict.value
}

/** From the call's number and not a count, which would start again when the run is resumed. */
function toolCallIdOf({ runId, callId }: ToolCall, outer: OuterCall | undefined): string {
  if (!outer) return callId
  outer.runId ??= runId
  return `${outer.options.toolCallId}-${outer.runId === runId ? callId.slice(runId.length + 1) : callId}`
}

/** What a tool is to be called with, and what its `needsApproval` makes of that. */
async function prepare(inner: InnerTool, input: unknown): Promise<{ options: CallOptions; needed: boolean }> {
  const { call, signal } = currentCall()
  const outer = outerCall.getStore()
  const options = {
    messages: [],
    ...outer?.options,
    toolCallId: toolCallIdOf(call, outer),
    abortSignal: signal(),
    context: await contextFor(inner, outer?.options.context),
  }
  const { needsApproval } = inner
  const needed = typeof needsApproval === 'function' ? await needsApproval(input as never, options) : needsApproval
  return { options, needed: Boolean(needed) }
}

/** Keeps the answer for `callTool`, so that the call runs under the one that `approve` was shown. */
async function askNeedsApproval(inner: InnerTool, input: unknown): Promise<boolean> {
  const prepared = prepare(inner, input)
  asked.set(currentCall().call, { inner, input, prepared })
  // Such a call throws in place of running, which is nothing to ask a person about.
  const { needed } = await prepared.catch(() => ({ needed: false }))
  return needed
}

async function callTool(inner: InnerTool, input: unknown): Promise<unknown> {
  const { call, signal, decided } = currentCall()
  const known = asked.get(call)
  asked.delete(call)
  // A wrapper may have changed the tool or its input since.
  const isSame = known?.inner === inner && Object.is(known.input, input)
  const { options, needed } = await (isSame ? known.prepared : prepare(inner, input))
  if (needed && outerCall.getStore()?.guardedRun !== call.runId && !decided) {
    const message = `The call to ${call.provider}.${call.tool} needs approval, and createCodeTool was given no approve. Go on without it.`
    throw Object.assign(new Error(message), { name: 'ToolDeniedError' })
  }
  signal().throwIfAborted()
  const answer = await inner.execute?.(input as never, options)
  if (typeof answer?.[Symbol.asyncIterator] !== 'function') return answer
  // A streaming tool yields previews, then its answer.
  let last: unknown
  for await (last of answer) signal().throwIfAborted()
  return last
}

/**
 * An AI SDK tool set as a provider. Each tool validates its input, and gets the run's abort signal and the code tool's
 * messages and context. A streaming tool answers with its last value, and a tool without `execute` is left out. A call
 * whose `needsApproval` is or returns true says so to every `approve`. It is denied unless the `approve` of
 * {@link createCodeTool} allows it, or it is suspended and a decision does.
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
    needsApproval: Boolean(inner.needsApproval) && ((input: unknown) => askNeedsApproval(inner, input)),
    execute: (input: unknown) => callTool(inner, input),
  })
  const runnable = Object.entries(tools).filter(([, inner]) => typeof inner.execute === 'function')
  return { name, tools: Object.fromEntries(runnable.map(([key, inner]) => [key, define(inner)])) }
}
