// The request to resume a run, and the grant that it and the run's journal make together.
import type { ProgramRecord } from './journal-records.ts'
import { modulesFor } from './options-modules.ts'
import { type Grant, RUN_RULES, readExecuteRequest, refuseSandboxOptions, type Settings } from './options-read.ts'
import { checkFields, isRecord, type Rules, rule } from './options-rules.ts'
import { invalid } from './shared-errors.ts'
import type { ModuleSpec } from './shared-request.ts'
import type { Decision, ResumeRequest, RunOptions } from './types.ts'

const RESUME_RULES: Rules = {
  runId: rule.text,
  decisions: [isRecord, 'an object of decisions by callId'],
  signal: rule.signal,
  ...RUN_RULES,
}

export interface ResumeGrant {
  runId: string
  decisions: Map<string, Decision>
  /** What the resuming sandbox and request grant. It has no program. */
  grant: Grant
  own: RunOptions
}

function readDecision([callId, decision]: [string, unknown]): [string, Decision][] {
  if (decision === undefined) return []
  if (typeof decision === 'boolean') return [[callId, decision]]
  const { deny, ...others } = (isRecord(decision) ? decision : {}) as { deny?: unknown }
  if (typeof deny === 'string' && Object.keys(others).length === 0) return [[callId, { deny }]]
  throw invalid(`The decision on ${JSON.stringify(callId.slice(0, 80))} must be true, false or { deny: 'the reason' }.`)
}

/** Throws a fault. */
export function readResumeRequest(settings: Settings, asked: ResumeRequest): ResumeGrant {
  if (!isRecord(asked)) throw invalid('resume takes an object, such as { runId, decisions }.')
  refuseSandboxOptions(asked, 'resume')
  const { runId, decisions = {}, ...own } = checkFields(asked, RESUME_RULES, 'option')
  if (runId === undefined) throw invalid("The option runId is required: the one in the outcome's suspended.")
  return {
    runId,
    decisions: new Map(Object.entries(decisions).flatMap(readDecision)),
    grant: readExecuteRequest(settings, { ...own, code: '' }),
    own,
  }
}

/** What a journal keeps of a grant: all that is data, but for the modules, which it keeps once they are loaded. */
export function programRecordOf(grant: Grant): ProgramRecord {
  const { request, grace, countHostWaits, journalLimit, session } = grant
  const { code, guest, timeout, memoryLimit } = request
  // JSON has no Infinity.
  const [wallTimeout, keepFor] = [grant.wallTimeout, grant.keepFor].map((ms) =>
    Math.min(ms, Number.MAX_SAFE_INTEGER),
  ) as [number, number]
  const limits = { timeout, grace, countHostWaits, wallTimeout, memoryLimit, journalLimit, keepFor }
  return { type: 'program', text: code, guest, limits, session }
}

export function resumedGrant({ grant, own }: ResumeGrant, program: ProgramRecord, loaded: ModuleSpec[]): Grant {
  const { text: code, guest, limits, session } = program
  const { memoryLimit, ...bounds } = limits
  const names = new Set(loaded.map(([name]) => name))
  const modules = [...loaded, ...grant.modules.filter(([name]) => !names.has(name))]
  const providers = new Map(grant.providers)
  // The program still packs its arguments as it was told to at its start.
  for (const { name, positionalArgs } of guest.providers) {
    const granted = providers.get(name)
    if (granted) providers.set(name, { ...granted, spec: { ...granted.spec, positionalArgs } })
  }
  return {
    ...grant,
    ...bounds,
    session,
    wallTimeout: own.wallTimeout ?? bounds.wallTimeout,
    keepFor: own.keepFor ?? bounds.keepFor,
    request: { code, modules: modulesFor(code, modules, guest), guest, timeout: bounds.timeout, memoryLimit },
    modules,
    providers,
  }
}
