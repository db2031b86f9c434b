// The options of a code tool, checked where they were written and not in every run.
import { LARGEST_PAYLOAD } from './options-read.ts'
import { checked, checkFields, isRecord, type Rules, rule } from './options-rules.ts'
import { invalid } from './shared-errors.ts'
import * as runs from './store-options.ts'
import type { ExecuteRequest, RunOptions, Sandbox } from './types.ts'

/**
 * The options of {@link codeTool}: a sandbox, what the model is told, and any run options.
 *
 * @example
 * ```ts
 * const brief = (sandbox: Sandbox): CodeToolOptions => ({ sandbox, providers: [], timeout: 5_000, outputLimit: 8_000 })
 * ```
 */
export interface CodeToolOptions extends RunOptions {
  /** Runs the programs. It stays yours to close. */
  sandbox: Sandbox
  /** Your own words for the model, which the description has before the declarations. */
  instructions?: string | undefined
  /** Characters of JSON that the model is shown of one run, at least 2,000. Default: 30,000. */
  outputLimit?: number | undefined
  /** Characters, or `Infinity`. A longer description only lists the providers, and programs get `searchTools`. Default: 60,000. */
  describeLimit?: number | undefined
  /** A name of 1 to 200 characters. The programs share their variables, and the model is told so. */
  session?: string | undefined
  /** Stores each run, and ends a failure with a line that lets the model's correction repeat none of its calls. Default: `false`. */
  continuable?: boolean | undefined
}

/** A code tool's options over its sandbox's. `runOptions` are those that it gives to each run. */
export type Setup = ReturnType<typeof read>

/** About 8,000 tokens. */
const OUTPUT_LIMIT = 30_000
/** Below this, an error and the note of a cut would not both fit. */
const SMALLEST_OUTPUT = 2000
/** About 15,000 tokens. */
const DESCRIBE_LIMIT = 60_000

const RULES: Rules = {
  sandbox: rule.anything,
  instructions: rule.text,
  continuable: rule.flag,
  outputLimit: rule.anything,
  describeLimit: [(value) => value === Infinity || rule.whole(0)[0](value), 'a whole number, or Infinity'],
  ...runs.SESSION_RULES,
  ...runs.RUN_RULES,
}
/** The adapters also take an `execute` request, though each call brings its own code and signal. */
const ADAPTER_RULES: Rules = { ...RULES, code: rule.anything, signal: rule.anything, retainHandles: rule.anything }

function read(options: object, maker: string, replaced: Partial<CodeToolOptions>) {
  if (!isRecord(options)) throw invalid(`${maker} takes an object, such as { sandbox, providers }.`)
  runs.refuseSandboxOptions(options, maker)
  // Named, so that they are read from a prototype too.
  const { sandbox, outputLimit = OUTPUT_LIMIT, approve } = options as CodeToolOptions
  const asked: CodeToolOptions & Partial<ExecuteRequest> = { ...options, sandbox, approve, ...replaced }
  const given = checkFields(asked, maker === 'codeTool' ? RULES : ADAPTER_RULES, 'option')
  const { describeLimit = DESCRIBE_LIMIT, session, continuable, retainHandles } = given
  const runOptions: RunOptions = Object.fromEntries(Object.entries(given).filter(([name]) => name in runs.RUN_RULES))
  if (typeof sandbox?.execute !== 'function') throw invalid('The option sandbox is required: one from createSandbox.')
  if (continuable && typeof sandbox.inspect !== 'function')
    throw invalid('The option continuable needs a sandbox with inspect.')
  /** Absent for a wrapper that hides its sandbox. */
  const defaults = runs.defaultsOf(sandbox)
  const request = { ...runOptions, code: '', session, retainHandles, runId: continuable ? 'any' : undefined }
  // A sandbox that cannot be seen may allow any size.
  runs.readExecuteRequest(defaults ?? runs.readSandboxOptions({ payloadLimit: LARGEST_PAYLOAD }), request)
  const providers = given.providers ?? defaults?.providers ?? []
  return { ...defaults, ...given, providers, outputLimit, describeLimit, defaults, runOptions }
}

/** Throws an `INVALID_REQUEST` error for an option that is unknown, or that no run would accept. */
export function readCodeToolOptions(options: object, maker: string, replaced: Partial<CodeToolOptions> = {}): Setup {
  const setup = checked(() => read(options, maker, replaced))
  if (Number.isInteger(setup.outputLimit) && setup.outputLimit >= SMALLEST_OUTPUT) return setup
  const message = `The option outputLimit must be a whole number of at least ${SMALLEST_OUTPUT}, but got ${setup.outputLimit}.`
  throw Object.assign(new RangeError(message), { code: 'INVALID_REQUEST' })
}
