// Code mode as one tool for any framework, and what the adapters share with it: the description, the grant and the answer.
import { listCalls, type MadeCall, REFUSALS, recordInto, runNames, storedCalls, takeToken } from './agent-continue.ts'
import { type CodeToolOptions, readCodeToolOptions, type Setup } from './agent-options.ts'
import { type Wording, writeDescription } from './agent-prompt.ts'
import { IMAGE_ROOM, render } from './agent-render.ts'
import { checkFields, isRecord, rule } from './options-rules.ts'
import { isSearchCall, searchProvider } from './search-tools.ts'
import { asFault, failedResult, invalid } from './shared-errors.ts'
import { toolAlias } from './shared-names.ts'
import { WATCH_CALLS } from './shared-private.ts'
import { normalizeSpecifier } from './shared-specifier.ts'
import { listNames } from './store-calls.ts'
import { SESSION_RULES } from './store-options.ts'
import type { ExecuteRequest, ExecuteResult, ResumeRequest, RunOptions } from './types.ts'

/**
 * One run, for the model and for you.
 *
 * @example
 * ```ts
 * const asToolResult = ({ text, outcome }: CodeToolResult) => ({ content: text, isError: outcome.failure !== undefined })
 * ```
 */
export interface CodeToolResult {
  /** What to show the model: JSON, then any `// continues` line, in at most `outputLimit` characters. It has no id of a run or a call. */
  text: string
  /** The image files that were written and the image blocks in the result, which `text` names by number. `data` is base64. */
  images: { type: 'image'; data: string; mimeType: string }[]
  /** What the sandbox answered, uncut. It is for you, and not for the model. */
  outcome: ExecuteResult
}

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
  /** Runs the model's program, in the given session or else the tool's, with any more `files`. A failure is an answer, not a rejection. */
  run: (
    input: { code: string },
    options?: Pick<ExecuteRequest, 'signal' | 'session' | 'files'>,
  ) => Promise<CodeToolResult>
  /** Goes on with a suspended run, in the session that it had. Whoever calls this has approved. */
  resume: (request: Pick<ResumeRequest, 'runId' | 'decisions' | 'signal'>) => Promise<CodeToolResult>
}

/** An outcome, with what only the model is told of a failure. */
type Outcome = ExecuteResult & {
  calls?: MadeCall[]
  token?: string | undefined
  /** Stands in for an `error` that names a run, or asks what only the caller can do. */
  refusal?: string | undefined
}

export const PROGRAM_SCHEMA: CodeTool['inputSchema'] = {
  type: 'object',
  properties: { code: { type: 'string', description: 'The program' } },
  required: ['code'],
  additionalProperties: false,
}

export const SEND_CODE = 'Send { code }, with the program as a string.'
const START_AGAIN = 'Declare again what you need, but do not repeat a call that had an effect.'
const SESSION_BUSY = `This program did not run, because an earlier one still runs or waits for approval. If one waits, tell the user, and do not try again until that is decided.`
/** Of `outputLimit`, the most that the list of calls may take. */
const CALLS_SHARE = 0.35

/** Whether it is the resume that failed and not the run, which another resume may yet bring to its end. */
export const isUnsettled = ({ failure }: ExecuteResult): boolean =>
  failure?.resumable === true || failure?.code === 'RUN_NOT_FOUND'

/** For an adapter that cannot resume: a suspension as a plain failure, which promises a model no later answer. */
export function withoutSuspension(outcome: ExecuteResult): ExecuteResult {
  if (!outcome.suspended) return outcome
  const { suspended, ...failed } = outcome
  const names = listNames([...new Set(suspended.pending.map(({ provider, tool }) => `${provider}.${toolAlias(tool)}`))])
  const error = `The program stopped before calls that need approval (${names}), which cannot be given here. Its other calls were made, so do not run the program again.`
  return { ...failed, error }
}

/** One call's files, over those that every call has. */
function overlayFiles(base: RunOptions['files'], own: RunOptions['files']): RunOptions['files'] {
  if (!base || !isRecord(own)) return own
  const replaced = new Set(Object.keys(own).map(normalizeSpecifier))
  const kept = Object.entries(base).filter(([path]) => !replaced.has(normalizeSpecifier(path)))
  return { ...Object.fromEntries(kept), ...own }
}

/** What became of the session's variables. `announced` says that the description tells of the session. */
function sessionNote({ state, failure, suspended }: ExecuteResult, announced: boolean): string | undefined {
  if (suspended) return undefined
  if (failure?.code === 'SESSION_LOST')
    return `The variables of earlier programs are lost, and this one did not run. ${START_AGAIN}`
  if (state === 'lost') return `All variables are lost, those of earlier programs too. ${START_AGAIN}`
  if (state === 'rolled-back')
    return 'The variables were rolled back to what they were before this program. Any tool calls that it made still stand.'
  if (!state || announced) return undefined
  return 'Top-level variables persist, so the next program can use them. A function that is only declared is not run.'
}

