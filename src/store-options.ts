// The options that stores and sessions add to the core's, and the grant that a stored run is resumed with.
import { modulesFor } from './options-modules.ts'
import * as core from './options-read.ts'
import { checkFields, isRecord, type Rules, rule } from './options-rules.ts'
import { parseForDispatch } from './shared-codec.ts'
import { invalid } from './shared-errors.ts'
import type { ModuleSpec, RunRequest } from './shared-protocol.ts'
import { INPUT_NAME, isAttachment } from './shared-specifier.ts'
import { type ProgramRecord, SESSION_PREFIX } from './store-format.ts'
import type { ExecuteRequest, ResumeRequest, RunOptions, Sandbox, SandboxOptions } from './types.ts'

const KEEP_FOR_MS = 7 * 24 * 60 * 60 * 1000

/** `memoryLimitOf` is for a code tool: the limit that a session's first program fixed, if the sandbox knows it. */
export type Settings = core.Settings & SandboxOptions & { memoryLimitOf?: (session: string) => number | undefined }

export interface Grant extends core.Grant {
  session: string | undefined
  keepFor: number
  /** The name that `execute` was given. A resume has none. */
  runId: string | undefined
  continues: string | undefined
  /** Whether the run began with either, and so stores the names of its calls. */
  keyed: true | undefined
  /** By `callId`. Only a resume has them. */
  decisions?: Map<string, GivenDecision>
}

export type GivenDecision = NonNullable<ResumeRequest['decisions']>[string]

export const RUN_RULES: Record<keyof RunOptions, Rules[string]> = { ...core.RUN_RULES, keepFor: rule.liftable }
const isName = (value: unknown): value is string =>
  typeof value === 'string' && value !== '' && value.length <= 400 && [...value].length <= 200

export const SESSION_RULES: Rules = { session: [isName, 'a name of 1 to 200 characters'] }
const RUN_ID: Rules[string] = [
  (value) => isName(value) && !value.startsWith(SESSION_PREFIX),
  `a name of 1 to 200 characters that does not start with '${SESSION_PREFIX}'`,
]
const STORE: Rules[string] = [
  (value) => isRecord(value) && ['read', 'append', 'delete'].every((name) => typeof Object(value)[name] === 'function'),
  'a store, with read, append and delete functions',
]
const RULES: typeof core.CORE_RULES = {
  sandbox: { ...core.CORE_RULES.sandbox, ...RUN_RULES, store: STORE },
  execute: { ...core.CORE_RULES.execute, ...SESSION_RULES, ...RUN_RULES, runId: RUN_ID, continues: RUN_ID },
}

export const refuseSandboxOptions = (asked: object, method: string): void =>
  core.refuseSandboxOptions(asked, method, RULES)

export function readSandboxOptions(options: SandboxOptions): Settings {
  if (isRecord(options) && 'session' in options && options.session !== undefined)
    throw invalid('The option session belongs to execute, not to createSandbox.')
  return core.readSandboxOptions(options, RULES)
}

export function readExecuteRequest(settings: Settings, asked: ExecuteRequest): Grant {
  const grant = core.readExecuteRequest(settings, asked, RULES)
  const { request, modules, layers } = grant
  const { session, runId, continues, keepFor = settings.keepFor ?? KEEP_FOR_MS } = layers.at(-1) as ExecuteRequest
  if (session) {
    if (request.guest.retainHandles)
      throw invalid('A program in a session cannot retain a handler. Drop one of the two options.')
    request.guest.inSession = true
    request.modules = modulesFor(request.code, modules, request.guest)
  }
  if (runId && request.guest.retainHandles)
    throw invalid('A named run cannot retain a handler, which no store can hold. Drop runId or retainHandles.')
  if (runId && grant.journalLimit === 0) throw invalid('A named run needs a journal, so its journalLimit cannot be 0.')
  return Object.assign(grant, { session, keepFor, runId, continues, keyed: Boolean(runId || continues) || undefined })
}

export function readRunId(runId: string, method: string): string {
  if (runId === undefined) throw invalid(`${method} takes a runId.`)
  return checkFields({ runId }, { runId: RUN_ID }, 'argument').runId
}

const RESUME_RULES: Rules = {
  runId: rule.text,
  decisions: [isRecord, 'an object of decisions by callId'],
  signal: rule.signal,
  ...RUN_RULES,
}

