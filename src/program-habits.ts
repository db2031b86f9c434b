// What a program's text shows that it may do with promises. Watching for a lost one has a cost, which the rest are spared.
import type { Program } from './program-prepare.ts'
import { MAX_ADVISED } from './shared-limits.ts'
import type { ProviderSpec } from './shared-request.ts'

export interface Habits {
  /** It may have promises other than its own and its tool calls'. */
  makesPromises: boolean
  mayCatch: boolean
}

const MAKES = /(?<!__isolet\.call\(\()\basync\b|\b(?:Promise|fetch|subtle)\b|\.(?:then|catch|finally)\b/
const CATCHES = /\b(?:catch|finally|then|allSettled|any|race)\b/

/** `earlier` stands for the functions that a session has kept. */
export function habitsOf(program: Program, providers: ProviderSpec[], earlier: Habits): Habits {
  const { source, imports, callsRequire, importsDynamically } = program
  const unread = source.length > MAX_ADVISED || imports.length > 0 || callsRequire || importsDynamically
  return {
    makesPromises: earlier.makesPromises || unread || MAKES.test(source),
    mayCatch:
      earlier.mayCatch ||
      unread ||
      CATCHES.test(source) ||
      providers.some(({ prelude = '', proxySource = '' }) => CATCHES.test(prelude) || CATCHES.test(proxySource)),
  }
}
