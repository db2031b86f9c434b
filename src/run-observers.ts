import type { RunOptions } from './types.ts'

type Observer = 'onLog' | 'onToolCall' | 'onHostWaitChanged' | 'onExecutionSettled'

/** Tells the sandbox's observer, then the run's. Nothing either does can change the run. */
export function notify<Name extends Observer>(
  layers: RunOptions[],
  name: Name,
  event: Parameters<NonNullable<RunOptions[Name]>>[0],
): void {
  for (const layer of layers) {
    try {
      const outcome = (layer[name] as ((event: unknown) => unknown) | undefined)?.(event)
      if (outcome) Promise.resolve(outcome).catch(() => {})
    } catch {
      // An observer must not fail what it observes.
    }
  }
}
