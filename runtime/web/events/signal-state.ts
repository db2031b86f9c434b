// Kept apart from AbortSignal, because its own base class takes a signal as an option.

export interface SignalState {
  signal: object
  aborted: boolean
  reason: unknown
  /** The runtime's own reactions, which run ahead of the listeners and which no listener can stop. */
  steps: Set<() => void>
  /** For a signal from `any`: the plain signals that it follows. */
  sources: Set<SignalState> | undefined
  dependents: Set<SignalState>
}

export const signalStates = new WeakMap<object, SignalState>()

export function signalState(signal: unknown): SignalState {
  const state = signalStates.get(signal as object)
  if (!state) throw new TypeError('The value is not an AbortSignal.')
  return state
}
