// What the command needs to know of a resume.
export { isUnsettled } from './agent-code-tool.ts'
