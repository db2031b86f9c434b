/**
 * The sandbox, and what its tools need.
 *
 * @module isolet
 */

export { describeProviders } from './agent-describe.ts'
export { toolContext } from './call-context.ts'
export { createSandbox } from './sandbox.ts'
export { parseForDispatch, stringifyForDispatch } from './shared-codec.ts'
export type { ErrorCode } from './shared-errors.ts'
export type * from './types.ts'
