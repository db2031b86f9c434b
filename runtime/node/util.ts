// The common parts of `util`. lodash and others require it as they load, so whatever is large waits for its first call.
import { load, queueMicrotask, setImmediate, setTimeout } from '../core.ts'
import { INSPECT } from '../web/interface.ts'
import { coded, wrongType } from './errors.ts'
import { types } from './types.ts'

type Callable = (this: unknown, ...args: unknown[]) => unknown
type Formatter = Record<'inspect' | 'format' | 'formatWithOptions' | 'stripVTControlCharacters', Callable>

const PROMISIFIED = Symbol.for('nodejs.util.promisify.custom')

const formatter = (): Formatter => load<{ default: Formatter }>('node/inspect').default
const encoding = (): typeof import('../web/encoding.ts') => load('web/encoding')
const timers = () => load<typeof import('./timers.ts')>('node/timers').default.promises

function requireFunction(name: string, value: unknown): asserts value is Callable {
  if (typeof value !== 'function') throw wrongType(name, 'of type function')
}

function promisify(original: unknown): unknown {
  if (original === setTimeout) return timers().setTimeout
  if (original === setImmediate) return timers().setImmediate
  requireFunction('original', original)
  const custom = Reflect.get(original, PROMISIFIED)
  if (custom) return custom
  const promisified: Callable = function (...args) {
    return new Promise((resolve, reject) => {
      original.call(this, ...args, (error: unknown, value: unknown) => (error ? reject(error) : resolve(value)))
    })
  }
  Object.defineProperty(promisified, PROMISIFIED, { value: promisified, configurable: true })
  return Object.defineProperties(promisified, Object.getOwnPropertyDescriptors(original))
}

function callbackify(original: unknown): Callable {
  requireFunction('original', original)
  return function (...args) {
    const callback = args.pop()
    requireFunction('callback', callback)
    // Outside the promise, so that what the callback throws is reported.
    const answer = (...outcome: unknown[]): void => queueMicrotask(() => callback.apply(this, outcome))
    const falsy = (reason: unknown): Error =>
      Object.assign(coded(new Error('Promise was rejected with falsy value'), 'ERR_FALSY_VALUE_REJECTION'), { reason })
    ;(original.apply(this, args) as Promise<unknown>).then(
      (value) => answer(null, value),
      (reason) => answer(reason || falsy(reason)),
    )
  }
}

function inherits(child: Callable, parent: Callable): void {
  Object.defineProperty(child, 'super_', { value: parent, writable: true, configurable: true })
  Object.setPrototypeOf(child.prototype, parent.prototype)
}

const inspect = (...args: unknown[]): unknown => formatter().inspect(...args)
for (const key of ['defaultOptions', 'colors', 'styles']) {
  Object.defineProperty(inspect, key, {
    get: () => Reflect.get(formatter().inspect, key),
    set: (value) => Reflect.set(formatter().inspect, key, value),
  })
}

export default {
  callbackify,
  debuglog: () => Object.assign(() => {}, { enabled: false }),
  deprecate: (original: unknown) => original,
  format: (...args: unknown[]) => formatter().format(...args),
  formatWithOptions: (...args: unknown[]) => formatter().formatWithOptions(...args),
  inherits,
  inspect: Object.assign(inspect, { custom: INSPECT }),
  isArray: Array.isArray,
  isDeepStrictEqual: (a: unknown, b: unknown): boolean =>
    load<typeof import('./assert.ts')>('node/assert').isDeepStrictEqual(a, b),
  promisify: Object.assign(promisify, { custom: PROMISIFIED }),
  stripVTControlCharacters: (text: unknown) => formatter().stripVTControlCharacters(text),
  types,
  get TextDecoder() {
    return encoding().TextDecoder
  },
  get TextEncoder() {
    return encoding().TextEncoder
  },
}
