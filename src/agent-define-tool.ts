// A tool whose code is typed from its schemas.
import type { ToolDefinition } from './types.ts'

type Standard<Value> = { '~standard': { types?: { output: Value } | undefined } }
type Arguments<Schema> = [Schema] extends [Standard<infer Value>]
  ? [input: Value]
  : Parameters<ToolDefinition['execute']>
/** An answer is only read. A list is taken apart by hand, since a mapped type would never finish a recursive one. */
type Frozen<Value> = Value extends (...args: never) => unknown
  ? Value
  : Value extends (infer Item)[]
    ? Item[] extends Value
      ? readonly Frozen<Item>[]
      : { readonly [Key in keyof Value]: Frozen<Value[Key]> }
    : Value extends object
      ? { readonly [Key in keyof Value]: Frozen<Value[Key]> }
      : Value
type Answer<Schema> = [Schema] extends [Standard<infer Value>] ? Frozen<Value> | PromiseLike<Frozen<Value>> : unknown

/**
 * A {@link ToolDefinition} whose functions are typed from its Standard Schemas.
 *
 * @example
 * ```ts
 * import { z } from 'zod'
 *
 * const length: TypedTool<z.ZodString, z.ZodNumber> = { inputSchema: z.string(), execute: (text) => text.length }
 * ```
 */
export interface TypedTool<Input extends object | undefined, Output extends object | undefined, Result = Answer<Output>>
  extends Pick<ToolDefinition, 'description' | 'annotations'> {
  /** A Standard Schema validates the argument, and types it. A JSON Schema only describes it. */
  inputSchema?: Input
  /** A Standard Schema types the answer, as the model is told it. Nothing validates or transforms the answer. */
  outputSchema?: Output
  /** Serves the call. */
  execute: (...args: Arguments<Input>) => Result
  /** Whether a call wants a person's approval, or a function of the validated input that says so. */
  needsApproval?: boolean | ((...args: Arguments<Input>) => boolean | PromiseLike<boolean>) | undefined
}

/**
 * Returns its argument, with `execute` and `needsApproval` typed from its Standard Schemas, so that a misspelt field or
 * a wrong answer fails to compile.
 *
 * @example
 * ```ts
 * import { defineTool } from 'isolet'
 * import { z } from 'zod'
 *
 * const forecast = defineTool({
 *   inputSchema: z.object({ city: z.string() }),
 *   outputSchema: z.object({ celsius: z.number() }),
 *   execute: ({ city }) => ({ celsius: city === 'Oslo' ? 4 : 15 }),
 * })
 * ```
 */
export function defineTool<
  Input extends object | undefined = undefined,
  Output extends object | undefined = undefined,
  // Without `const`, a function with no parameter would answer `string` where the schema has an enum.
  const Result extends Answer<Output> = Answer<Output>,
>(definition: TypedTool<Input, Output, Result>): TypedTool<Input, Output, Result> {
  return definition
}
