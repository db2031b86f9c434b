// The warnings for a run that returned without waiting for its tool calls, or for a promise that was rejected.

import { COMPLETED_MESSAGE, CUT_SHORT_MESSAGE } from './shared-errors.ts'
import { REJECTION_KEY_LENGTH, type Report } from './shared-report.ts'

const REMEMBERED = 256
const NAMES_SHOWN = 10
const REJECTIONS_SHOWN = 3
/** In characters, as is the next. */
const STACK_KEPT = 1000
const HEADING_KEPT = 200
/** How the addon's copy of a thrown object begins, when that has no message. */
const NO_MESSAGE = 'An object was thrown from supplied code'

export interface Rejection {
  heading: string
  stack: string
}

export interface Rejections {
  /** One that had no handler when its task ended. */
  note: (reason: unknown) => void
  exist: () => boolean
  /** Gives them all up, but for those with these keys. */
  take: (handled: string[]) => Rejection[]
}

/** Copied through a buffer, since a slice would keep the whole of a huge message alive. */
const startOf = (text: string, length: number): string =>
  Buffer.from(text.slice(0, length), 'utf16le').toString('utf16le')

function remove(rejections: Rejection[], key: string): boolean {
  const index = rejections.findIndex(({ stack }) => stack.startsWith(key))
  return index !== -1 && rejections.splice(index, 1).length > 0
}

export function trackRejections(): Rejections {
  const unhandled: Rejection[] = []
  return {
    note(reason) {
      const { name, message, stack = '' } = reason instanceof Error ? reason : new Error(String(reason))
      // The run's own end is the cause of these.
      if (message === COMPLETED_MESSAGE || message === CUT_SHORT_MESSAGE) return
      const text = startOf(message, HEADING_KEPT)
      const heading = text.startsWith(NO_MESSAGE) ? 'an object' : `${startOf(String(name), HEADING_KEPT)}: ${text}`
      const rejection =
        reason instanceof Error
          ? { heading, stack: startOf(stack, STACK_KEPT) }
          : { heading: text, stack: startOf(message, REJECTION_KEY_LENGTH) }
      if (unhandled.push(rejection) > REMEMBERED) unhandled.shift()
    },
    exist: () => unhandled.length > 0,
    take(handled) {
      const rejections = unhandled.splice(0)
      // A short key fits more of them, so it chooses last.
      for (const key of handled.toSorted((a, b) => b.length - a.length)) remove(rejections, key)
      return rejections
    },
  }
}

function list(labels: string[], total: number): string {
  const names = [...new Set(labels)]
  const shown = names.slice(0, NAMES_SHOWN).map((name) => name.slice(0, 80))
  return `${total} tool call${total === 1 ? '' : 's'} (${shown.join(', ')}${names.length > NAMES_SHOWN ? ', ...' : ''})`
}

/** Takes the tools' failures out of `rejections`. */
export function callsWarning(report: Report, rejections: Rejection[], excuseUnfinished: boolean): string | undefined {
  const ignored = report.failures
    .filter(({ key, untouched }) => remove(rejections, key) || untouched)
    .map(({ label }) => label)
  const parts = [
    report.unfinishedCount > 0 &&
      !excuseUnfinished &&
      `left ${list(report.unfinished, report.unfinishedCount)} unfinished`,
    ignored.length > 0 && `never observed the failure of ${list(ignored, ignored.length)}`,
  ].filter(Boolean)
  return parts.length > 0 ? `The program ${parts.join(' and ')}. Await every call before returning.` : undefined
}

export function rejectionsWarning(
  rejections: Rejection[],
  lineOf: (stack: string) => number | undefined,
): string | undefined {
  const distinct = [...new Map(rejections.map(({ heading, stack }) => [heading, stack]))]
  if (distinct.length === 0) return undefined
  const shown = distinct.slice(0, REJECTIONS_SHOWN).map(([heading, stack]) => {
    const line = lineOf(stack)
    return line ? `${heading} (line ${line})` : heading
  })
  const what = rejections.length === 1 ? 'a rejected promise' : 'some rejected promises'
  const more = distinct.length > REJECTIONS_SHOWN ? '; ...' : ''
  return `The program never handled ${what}: ${shown.join('; ')}${more}. Await every promise, or catch its failure.`
}
