// What the snapshot offers the lazy libraries. They import nothing else of it.
export { fromBase64, toBase64 } from '../src/shared-base64.ts'
export { type Exchange, exchange } from './calls.ts'
export { writeLog } from './console.ts'
export { payloadTooLarge } from './failures.ts'
export { ask, settings } from './host.ts'
export { load } from './loader.ts'
export { meter } from './memory.ts'
export { clearTimeout, onUncaught, queueMicrotask, setTimeout } from './timers.ts'
