// The files under events/ hold state, so other libraries reach them only through this one.
export { DOMException } from './dom-exception.ts'
export { AbortController, AbortSignal, isAbortSignal, onAbort } from './events/abort.ts'
export { CustomEvent, ErrorEvent, Event, PromiseRejectionEvent } from './events/event.ts'
export {
  addEventListener,
  declareHandler,
  dispatchEvent,
  EventTarget,
  fire,
  onerror,
  removeEventListener,
  reportError,
} from './events/target.ts'
