/**
 * Code mode for the AI SDK.
 *
 * @module isolet/ai
 */
export type { CodeToolOptions } from './agent-options.ts'
export { createCodeTool } from './ai-code-tool.ts'
export type { CodeToolOutput } from './ai-output.ts'
export { isSuspended, resumeMessages } from './ai-resume.ts'
export { toolSetProvider } from './ai-tool-set.ts'
