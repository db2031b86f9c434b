// The JSON Schema that describes a tool's input or output.
import { zodSchema } from './agent-zod.ts'

type Side = 'input' | 'output'

interface StandardSchema {
  '~standard'?: { jsonSchema?: Record<Side, (options: object) => unknown> }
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
