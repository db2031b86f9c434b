// An AI SDK tool set as a provider.
import { AsyncLocalStorage } from 'node:async_hooks'
import { asSchema, type FlexibleSchema, type Tool, type ToolSet } from 'ai'
import { type Provider, type ToolContext, type ToolDefinition, toolContext } from './index.ts'
import { jsonSchemaOf } from './schema-read.ts'
import { DECIDED } from './shared-private.ts'

type InnerTool = ToolSet[string]
/** What the SDK gives a tool. Its own name for that takes an argument in version 7, and none in 6. */
export type CallOptions = Parameters<NonNullable<Tool['execute']>>[1] & { context?: unknown }

/** The code tool's call, as the tools beneath it see it. A run that a tool starts inherits it. */
export interface OuterCall {
  options: CallOptions
  /** The code tool's own run. The `toolCallId`s of its calls end in a number, and those of nested runs in a whole `callId`. */
  runId?: string | undefined
  /** The run whose every call passes the code tool's `approve`. */
  guardedRun?: string
}

/** What a tool is to be called with, and what its `needsApproval` made of that. */
interface Prepared {
  options: CallOptions
  needed: boolean
}

/** A call whose `needsApproval` has been asked, and which has not started. */
interface Asked {
  inner: InnerTool
  /** Weak, or a program could fill the caller's memory with calls that are denied. */
  input: WeakRef<object> | undefined
  prepared: Promise<Prepared>
}

export const outerCall = new AsyncLocalStorage<OuterCall>()

/** By the run's signal and then by callId, so that the entries of denied calls are collected with the run. */
const asked = new WeakMap<AbortSignal, Map<string, Asked>>()

/** A promise of a JSON Schema as an empty schema, which is filled in if the promise resolves. */
function whenKnown(schema: object): object {
  if (typeof (schema as PromiseLike<object>)?.then !== 'function') return schema
  const known = {}
  Promise.resolve(schema).then(
    (value) => Object.assign(known, value),
    () => {},
  )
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

/** From the call's number and not a count, which would start again when the run is resumed. */
function toolCallIdOf({ runId, callId }: ToolContext, outer: OuterCall | undefined): string {
  if (!outer) return callId
  outer.runId ??= runId
  return `${outer.options.toolCallId}-${outer.runId === runId ? callId.slice(runId.length + 1) : callId}`
}

async function prepare(inner: InnerTool, input: unknown): Promise<Prepared> {
  const call = toolContext()
  const outer = outerCall.getStore()
  const options = {
    messages: [],
    ...outer?.options,
    toolCallId: toolCallIdOf(call, outer),
    abortSignal: call.signal,
    context: await contextFor(inner, outer?.options.context),
  }
  const { needsApproval } = inner
  const needed = typeof needsApproval === 'function' ? await needsApproval(input as never, options) : needsApproval
  return { options, needed: Boolean(needed) }
}

const ifObject = (value: unknown): object | undefined => (typeof value === 'object' && value) || undefined

/** Keeps the answer for `callTool`, so that the call runs under the one that `approve` was shown. */
async function askNeedsApproval(inner: InnerTool, input: unknown): Promise<boolean> {
  const { signal, callId } = toolContext()
  const prepared = prepare(inner, input)
  const object = ifObject(input)
  const calls = asked.get(signal) ?? new Map<string, Asked>()
  asked.set(signal, calls.set(callId, { inner, input: object && new WeakRef(object), prepared }))
  // Such a call throws in place of running, which is nothing to ask a person about.
  const { needed } = await prepared.catch(() => ({ needed: false }))
  return needed
}

function takePrepared({ signal, callId }: ToolContext, inner: InnerTool, input: unknown): Promise<Prepared> {
  const found = asked.get(signal)?.get(callId)
  asked.get(signal)?.delete(callId)
  // A wrapper may have changed the tool or its input since.
  return found?.inner === inner && found.input?.deref() === ifObject(input) ? found.prepared : prepare(inner, input)
}

async function callTool(inner: InnerTool, input: unknown): Promise<unknown> {
  const call = toolContext()
  const { runId, signal, provider, tool } = call
  const { options, needed } = await takePrepared(call, inner, input)
  if (needed && outerCall.getStore()?.guardedRun !== runId && !Reflect.get(call, DECIDED)) {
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
