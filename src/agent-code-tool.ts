// Code mode as one tool, for any framework.
import { type CodeToolResult, openCodeMode, SEND_CODE } from './agent-code-mode.ts'
import { PROGRAM_SCHEMA } from './agent-describe.ts'
import { type CodeToolOptions, readCodeToolOptions } from './agent-options.ts'
import { KEEPING } from './agent-prompt.ts'
import { SESSION_RULES } from './options-read.ts'
import { checkFields, rule } from './options-rules.ts'
import { failedResult } from './run-result.ts'
import { asFault, invalid } from './shared-errors.ts'
import type { ExecuteRequest, ExecuteResult, ResumeRequest } from './types.ts'

export type { CodeToolResult }

/**
 * What {@link codeTool} returns. Its functions work when destructured.
 *
 * @example
 * ```ts
 * const declare = ({ description, inputSchema }: CodeTool) => ({ name: 'code', description, parameters: inputSchema })
 * ```
 */
export interface CodeTool {
  /** The prompt. It is written afresh at each read, so it follows providers whose tools change. */
  readonly description: string
  /** A JSON Schema for `{ code }`. */
  inputSchema: {
    type: 'object'
    properties: { code: { type: 'string'; description: string } }
    required: 'code'[]
    additionalProperties: false
  }
  /** Runs the model's program, in the given session or else the tool's. A failure is an answer, not a rejection. */
  run: (input: { code: string }, options?: Pick<ExecuteRequest, 'signal' | 'session'>) => Promise<CodeToolResult>
  /** Goes on with a suspended run, in the session that it had. Whoever calls this has approved. */
  resume: (request: Pick<ResumeRequest, 'runId' | 'decisions' | 'signal'>) => Promise<CodeToolResult>
}

const RUN_RULES = { signal: rule.signal, ...SESSION_RULES }
const RESUME_RULES = { runId: rule.text, decisions: rule.anything, signal: rule.signal }

/**
 * Code mode as one tool, for any framework: a description and a schema to give the model, and `run` for its calls.
 * Throws an `INVALID_REQUEST` error for a bad or unknown option.
 *
 * @example
 * ```ts
 * import { codeTool, createSandbox } from 'isolet'
 *
 * const sandbox = createSandbox()
 * const code = codeTool({ sandbox, providers: [{ name: 'math', tools: { double: (n: number) => n * 2 } }] })
 * // Give the model code.description and code.inputSchema. When it calls the tool:
 * const { text } = await code.run({ code: 'return await math.double(21)' })
 * console.log(text) // {"result":42}
 * await sandbox.close()
 * ```
 */
export function codeTool(options: CodeToolOptions): CodeTool {
  const mode = openCodeMode(readCodeToolOptions(options, 'codeTool'), { withoutSession: KEEPING.sometimes })

  function answer(start: () => Promise<ExecuteResult>, program?: string): Promise<CodeToolResult> {
    try {
      return start().then((outcome) => mode.show(outcome, program))
    } catch (error) {
      return Promise.resolve(mode.show(failedResult(asFault(error), [])))
    }
  }

  function execute(code: unknown, own: object): Promise<ExecuteResult> {
    if (typeof code !== 'string') throw invalid(SEND_CODE)
    return mode.execute({ ...checkFields(own, RUN_RULES, 'option'), code })
  }

  return {
    get description() {
      return mode.describe()
    },
    // A copy, since some frameworks write to the schema that they are given.
    inputSchema: structuredClone(PROGRAM_SCHEMA),
    // The input is the model's, so nothing but its code is read.
    run: (input, own = {}) => answer(() => execute(input?.code, own), input?.code),
    resume: (request) => answer(() => mode.resume(checkFields(request, RESUME_RULES, 'option'))),
  }
}
