// The warning for a run that returned without waiting for its tool calls.
import { REJECTION_KEY_LENGTH, type Report } from './shared-report.ts'

const REMEMBERED = 256
const NAMES_SHOWN = 10

interface Unawaited {
  /** A rejection that had no handler when its task ended. */
  noteRejection: (reason: unknown) => void
  warning: (report: Report | undefined) => string | undefined
}

function list(labels: string[], total: number): string {
  const names = [...new Set(labels)]
  const shown = names.slice(0, NAMES_SHOWN).map((name) => name.slice(0, 80))
  return `${total} tool call${total === 1 ? '' : 's'} (${shown.join(', ')}${names.length > NAMES_SHOWN ? ', ...' : ''})`
}

export function trackUnawaited(): Unawaited {
  const unhandled: string[] = []
  return {
    noteRejection(reason) {
      // Copied through a buffer, since a slice would keep the whole of a huge message alive.
      const key = Buffer.from(
        String((reason as Error | undefined)?.stack).slice(0, REJECTION_KEY_LENGTH),
        'utf16le',
      ).toString('utf16le')
      if (unhandled.push(key) > REMEMBERED) unhandled.shift()
    },
    warning(report) {
      const keys = unhandled.splice(0)
      if (!report || report.fault) return undefined
      const ignored = report.failures.filter(({ key, untouched }) => {
        const index = keys.findIndex((each) => each.startsWith(key))
        return untouched || (index !== -1 && keys.splice(index, 1))
      })
      const parts = [
        report.unfinishedCount > 0 && `left ${list(report.unfinished, report.unfinishedCount)} unfinished`,
        ignored.length > 0 &&
          `never observed the failure of ${list(
            ignored.map(({ label }) => label),
            ignored.length,
          )}`,
      ].filter(Boolean)
      return parts.length > 0 ? `The program ${parts.join(' and ')}. Await every call before returning.` : undefined
    },
  }
}
