/**
 * The sandbox, and what its tools need.
 *
 * @module isolet
 */

export { type CodeTool, type CodeToolResult, codeTool } from './agent-code-tool.ts'
export { defineTool, type TypedTool } from './agent-define-tool.ts'
export { describeProviders } from './agent-describe.ts'
export type { CodeToolOptions } from './agent-options.ts'
export { toolContext } from './call-context.ts'
export { createSandbox } from './sandbox.ts'
export { parseForDispatch, stringifyForDispatch } from './shared-codec.ts'
export type { ErrorCode } from './shared-errors.ts'
export type * from './types.ts'
