import { load } from '../../core.ts'
import { declareConstants, declareInterface, isObject, requireArguments, toDictionary, toText } from '../interface.ts'

interface EventState {
  type: string
  bubbles: boolean
  cancelable: boolean
  composed: boolean
  /** On the clock of `Date.now()`. */
  created: number
  target: unknown
  trusted: boolean
  dispatching: boolean
  /** Set while a passive listener runs. */
  passive: boolean
  cancelled: boolean
  stopped: boolean
  stoppedAtOnce: boolean
}

/** Throws a `TypeError` for anything but an event. */
export let stateOf: (event: unknown) => EventState

// The standard puts this one attribute on each instance, so that it cannot be forged.
const IS_TRUSTED = {
  enumerable: true,
  get(this: Event): boolean {
    return stateOf(this).trusted
  },
}

function cancel(state: EventState): void {
  if (state.cancelable && !state.passive) state.cancelled = true
}

function reinitialize(state: EventState, args: unknown[]): boolean {
  requireArguments('initEvent', args.length, 1)
  const given = { type: `${args[0]}`, bubbles: !!args[1], cancelable: !!args[2] }
  if (state.dispatching) return false
  Object.assign(state, given, { target: null, trusted: false, cancelled: false, stopped: false, stoppedAtOnce: false })
  return true
}

export class Event {
  #state: EventState

  static {
    stateOf = (event) => {
      if (isObject(event) && #state in event) return event.#state
      throw new TypeError('The value is not an Event.')
    }
  }

  constructor(...args: [type: unknown, init?: unknown]) {
    requireArguments(new.target.name, args.length, 1)
    const type = `${args[0]}`
    const { bubbles, cancelable, composed } = toDictionary(args[1], "An event's options")
    this.#state = {
      type,
      bubbles: !!bubbles,
      cancelable: !!cancelable,
      composed: !!composed,
      created: Date.now(),
      target: null,
      trusted: false,
      dispatching: false,
      passive: false,
      cancelled: false,
      stopped: false,
      stoppedAtOnce: false,
    }
    Object.defineProperty(this, 'isTrusted', IS_TRUSTED)
  }

  get type(): string {
    return this.#state.type
  }

  get target(): unknown {
    return this.#state.target
  }

  get srcElement(): unknown {
    return this.#state.target
  }

  get currentTarget(): unknown {
    return this.#state.dispatching ? this.#state.target : null
  }

  get eventPhase(): number {
    return this.#state.dispatching ? 2 : 0
  }

  get bubbles(): boolean {
    return this.#state.bubbles
  }

  get cancelable(): boolean {
    return this.#state.cancelable
  }

  get composed(): boolean {
    return this.#state.composed
  }

  get defaultPrevented(): boolean {
    return this.#state.cancelled
  }

  get timeStamp(): number {
    return Math.max(0, this.#state.created - load<typeof import('../clock.ts')>('web/clock').timeOrigin())
  }

  get cancelBubble(): boolean {
    return this.#state.stopped
  }

  set cancelBubble(value: unknown) {
    if (value) this.#state.stopped = true
  }

  get returnValue(): boolean {
    return !this.#state.cancelled
  }

  set returnValue(value: unknown) {
    if (!value) cancel(this.#state)
  }

  composedPath(): unknown[] {
    return this.#state.dispatching ? [this.#state.target] : []
  }

  stopPropagation(): void {
    this.#state.stopped = true
  }

  stopImmediatePropagation(): void {
    this.#state.stopped = this.#state.stoppedAtOnce = true
  }

  preventDefault(): void {
    cancel(this.#state)
  }

  initEvent(...args: unknown[]): void {
    reinitialize(this.#state, args)
  }
}

export class CustomEvent extends Event {
  #detail: unknown

  constructor(...args: [type: unknown, init?: { detail?: unknown }]) {
    super(...args)
    this.#detail = args[1]?.detail ?? null
  }

  get detail(): unknown {
    return this.#detail
  }

  initCustomEvent(...args: unknown[]): void {
    if (reinitialize(stateOf(this), args)) this.#detail = args[3] ?? null
  }
}

export class ErrorEvent extends Event {
  #fields: { colno: number; error: unknown; filename: string; lineno: number; message: string }

  constructor(...args: [type: unknown, init?: unknown]) {
    super(...args)
    const { colno, error, filename, lineno, message } = toDictionary(args[1], "An event's options")
    this.#fields = {
      colno: (colno as number) >>> 0,
      error,
      filename: toText(filename, '').toWellFormed(),
      lineno: (lineno as number) >>> 0,
      message: toText(message, ''),
    }
  }

  get message(): string {
    return this.#fields.message
  }

  get filename(): string {
    return this.#fields.filename
  }

  get lineno(): number {
    return this.#fields.lineno
  }

  get colno(): number {
    return this.#fields.colno
  }

  get error(): unknown {
    return this.#fields.error
  }
}

export class PromiseRejectionEvent extends Event {
  #promise: object
  #reason: unknown

  constructor(...args: [type: unknown, init: unknown]) {
    super(...args)
    const { promise, reason } = toDictionary(args[1], "An event's options")
    if (!isObject(promise)) throw new TypeError('A PromiseRejectionEvent needs a promise.')
    this.#promise = promise
    this.#reason = reason
  }

  get promise(): object {
    return this.#promise
  }

  get reason(): unknown {
    return this.#reason
  }
}

declareInterface(Event, ['type', 'cancelable', 'defaultPrevented'])
declareInterface(CustomEvent, ['type', 'detail'])
declareInterface(ErrorEvent, ['type', 'message', 'error'])
declareInterface(PromiseRejectionEvent, ['type', 'reason'])
declareConstants(Event, { NONE: 0, CAPTURING_PHASE: 1, AT_TARGET: 2, BUBBLING_PHASE: 3 })
