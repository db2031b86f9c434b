// What a program is told when it ends with something lost, though nothing was thrown.
import type { Starter } from './engine-start.ts'
import { callsWarning, type Rejection, type Rejections, rejectionsWarning } from './engine-unawaited.ts'
import { ENTRY_GUARD, isEntryName } from './program-ending.ts'
import { dropsTimer, meansToLeave } from './program-leftovers.ts'
import { findMissingAwait, mayMissAwait } from './program-missing-await.ts'
import type { Program } from './program-prepare.ts'
import { fault } from './shared-errors.ts'
import { MAX_ADVISED } from './shared-limits.ts'
import type { Report } from './shared-report.ts'
import type { GuestSettings } from './shared-request.ts'

const STUCK =
  'The program was waiting for a promise that nothing could settle: no call or timer was pending. Make every path through a new Promise call resolve or reject.'

interface Success {
  report: Report | undefined
  returnedNothing: boolean
  madeCalls: boolean
  /** The keys of the rejections that were handled late. Absent where that is not known. */
  handled: string[] | undefined
}

export interface Warnings {
  ofSuccess: (success: Success) => string[]
  ofStuck: (handled: Success['handled']) => string[]
}

function neverRun({ source, unused, returns }: Program, success: Success, inSession: boolean): string | undefined {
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

const importedBy = ({ imports }: Program): string => imports.map(({ declaration }) => `\n${declaration}`).join('')

export function createWarnings(starter: Starter, rejections: Rejections, settings: GuestSettings): Warnings {
  const { providers, inSession = false } = settings
  const lineOf = (stack: string): number | undefined => starter.locate({ ...fault('THROWN', ''), stack }).line
  const ofRejections = (lost: Rejection[], handled: Success['handled']): string | undefined =>
    handled && starter.habits().makesPromises ? rejectionsWarning(lost, lineOf) : undefined

  function ofSuccess(success: Success): string[] {
    const { report, handled } = success
    const program = starter.program()
    const source = program && program.source.length <= MAX_ADVISED ? program.source : ''
    const lost = rejections.take(handled ?? [])
    const lines = [
      report && callsWarning(report, lost, report.unfinishedCount > 0 && meansToLeave(report.unfinished, source)),
    ]
    // What a handler's program leaves behind lives on.
    if (program && !report?.retained) {
      lines.push(
        ofRejections(lost, handled),
        dropsTimer(report?.timers ?? [], source + importedBy(program), providers)
          ? 'The program returned with a timer pending, which will never fire. Await the work that waits for it, or clear it.'
          : undefined,
        neverRun(program, success, inSession),
        mayMissAwait(source, providers) ? findMissingAwait(source, providers) : undefined,
      )
    }
    return lines.filter((line) => line !== undefined)
  }

  return {
    ofSuccess,
    ofStuck: (handled) =>
      [ofRejections(rejections.take(handled ?? []), handled), STUCK].filter((line) => line !== undefined),
  }
}