/** A code tool as an adapter holds it, which adds guards and observers of its own to each request. */
export function openCodeMode(setup: Setup, wording: Wording = {}) {
  const { sandbox, providers, runOptions, outputLimit, session, continuable, retainHandles } = setup
  const names = continuable ? runNames(providers) : undefined
  /** Once search is offered it stays, since a model may still hold that description. */
  let searchable = false

  function describe(instructions = setup.instructions): string {
    const { text, offersSearch } = writeDescription({ ...setup, instructions }, wording)
    if (offersSearch) searchable = true
    return text
  }
  describe()

  /** The tool's options for one attempt, whose calls go into `calls`. */
  const grant = (withSearch: boolean, calls: MadeCall[]) => ({
    ...runOptions,
    ...(withSearch && providers.length > 0 && { providers: [...providers, searchProvider(providers, outputLimit)] }),
    [WATCH_CALLS]: recordInto(calls),
  })

  /** What the store knows of a failed run: the calls that this attempt did not see, and whether it can be continued. */
  async function lookUp(runId: string): Promise<{ calls: MadeCall[]; token: string | undefined } | undefined> {
    // Without the store, the model is still told of the failure.
    const run = await sandbox.inspect?.(runId).catch(() => undefined)
    return run && { calls: storedCalls(run.calls), token: run.outcome?.failure && names?.tokenOf(runId) }
  }

  async function execute(request: ExecuteRequest): Promise<Outcome> {
    const { code, token, problem } = takeToken(request.code, continuable)
    if (problem !== undefined) return failedResult(invalid(problem), [])
    const own = { ...(retainHandles && { retainHandles }), ...(session && { session }), ...request, code }
    if (request.files) own.files = overlayFiles(setup.files, request.files)
    const named = names?.nameRun(token, own.session)
    const calls: MadeCall[] = []
    const outcome = await sandbox.execute({ ...grant(searchable, calls), ...own, ...named })
    const { failure, state, suspended } = outcome
    // Only a run that got as far as its session has a `state`.
    if (failure?.code === 'CONFLICT' && state === 'rolled-back' && calls.length === 0)
      return { ...outcome, token, refusal: SESSION_BUSY }
    if (!failure || suspended || !named) return { ...outcome, calls }
    const refusal = token && !state && calls.length === 0 ? REFUSALS[failure.code] : undefined
    // A first run that made a call is known to be stored, and looking it up would cost a replay.
    if (!token && calls.length > 0 && !failure.resumable)
      return { ...outcome, calls, token: names?.tokenOf(named.runId) }
    // A correction that never started has not used up its token.
    return { ...outcome, refusal, ...((await lookUp(named.runId)) ?? { calls, token: refusal ? undefined : token }) }
  }

  async function resume(request: ResumeRequest): Promise<Outcome> {
    const calls: MadeCall[] = []
    // With search, since the run may have begun under another describeLimit. Its journal says whether it has the global.
    const outcome = await sandbox.resume({ ...grant(true, calls), ...request })
    const hasEnded = outcome.failure && !outcome.suspended && !isUnsettled(outcome)
    return { ...outcome, calls, ...(hasEnded && (await lookUp(request.runId))) }
  }

  /** `program` is only for quoting a line that failed. */
  function show(told: Outcome, program?: string, imageRoom = IMAGE_ROOM): CodeToolResult {
    const { calls: all = [], token, refusal, ...outcome } = told
    const calls = outcome.failure && !outcome.suspended ? all.filter((call) => !isSearchCall(call, providers)) : []
    const note = !refusal && sessionNote(outcome, session !== undefined)
    const more = note ? [`"session":${JSON.stringify(note)}`] : []
    if (calls.length > 0) more.unshift(`"calls":${listCalls(calls, providers, Math.floor(outputLimit * CALLS_SHARE))}`)
    const line = token ? `\n// continues ${token}` : ''
    const shown = refusal && outcome.failure ? { ...outcome, error: refusal } : outcome
    const { text, images } = render(shown, more, outputLimit - line.length, imageRoom, program)
    return { text: text + line, images, outcome }
  }

  return { describe, execute, resume, show }
}

const RUN_RULES = { signal: rule.signal, files: rule.anything, ...SESSION_RULES }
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
  const withoutSession = 'Nothing is kept between programs, unless an answer says so.'
  const mode = openCodeMode(readCodeToolOptions(options, 'codeTool'), { withoutSession })

  // The input is the model's, so nothing but its code is read.
  async function run(input: { code: string }, own: object = {}): Promise<CodeToolResult> {
    const code = input?.code
    if (typeof code !== 'string') throw invalid(SEND_CODE)
    return mode.show(await mode.execute({ ...checkFields(own, RUN_RULES, 'option'), code }), code)
  }

  const resume = async (own: ResumeRequest) => mode.show(await mode.resume(checkFields(own, RESUME_RULES, 'option')))
  const showThrown = (error: unknown): CodeToolResult => mode.show(failedResult(asFault(error), []))

  return {
    get description() {
      return mode.describe()
    },
    // A copy, since some frameworks write to the schema that they are given.
    inputSchema: structuredClone(PROGRAM_SCHEMA),
    run: (input, own) => run(input, own).catch(showThrown),
    resume: (request) => resume(request).catch(showThrown),
  }
}
