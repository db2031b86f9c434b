// Tells what a program left pending on purpose, such as a guard that was not needed, from work that it lost.
import { LIBRARY_SLEEP } from './shared-report.ts'
import type { ProviderSpec } from './shared-request.ts'

const EXECUTOR = /new Promise\s?\(\s{0,80}(?:async ?)?(?:function ?)?\(? ?([\w$]+)(?: ?, ?([\w$]+))?/g
/** An executor that does nothing but set a timer to resolve its promise. The second group is the timer's callback. */
const SLEEP =
  /new Promise\s?\(\s{0,80}(?:function ?)?\(? ?([\w$]+)(?: ?, ?[\w$]+)? ?\)? ?(?:=>)?[\s{]{0,80}setTimeout\( ?(\1|\(\) ?=> ?\1\([^()]{0,80}\)) ?(?:,(?:[^;{}()\n]|\([^()\n]{0,80}\)){0,80})?\)[\s;,}]{0,80}\)/g
/** A sleep that paces a loop until a flag is set, or that gives up when it ends. */
const SLEEPS_ASIDE =
  /\bwhile ?\(!?(?!true\b)[\w$.]{1,80}\)|\.then\(\(\) ?=>[^;]{0,80}?\b(?:abort|cancel|reject|throw)\b/
const GIVES_UP = /\b(?:throw|abort|cancel|reject)/
const TIDIES = /\b(?:clear|close|delete)|= ?(?:true|false|null|undefined)\b/
const WORKS = /\b(?:await\b|console\.|fetch\()|\.push\(/
const MAY_GUARD = /\b(?:new Promise|withResolvers|AbortController)\b/
/** A statement that calls a method and only catches its failure. */
const SENT_OFF = /(?:^|[;{}\n]) {0,80}(?:void )?([\w$]+\.[\w$]+)\((?:[^()]|\([^()]{0,200}\)){0,400}\)\s{0,80}\.catch\(/g

const races = (source: string): boolean => /\bPromise\.(?:race|any)\(/.test(source)

/** Whether the calls with these labels are the losers of a race, or were each sent off by a statement of its own. */
export function meansToLeave(labels: string[], source: string): boolean {
  if (races(source) && !/\.forEach\(\s?async\b/.test(source)) return true
  const sent = [...source.matchAll(SENT_OFF)].map(([, label]) => label)
  return labels.every((label) => sent.includes(label) && sent.splice(sent.indexOf(label), 1))
}

/** Each of `callbacks` is the source of a pending timer's function, or its start. In doubt, a timer is a guard. */
export function dropsTimer(callbacks: string[], source: string, providers: ProviderSpec[]): boolean {
  if (callbacks.length === 0) return false
  const sleeps = [...source.matchAll(SLEEP)].map(([, , callback]) => callback)
  const rest = source.replace(SLEEP, '')
  const settlers = new Set(['resolve', ...[...rest.matchAll(EXECUTOR)].flatMap((match) => match.slice(1))])
  const sleepsMatter = !races(source) && !SLEEPS_ASIDE.test(rest)
  const losesSleep = sleeps.length > 0 && sleepsMatter

  return callbacks.some((callback) => {
    // Unless the program asked for such sleeps itself, this is a module's.
    if (callback === LIBRARY_SLEEP) return sleepsMatter && /timers\/promises|promisify/.test(source)
    // A promise's `resolve` does not say which one it is, so every one that a timer is given must be a sleep's.
    if (callback.endsWith('{ [native code] }')) return losesSleep && !/setTimeout\( ?[\w$.]+ ?[,)]/.test(rest)
    // A library's callback is in neither.
    if (!rest.includes(callback)) return losesSleep && sleeps.includes(callback)
    if (GIVES_UP.test(callback)) return false
    const words: string[] = callback.match(/[\w$]+\(?/g) ?? []
    const callsTool = providers.some(({ name }) => words.includes(name))
    if (words.some((word) => word.endsWith('(') && settlers.has(word.slice(0, -1)))) return callsTool && !races(source)
    return callsTool || (!TIDIES.test(callback) && (WORKS.test(callback) || !MAY_GUARD.test(rest)))
  })
}
