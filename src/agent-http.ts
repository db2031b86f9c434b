// What a provider that makes its own requests needs, beyond the public API.
import { PAYLOAD_LIMIT } from './shared-decided.ts'
import type { ToolContext } from './types.ts'

export { type AddedHeaders, CONNECTION_HEADER, createMask, readAddedHeaders, SENDABLE } from './options-headers.ts'
export { checkFields, isRecord, rule } from './options-rules.ts'
export { invalid, isFault, toError, tooLarge } from './shared-errors.ts'

/** The `payloadLimit` of the run that a tool is serving. */
export const payloadLimitOf = (context: ToolContext): number => Reflect.get(context, PAYLOAD_LIMIT)
