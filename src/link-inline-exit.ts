// Node unloads the addon as a process ends, and may collect garbage after that. Finding a handle of the addon's then
// aborts the process, so they are collected just before.

/** The flag is taken back at once, since every new context would get the function, a guest's included. */
function exposeCollector(): () => void {
  const { setFlagsFromString } = process.getBuiltinModule('node:v8')
  setFlagsFromString('--expose-gc')
  const collect = process.getBuiltinModule('node:vm').runInNewContext('gc')
  setFlagsFromString('--no-expose-gc')
  return collect
}

function collectHandles(): void {
  const collect = globalThis.gc ?? exposeCollector()
  // A handle that goes may have been all that held another.
  collect()
  collect()
}

export function guardExit(): void {
  process.off('beforeExit', collectHandles).on('beforeExit', collectHandles)
}
