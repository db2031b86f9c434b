// What a model is told before it writes a program.

import { catalogOf, keeper } from './agent-catalog.ts'
import { type Chosen, declare, joined, layOutFully, readTypes, rootsOf, signaturesOf } from './agent-declare.ts'
import { grantProviders } from './options-providers.ts'
import { type Fault, toError } from './shared-errors.ts'
import type { Provider } from './types.ts'

export const PROGRAM_SCHEMA = {
  type: 'object' as const,
  properties: { code: { type: 'string' as const, description: 'The program' } },
  required: ['code' as const],
  additionalProperties: false as const,
}

/** The tools of each provider that are tried first, to learn whether all can fit. */
const SAMPLE = 16

/** The greatest length that the declarations are known to pass. */
const keep = keeper<{ passes: number }>()

function check(providers: readonly Provider[]): void {
  try {
    // Describing what no run would accept only hides the mistake until later.
    grantProviders(providers)
  } catch (error) {
    throw error instanceof Error ? error : toError(error as Fault)
  }
}

function declareAll(chosen: Chosen[]): string {
  const types = readTypes(chosen)
  const layout = layOutFully(rootsOf(signaturesOf(chosen, types)), types)
  const leftOut = 'These types are left out, since a schema that reaches them is too large.'
  const { declarations, providers } = declare(chosen, [], types, layout, { leftOut, about: (each) => each.description })
  return joined([declarations, providers])
}

/** The declarations, if they have at most `room` characters. To learn that they have more, a sample is enough. */
export function describeWithin(providers: readonly Provider[], room: number): string | undefined {
  const catalogs = providers.map(catalogOf)
  if (catalogs.reduce((sum, { leastLength }) => sum + leastLength, 0) > room) return undefined
  const label = JSON.stringify(providers.map(({ name, description }) => [name, description?.length]))
  const known = keep(catalogs, label, () => ({ passes: 0 }))
  for (let count = room === Infinity ? room : SAMPLE; room > known.passes; count *= 4) {
    if (catalogs.every(({ entries }) => entries.length <= count)) {
      const text = describeProviders(providers)
      if (text.length <= room) return text
      known.passes = text.length - 1
    } else {
      const sample = providers.map((provider, at) => ({
        provider,
        entries: catalogs[at]?.entries.slice(0, count) ?? [],
      }))
      // With a margin, since a further tool may shorten the text by giving a type a name.
      known.passes = Math.max(known.passes, Math.floor(declareAll(sample).length / 2))
    }
  }
  return undefined
}

/**
 * The TypeScript declarations of the providers, for a model to read. Types come from each tool's JSON Schema, or from
 * a Standard Schema's JSON Schema converter, and are `unknown` otherwise. Descriptions become comments, and a type
 * that tools share is declared once. Throws an `INVALID_REQUEST` error for providers that `execute` would refuse.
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
export function describeProviders(providers: readonly Provider[]): string {
  check(providers)
  return declareAll(providers.map((provider) => ({ provider, entries: catalogOf(provider).entries })))
}
