// The warnings for a program that lost something without an error: a call, a rejection, a timer, a variable or its result.
import { findMissingAwait, mayMissAwait, readTree } from './advice-await.ts'
import type { Program } from './program-body.ts'
import { ENTRY_GUARD, isEntryName, isFunction } from './program-ending.ts'
import type { Scope } from './program-variables.ts'
import { LIBRARY_SLEEP, type LooseEnds, REJECTION_KEY_LENGTH, type Report } from './shared-bridge.ts'
import { COMPLETED_MESSAGE, CUT_SHORT_MESSAGE, type Fault, fault } from './shared-errors.ts'
import { MAX_ADVISED } from './shared-limits.ts'
import { type GuestSettings, type ProviderSpec, sourcesOf } from './shared-protocol.ts'

/** What a program's text shows that it may do with promises. Only such a program pays for tracking lost ones. */
export interface PromiseUse {
  /** It may make a promise, other than a tool call's, that it does not await at once. */
  makesPromises: boolean
  mayCatch: boolean
}

const MAKES_PROMISE =
  /(?<!__isolet\.call\(\()\basync\b|\b(?:Promise|fetch|subtle|Request|Response|Blob|File|fromAsync)\b|Stream\b|\.(?:then|catch|finally)\b/
const CATCHES = /\b(?:catch|finally|then|allSettled|any|race)\b/
const AWAITED_AT_ONCE = /\bawait \(?(?:new Promise\b|Promise\.\w+\((?:\s{0,80}[\w$.]{1,80}\.map\(async\b)?)/g
const ASYNC_FUNCTION = /\basync function ([\w$]+)|\bconst ([\w$]+) = async\b/g
/** A name that is neither being declared nor awaited. */
const UNAWAITED_NAME = /(?<![\w$]|\bawait \(?|__isolet\.call\(|\basync function |\bconst )[\w$]+/g

/** Whether the source makes a promise that it does not await on the spot. */
function mayKeepPromise(source: string): boolean {
  const unawaited = new Set(source.match(UNAWAITED_NAME))
  const rest = source.replace(ASYNC_FUNCTION, (text, first, second) => (unawaited.has(first ?? second) ? text : ''))
  return MAKES_PROMISE.test(rest.replace(AWAITED_AT_ONCE, ''))
}

/** `earlier` is that of a session's earlier programs, whose functions this one may call. */
export function promiseUseOf(program: Program, settings: GuestSettings, earlier: PromiseUse): PromiseUse {
  const { source, imports, callsRequire, importsDynamically } = program
  const unknown = source.length > MAX_ADVISED || imports.length > 0 || callsRequire || importsDynamically
  const extras = sourcesOf(settings.providers)
  // A later program may call what this one only declares, and a provider's source may give promises of its own.
  const standsAlone = !settings.inSession && extras.length === 0
  return {
    makesPromises:
      earlier.makesPromises || unknown || (MAKES_PROMISE.test(source) && (!standsAlone || mayKeepPromise(source))),
    mayCatch: earlier.mayCatch || unknown || [source, ...extras].some((text) => CATCHES.test(text)),
  }
}

const EXECUTOR = /new Promise\s?\(\s{0,80}(?:async ?)?(?:function ?)?\(? ?([\w$]+)(?: ?, ?([\w$]+))?/g
/** An executor that does nothing but set a timer to resolve its promise. The second group is the timer's callback. */
const SLEEP =
  /new Promise\s?\(\s{0,80}(?:function ?)?\(? ?([\w$]+)(?: ?, ?[\w$]+)? ?\)? ?(?:=>)?[\s{]{0,80}setTimeout\( ?(\1|\(\) ?=> ?\1\([^()]{0,80}\)) ?(?:,(?:[^;{}()\n]|\([^()\n]{0,80}\)){0,80})?\)[\s;,}]{0,80}\)/g
/** A sleep that paces a loop until a flag is set, or that gives up when it ends. */
const BACKGROUND_SLEEP =
  /\bwhile ?\(!?(?!true\b)[\w$.]{1,80}\)|\.then\(\(\) ?=>[^;]{0,80}?\b(?:abort|cancel|reject|throw)\b/
const GIVES_UP = /\b(?:throw|abort|cancel|reject)/
const CLEANS_UP = /\b(?:clear|close|delete)|= ?(?:true|false|null|undefined)\b/
const DOES_WORK = /\b(?:await\b|console\.|fetch\()|\.push\(/
const MAY_TIME_OUT = /\b(?:new Promise|withResolvers|AbortController)\b/
const RACES = /\bPromise\.(?:race|any)\(/
/** A statement that calls a method and only catches its failure. */
const FIRE_AND_FORGET =
  /(?:^|[;{}\n]) {0,80}(?:void )?([\w$]+\.[\w$]+)\((?:[^()]|\([^()]{0,200}\)){0,400}\)\s{0,80}\.catch\(/g

/** Whether these calls were left unfinished on purpose: they lost a race, or each was fired and forgotten. */
function leftOnPurpose(labels: string[], source: string): boolean {
  if (RACES.test(source) && !/\.forEach\(\s?async\b/.test(source)) return true
  const fired = [...source.matchAll(FIRE_AND_FORGET)].map(([, label]) => label)
  return labels.every((label) => fired.includes(label) && fired.splice(fired.indexOf(label), 1))
}

/** Whether a pending timer, given by its callback's source, stands for lost work. In doubt, it is an unneeded time-out. */
function losesTimer(callbacks: string[], source: string, providers: ProviderSpec[]): boolean {
  if (callbacks.length === 0) return false
  const sleeps = [...source.matchAll(SLEEP)].map(([, , callback]) => callback)
  const rest = source.replace(SLEEP, '')
  const settlers = new Set(['resolve', ...[...rest.matchAll(EXECUTOR)].flatMap((match) => match.slice(1))])
  const races = RACES.test(source)
  const sleepsMatter = !races && !BACKGROUND_SLEEP.test(rest)
  const losesSleep = sleeps.length > 0 && sleepsMatter

  return callbacks.some((callback) => {
    // A sleep from `timers/promises` is a module's, unless the program asked for such sleeps itself.
    if (callback === LIBRARY_SLEEP) return sleepsMatter && /timers\/promises|promisify/.test(source)
    // A promise's `resolve` does not say which one it is, so every one that a timer is given must be a sleep's.
    if (callback.endsWith('{ [native code] }')) return losesSleep && !/setTimeout\( ?[\w$.]+ ?[,)]/.test(rest)
    // A callback from elsewhere is a sleep's, or else a library's.
    if (!rest.includes(callback)) return losesSleep && sleeps.includes(callback)
    if (GIVES_UP.test(callback)) return false
    const words: string[] = callback.match(/[\w$]+\(?/g) ?? []
    const callsTool = providers.some(({ name }) => words.includes(name))
    if (words.some((word) => word.endsWith('(') && settlers.has(word.slice(0, -1)))) return callsTool && !races
    return callsTool || (!CLEANS_UP.test(callback) && (DOES_WORK.test(callback) || !MAY_TIME_OUT.test(rest)))
  })
}

const GLOBAL_MEMBER = /(?:globalThis|\bglobal|\bself)\.([\w$]+)( ?=[^=])?/g
const EVALUATES = /(?<![\w$.])(?:eval|Function)\(/

/** Whether a function in the source uses the global of this name. It is false for a source too long or too deep to read. */
function usesGlobalInFunction(source: string, name: string): boolean {
  if (source.length > MAX_ADVISED || !source.includes(name)) return false
  try {
    const { nodes, givenTo } = readTree(source)
    const uses = nodes.filter((node) => node.type === 'Identifier' && node.name === name && !givenTo(node)[0])
    return nodes.some((node) => isFunction(node) && uses.some(({ start }) => node.start < start && start < node.end))
  } catch {
    return false
  }
}

/** A session renames a variable that is named like a global. These warn of code that then misses the variable. */
export function renamingWarnings({ source, declares }: Program, earlier: () => Program[], scope: Scope): string[] {
  const added = declares.filter((name) => scope.reserved.has(name) && !scope.shadowed.has(name))
  if (added.length + scope.shadowed.size === 0 || source.length > MAX_ADVISED) return []
  // A program may well make its variable from the global, as in `const crypto = globalThis.crypto`.
  const viaGlobal = [...source.matchAll(GLOBAL_MEMBER)].flatMap(([, name, assigns]) =>
    assigns || !added.includes(name as string) ? name : [],
  )
  return [...scope.shadowed, ...added].flatMap((name) => {
    const cause = `The variable ${name} has the name of a global, so`
    if (added.includes(name) && earlier().some((each) => usesGlobalInFunction(each.source, name)))
      return `${cause} the functions of earlier programs that use ${name} do not see it. Declare them again if they should.`
    if (viaGlobal.includes(name)) return `${cause} globalThis.${name} is not that variable. Use its bare name.`
    if (!EVALUATES.test(source)) return []
    return `${cause} eval and Function do not see it. Give it another name if they should.`
  })
}

const REJECTIONS_KEPT = 256
const REJECTIONS_SHOWN = 3
const NAMES_SHOWN = 10
const MAX_STACK_LENGTH = 1000
const MAX_HEADING_LENGTH = 200
/** How the addon's copy of a thrown object begins, when that has no message. */
const NO_MESSAGE = 'An object was thrown from supplied code'
const STUCK =
  'The program was waiting for a promise that nothing could settle: no call or timer was pending. Make every path through a new Promise call resolve or reject.'
const LOST_TIMER =
  'The program returned with a timer pending, which will never fire. Await the work that waits for it, or clear it.'

export const EARLIER_TIMER_HINT =
  "An earlier program in this session left a timer pending, and a program's timers never fire once it has ended. If this program waits for that timer, start the work again and await it in the same program."

/** Copied through a buffer, since a slice would keep the whole of a huge message alive. */
const startOf = (text: string, length = MAX_HEADING_LENGTH): string =>
  Buffer.from(text.slice(0, length), 'utf16le').toString('utf16le')

function listCalls(labels: string[], total: number): string {
  const names = [...new Set(labels)]
  const shown = names.slice(0, NAMES_SHOWN).map((name) => name.slice(0, 80))
  return `${total} tool call${total === 1 ? '' : 's'} (${shown.join(', ')}${names.length > NAMES_SHOWN ? ', ...' : ''})`
}

type Success = { report: Report | undefined; returnedNothing: boolean; madeCalls: boolean } & Pick<LooseEnds, 'handled'>

function neverRun({ source, unused, returns }: Program, success: Success, inSession?: boolean): string | undefined {
  // A session's last expression may well be the assignment that saves a function.
  if (success.report?.gaveFunctions && (returns || !inSession))
    return "The program's result is a function, or holds only functions, and nothing called it. Call it, and return what it gives."
  if (inSession || !success.returnedNothing) return undefined
  const name = unused.find((each) => isEntryName(each) || !success.madeCalls)
  if (name) return `The program declares the function ${name} but never calls it. End with: return await ${name}()`
  return !success.madeCalls && source.length <= MAX_ADVISED && ENTRY_GUARD.test(source)
    ? "The program tests whether it is Node's main module, which it never is here. Call its function directly."
    : undefined
}

/** Collects one program's unhandled rejections, and words its warnings when it ends. */
export function createWarnings(
  running: { program: () => Program | undefined; promiseUse: () => PromiseUse; locate: (thrown: Fault) => Fault },
  { providers, inSession }: GuestSettings,
) {
  const rejections: { heading: string; stack: string }[] = []

  /** Takes a rejection that had no handler when its task ended. */
  function noteRejection(reason: unknown): void {
    const isError = reason instanceof Error
    const { name, message, stack = '' } = isError ? reason : new Error(String(reason))
    // The run's own end rejects its open calls with these, and the addon's copy of an error has only its text.
    if (message === COMPLETED_MESSAGE || message === CUT_SHORT_MESSAGE) return
    const text = startOf(message)
    const heading = text.startsWith(NO_MESSAGE) ? 'an object' : `${startOf(String(name))}: ${text}`
    if (isError) rejections.push({ heading, stack: startOf(stack, MAX_STACK_LENGTH) })
    else rejections.push({ heading: text, stack: startOf(message, REJECTION_KEY_LENGTH) })
    if (rejections.length > REJECTIONS_KEPT) rejections.shift()
  }

  function removeRejection(key: string): boolean {
    const index = rejections.findIndex(({ stack }) => stack.startsWith(key))
    return index !== -1 && rejections.splice(index, 1).length > 0
  }

  /** Keys are stack prefixes. Match the longest first, since a short one could take another's rejection. */
  const removeHandled = (keys: string[] = []) => keys.toSorted((a, b) => b.length - a.length).forEach(removeRejection)

  /** Removes the tools' failures from the rejections, so that each is reported once. */
  function callsWarning({ failures, unfinished, unfinishedCount }: Report, source: string): string | undefined {
    const ignored = failures.filter(({ key, untouched }) => removeRejection(key) || untouched).map(({ label }) => label)
    const parts: string[] = []
    if (unfinishedCount > 0 && !leftOnPurpose(unfinished, source))
      parts.push(`left ${listCalls(unfinished, unfinishedCount)} unfinished`)
    if (ignored.length > 0) parts.push(`never observed the failure of ${listCalls(ignored, ignored.length)}`)
    return parts.length > 0 ? `The program ${parts.join(' and ')}. Await every call before returning.` : undefined
  }

  function rejectionsWarning(): string | undefined {
    if (rejections.length === 0 || !running.promiseUse().makesPromises) return undefined
    const distinct = [...new Map(rejections.map(({ heading, stack }) => [heading, stack]))]
    const shown = distinct.slice(0, REJECTIONS_SHOWN).map(([heading, stack]) => {
      const { line } = running.locate({ ...fault('THROWN', ''), stack })
      return line ? `${heading} (line ${line})` : heading
    })
    const what = rejections.length === 1 ? 'a rejected promise' : 'some rejected promises'
    const more = distinct.length > REJECTIONS_SHOWN ? '; ...' : ''
    return `The program never handled ${what}: ${shown.join('; ')}${more}. Await every promise, or catch its failure.`
  }

  function ofSuccess(success: Success): string[] {
    const { report, handled } = success
    const program = running.program()
    const source = program && program.source.length <= MAX_ADVISED ? program.source : ''
    removeHandled(handled)
    const lines = [report && callsWarning(report, source)]
    // A handler's timers and promises live on, so they are not lost.
    if (program && !report?.retained) {
      const withImports = [source, ...program.imports.map(({ declaration }) => declaration)].join('\n')
      lines.push(
        handled && rejectionsWarning(),
        losesTimer(report?.timers ?? [], withImports, providers) ? LOST_TIMER : undefined,
        neverRun(program, success, inSession),
        mayMissAwait(source, providers) ? findMissingAwait(source, providers) : undefined,
      )
    }
    rejections.length = 0
    return lines.filter((line) => line !== undefined)
  }

  /** For a program that timed out with no call or timer to wait for. */
  function ofStuck(handled: LooseEnds['handled']): string[] {
    removeHandled(handled)
    return [handled && rejectionsWarning(), STUCK].filter((line) => line !== undefined)
  }

  return { noteRejection, hasRejections: () => rejections.length > 0, ofSuccess, ofStuck }
}
