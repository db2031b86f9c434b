// A session's variables, which are properties of the global object. The engine's source declares them through these.
import { SHADOW } from '../src/shared-identifier.ts'
import { bareRecord, defineProperty, hasOwn, Native, slice } from '../src/shared-intrinsics.ts'

const global = globalThis as unknown as Record<string, unknown>
const { getOwnPropertyDescriptor } = Object
const variables = bareRecord<true>()

export const isVariable = (name: string): boolean => variables[name] === true

function keep(name: string, descriptor: object): void {
  defineProperty(global, name, { __proto__: null, configurable: true, enumerable: false, ...descriptor } as object)
  variables[name] = true
}

/** A class that goes by a stand-in for its name should not show it. */
function restoreName(name: string, value: unknown): void {
  if (slice(name, 0, SHADOW.length) !== SHADOW || typeof value !== 'function') return
  if (getOwnPropertyDescriptor(value, 'name')?.value === name)
    defineProperty(value, 'name', { __proto__: null, value: slice(name, SHADOW.length) } as object)
}

/** Assigning to a property of this declares a variable, so that a pattern can. One that throws first changes nothing. */
function declarer(writable: boolean): object {
  const handler = bareRecord<unknown>()
  handler.set = (_: unknown, name: string, value: unknown): boolean => {
    restoreName(name, value)
    keep(name, { value, writable })
    return true
  }
  return new Native.Proxy(bareRecord(), handler)
}

export const declarations = {
  const: declarer(false),
  let: declarer(true),
  var: (name: string): void => keep(name, { value: isVariable(name) ? global[name] : undefined, writable: true }),
  /** An import follows its module's variable. */
  bind: (name: string, get: () => unknown): void => keep(name, { get, set: undefined }),
  /** Until its declaration has run, a stand-in reads as the global that it hides. */
  shadow(name: string): void {
    if (hasOwn(global, SHADOW + name)) return
    defineProperty(global, SHADOW + name, { __proto__: null, configurable: true, get: () => global[name] } as object)
  },
}