function readDecision([callId, decision]: [string, unknown]): [string, GivenDecision][] {
  if (decision === undefined) return []
  if (typeof decision === 'boolean') return [[callId, decision]]
  const [[field, value] = [], ...others] = isRecord(decision) ? Object.entries(decision) : []
  if (others.length === 0 && field === 'result') return [[callId, { result: value }]]
  if (others.length === 0 && field === 'deny' && typeof value === 'string') return [[callId, { deny: value }]]
  const choices = "true, false or { deny: 'the reason' }, or else { result }"
  throw invalid(`The decision on ${JSON.stringify(callId.slice(0, 80))} must be ${choices}.`)
}

/** Gives what the resuming sandbox and request grant, which has no program. Throws a fault. */
export function readResumeRequest(settings: Settings, asked: ResumeRequest): { runId: string; grant: Grant } {
  if (!isRecord(asked)) throw invalid('resume takes an object, such as { runId, decisions }.')
  refuseSandboxOptions(asked, 'resume')
  const { runId, decisions: given = {}, ...own } = checkFields(asked, RESUME_RULES, 'option')
  if (runId === undefined) throw invalid("The option runId is required: the one in the outcome's suspended.")
  const decisions = new Map(Object.entries(given).flatMap(readDecision))
  return { runId, grant: { ...readExecuteRequest(settings, { ...own, code: '' }), decisions } }
}

/** What a journal keeps of a grant: all that is data, but for the modules, which it keeps once they are loaded. */
export function programRecordOf(grant: Grant): ProgramRecord {
  const { request, grace, countHostWaits, journalLimit, session, keyed } = grant
  const { code, guest, timeout, memoryLimit } = request
  // JSON has no Infinity.
  const wallTimeout = Math.min(grant.wallTimeout, Number.MAX_SAFE_INTEGER)
  const keepFor = Math.min(grant.keepFor, Number.MAX_SAFE_INTEGER)
  const limits = { timeout, grace, countHostWaits, wallTimeout, memoryLimit, journalLimit, keepFor }
  return { type: 'program', text: code, guest, limits, session, keyed }
}

const inputIn = (modules: ModuleSpec[]): unknown[] =>
  modules.flatMap(([name, , text]) => (name === INPUT_NAME ? [parseForDispatch(text)] : []))

export const isSameProgram = ({ request, session }: Grant, program: ProgramRecord, modules: ModuleSpec[]): boolean =>
  request.code === program.text &&
  session === program.session &&
  process.getBuiltinModule('node:util').isDeepStrictEqual(inputIn(request.modules), inputIn(modules))

/** The request with which a stored program is replayed. */
export const requestOf = ({ text: code, guest, limits }: ProgramRecord, modules: ModuleSpec[]): RunRequest => ({
  code,
  modules: modulesFor(code, modules, guest),
  guest,
  timeout: limits.timeout,
  memoryLimit: limits.memoryLimit,
})

export function resumedGrant(grant: Grant, program: ProgramRecord, loaded: ModuleSpec[]): Grant {
  const { guest, limits, session, keyed } = program
  const { memoryLimit: _, ...bounds } = limits
  const names = new Set(loaded.map(([name]) => name))
  const modules = [...loaded, ...grant.modules.filter((spec) => !names.has(spec[0]) && !isAttachment(spec))]
  const providers = new Map(grant.providers)
  // The program still packs its arguments as it was told to at its start.
  for (const { name, positionalArgs } of guest.providers) {
    const granted = providers.get(name)
    if (granted) providers.set(name, { ...granted, spec: { ...granted.spec, positionalArgs } })
  }
  const { wallTimeout = bounds.wallTimeout, keepFor = bounds.keepFor } = grant.layers.at(-1) as RunOptions
  const request = requestOf(program, modules)
  return { ...grant, ...bounds, session, keyed, wallTimeout, keepFor, request, modules, providers }
}

/** Lets a code tool learn its sandbox's defaults. By the sandbox's functions and not the object, so that a wrapper which keeps any one of them is known too. */
const known = new WeakMap<object, Settings>()
const METHODS = 'execute resume inspect cancel invoke close closeSession closeHandles ready stats'.split(' ')
const methodsOf = (sandbox: Sandbox): object[] => METHODS.map((name) => Reflect.get(sandbox, name))

export function withDefaults(settings: Settings, sandbox: Sandbox): Sandbox {
  for (const method of methodsOf(sandbox)) known.set(method, settings)
  return sandbox
}

export const defaultsOf = (sandbox: Sandbox): Settings | undefined =>
  known.get(methodsOf(sandbox).find((method) => known.has(method)) as object)
