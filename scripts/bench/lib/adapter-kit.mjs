// Shared by the adapters.
//
// start(options?) -> { run(code, tools, runOptions?), close() }
//   options:    { timeoutMs, memoryMb, mockOrigin, modules }  (each only where the peer has the setting)
//   runOptions: { signal, raw }  raw = give the peer the text as a model wrote it, not as an arrow to call
//   run resolves to { result, error, logs } and optionally { stack, innerMs }.
export const DEFAULTS = { timeoutMs: 30_000, memoryMb: 128 }

/** For peers that take a function body. Adds no line above the program. */
export const asBody = (code, raw) => (raw ? code : `return await (${code}\n)();`)

export const failure = (error, logs = []) => ({ error: error?.message ?? String(error), stack: error?.stack, logs })
