// What a model is told before it writes a program.

import { block, comment, memberName, schemaType } from './agent-schema-types.ts'
import { zodSchema } from './agent-zod.ts'
import { grantProviders } from './options-providers.ts'
import { type Fault, toError } from './shared-errors.ts'
import { toolAlias } from './shared-identifier.ts'
import type { Provider, Tool, ToolDefinition } from './types.ts'

type Side = 'input' | 'output'

interface StandardSchema {
  '~standard'?: { jsonSchema?: Record<Side, (options: object) => unknown> }
}

/** Characters for one schema: about 15,000 tokens, far past any written for a model to read. */
const SCHEMA_ROOM = 60_000

export const PROGRAM_SCHEMA = {
  type: 'object' as const,
  properties: { code: { type: 'string' as const, description: 'The program' } },
  required: ['code' as const],
  additionalProperties: false as const,
}

/** A JSON Schema as it is, or a Standard Schema's if it can give one. */
export function jsonSchemaOf(schema: unknown, side: Side): unknown {
  const standard = (schema as StandardSchema | undefined)?.['~standard']
  if (!standard) return schema
  for (const target of ['draft-2020-12', 'draft-07']) {
    try {
      // Without this option, one Date or transform makes Zod refuse the whole schema.
      return (
        standard.jsonSchema?.[side]({ target, libraryOptions: { unrepresentable: 'any' } }) ?? zodSchema(schema, side)
      )
    } catch {
      // A converter throws for a target or a type that it does not know.
    }
  }
  return undefined
}

/** Whether `tool()` may stand for `tool({})`. */
function needsNothing(schema: unknown): boolean {
  const { type, required, $ref, allOf, anyOf, oneOf } = (schema ?? {}) as Record<string, unknown>
  return type === 'object' && !(required as unknown[] | undefined)?.length && !($ref || allOf || anyOf || oneOf)
}

function declare(provider: Provider, room: number, taken: Map<string, number>): string {
  const { name, tools, positionalArgs } = provider
  const head = `${comment(provider.description)}declare const ${name}`
  const anyArguments = positionalArgs === false ? 'input?: unknown' : '...args: unknown[]'
  if (!tools) return `${head}: { [tool: string]: (${anyArguments}) => Promise<unknown> };`
  const aliases: string[] = []

  function claimName(hint: string): string {
    // The prefix keeps a definition called Promise or Date from hiding the real one.
    const stem = `${name}_${hint.slice(0, 40).replace(/[^a-z\d]/gi, '') || 'Item'}`
    const count = (taken.get(stem) ?? 0) + 1
    taken.set(stem, count)
    return count === 1 ? stem : `${stem}$${count}`
  }

  function typeOf(schema: unknown): string {
    const [type, ...declarations] = schemaType(schema, room, claimName)
    aliases.push(...declarations)
    return type
  }

  function method([toolName, tool]: [string, Tool]): string {
    const { description, inputSchema, outputSchema }: Partial<ToolDefinition> = typeof tool === 'function' ? {} : tool
    const input = jsonSchemaOf(inputSchema, 'input')
    const parameters = inputSchema ? `input${needsNothing(input) ? '?' : ''}: ${typeOf(input)}` : anyArguments
    const answer = typeOf(jsonSchemaOf(outputSchema, 'output'))
    return `${comment(description)}${memberName(toolAlias(toolName))}(${parameters}): Promise<${answer}>`
  }

  const methods = Object.entries(tools).map(method)
  return [...aliases, `${head}: ${block(methods)};`].join('\n')
}

/** Declarations with about `room` characters for each schema. */
export function describeWithin(providers: readonly Provider[], room: number): string {
  try {
    // Describing what no run would accept only hides the mistake until later.
    grantProviders(providers)
  } catch (error) {
    throw error instanceof Error ? error : toError(error as Fault)
  }
  const taken = new Map<string, number>()
  return providers.map((provider) => declare(provider, room, taken)).join('\n\n')
}

/**
 * The TypeScript declarations of the providers, for a model to read. Types come from each tool's JSON Schema, or from
 * a Standard Schema's JSON Schema converter, and are `unknown` otherwise. Descriptions become comments. Throws an
 * `INVALID_REQUEST` error for providers that `execute` would refuse.
 *
 * @example
 * ```ts
 * import { describeProviders } from 'isolet'
 *
 * const shout = { description: 'Upper-cases', inputSchema: { type: 'string' }, execute: (s: string) => s.toUpperCase() }
 * console.log(describeProviders([{ name: 'text', tools: { shout } }]))
 * // declare const text: { shout(input: string): Promise<unknown> }, with the description as a comment
 * ```
 */
export const describeProviders = (providers: readonly Provider[]): string => describeWithin(providers, SCHEMA_ROOM)
