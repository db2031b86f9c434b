// What a program's text shows that it may do with promises. Watching for a lost one has a cost, which the rest are spared.
import type { Program } from './program-prepare.ts'
import { MAX_ADVISED } from './shared-limits.ts'
import { type GuestSettings, sourcesOf } from './shared-request.ts'

export interface Habits {
  /** It may make a promise, other than a tool call's, that it does not await at once. */
  makesPromises: boolean
  mayCatch: boolean
}

export const NO_HABITS: Habits = { makesPromises: false, mayCatch: false }

const MAKES =
  /(?<!__isolet\.call\(\()\basync\b|\b(?:Promise|fetch|subtle|Request|Response|Blob|File|fromAsync)\b|Stream\b|\.(?:then|catch|finally)\b/
const CATCHES = /\b(?:catch|finally|then|allSettled|any|race)\b/
const AWAITED_AT_ONCE = /\bawait \(?(?:new Promise\b|Promise\.\w+\((?:\s{0,80}[\w$.]{1,80}\.map\(async\b)?)/g
const ASYNC_FUNCTION = /\basync function ([\w$]+)|\bconst ([\w$]+) = async\b/g
/** A name that is neither being declared nor awaited. */
const LOOSE_NAME = /(?<![\w$]|\bawait \(?|__isolet\.call\(|\basync function |\bconst )[\w$]+/g

/** Whether anything makes a promise, once those that are awaited where they are made have been left out. */
function mayKeepPromise(source: string): boolean {
  const loose = new Set(source.match(LOOSE_NAME))
  const rest = source.replace(ASYNC_FUNCTION, (text, first, second) => (loose.has(first ?? second) ? text : ''))
  return MAKES.test(rest.replace(AWAITED_AT_ONCE, ''))
}

/** `earlier` stands for the functions that a session has kept. */
export function habitsOf(program: Program, { providers, inSession }: GuestSettings, earlier: Habits): Habits {
  const { source, imports, callsRequire, importsDynamically } = program
  const unread = source.length > MAX_ADVISED || imports.length > 0 || callsRequire || importsDynamically
  const extras = sourcesOf(providers)
  // A later program may call what this one only declares, and a provider's source may give promises of its own.
  const isWhole = !inSession && extras.length === 0
  return {
    makesPromises: earlier.makesPromises || unread || (MAKES.test(source) && (!isWhole || mayKeepPromise(source))),
    mayCatch: earlier.mayCatch || unread || [source, ...extras].some((text) => CATCHES.test(text)),
  }
}
