/**
 * The sandbox, and what its tools need.
 *
 * @module isolet
 */
export { parseForDispatch, stringifyForDispatch } from './codec.ts'
export { describeProviders } from './describe.ts'
export type { ErrorCode } from './errors.ts'
export { createSandbox } from './sandbox.ts'
export { toolContext } from './tool-context.ts'
export type * from './types.ts'
