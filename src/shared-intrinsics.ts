// Built-ins captured at load. In the guest that is before any program runs, so later patches cannot steer the boundary.

const { bind, call } = Function.prototype

/** Turns a method into a function that takes its receiver first. */
const uncurry = bind.bind(call) as <This, Args extends unknown[], Result>(
  method: (this: This, ...args: Args) => Result,
) => (receiver: This, ...args: Args) => Result

const getter = <Result>(owner: object, key: PropertyKey): ((receiver: unknown) => Result) =>
  uncurry(Object.getOwnPropertyDescriptor(owner, key)?.get as (this: unknown) => Result)

const { create, setPrototypeOf } = Object
export const { defineProperty, getOwnPropertyDescriptor, getPrototypeOf, hasOwn, keys } = Object
export const { apply, deleteProperty } = Reflect
export const { isArray } = Array
export const { isView } = ArrayBuffer
export const { parse, stringify } = JSON
export const { fromCharCode } = String
export const { now } = Date
export const { max, min } = Math

/** The constructors that the boundary builds values with. */
export const Native = {
  Array,
  ArrayBuffer,
  BigInt,
  DataView,
  Date,
  Error,
  Map,
  Number,
  Object,
  Promise,
  Proxy,
  RangeError,
  RegExp,
  Set,
  String,
  TypeError,
  Uint8Array,
}

export const inherits: (prototype: object, value: object) => boolean = uncurry(Object.prototype.isPrototypeOf)
export const objectToString: (value: unknown) => string = uncurry(Object.prototype.toString)
export const functionSource: (fn: unknown) => string = uncurry(Function.prototype.toString)
export const charCodeAt: (text: string, index: number) => number = uncurry(String.prototype.charCodeAt)
export const indexOf: (text: string, search: string, from?: number) => number = uncurry(String.prototype.indexOf)
export const slice: (text: string, start: number, end?: number) => string = uncurry(String.prototype.slice)
/** Unlike `slice` or a spread, this consults no species and no iterator. */
export const cloneList: (list: unknown[]) => unknown[] = uncurry(Array.prototype.toSpliced as () => unknown[])
export const dateTime: (date: unknown) => number = uncurry(Date.prototype.getTime)
export const regExpSource: (pattern: unknown) => string = getter(RegExp.prototype, 'source')

type Visit = (value: unknown, key: unknown) => void
export const mapForEach: (map: unknown, visit: Visit) => void = uncurry(Map.prototype.forEach)
export const mapSet: (map: unknown, key: unknown, value: unknown) => unknown = uncurry(Map.prototype.set)
export const setForEach: (set: unknown, visit: Visit) => void = uncurry(Set.prototype.forEach)
export const setAdd: (set: unknown, value: unknown) => unknown = uncurry(Set.prototype.add)

const typedArray = getPrototypeOf(Uint8Array.prototype)
const extent = (owner: object) => ({
  buffer: getter<ArrayBuffer>(owner, 'buffer'),
  byteOffset: getter<number>(owner, 'byteOffset'),
  byteLength: getter<number>(owner, 'byteLength'),
})
const typedExtent = extent(typedArray)
const dataViewExtent = extent(DataView.prototype)

export const typedArrayName: (view: unknown) => string | undefined = getter(typedArray, Symbol.toStringTag)
export const byteLength: (bytes: Uint8Array) => number = typedExtent.byteLength
export const bufferOf: (bytes: Uint8Array) => ArrayBuffer = typedExtent.buffer
export const bufferLength: (buffer: ArrayBuffer) => number = getter(ArrayBuffer.prototype, 'byteLength')
export const copyBytes: (target: Uint8Array, source: Uint8Array, offset: number) => void = uncurry(typedArray.set)

/** The bytes behind a buffer or any view of one, without a copy. */
export function bytesOf(source: ArrayBuffer | ArrayBufferView): Uint8Array {
  if (!isView(source)) return new Native.Uint8Array(source, 0, bufferLength(source))
  const read = typedArrayName(source) ? typedExtent : dataViewExtent
  return new Native.Uint8Array(read.buffer(source), read.byteOffset(source), read.byteLength(source))
}

/** An array with no prototype: no patched method, index setter or `toJSON` applies to it. */
export const bareList = <Item>(): Item[] => setPrototypeOf([], null)

/** An object with no prototype, where `__proto__` is a key like any other. */
export const bareRecord = <Value>(): Record<string | number, Value> => create(null)

/** Defines an ordinary own property, whatever setter the prototype chain holds. */
export function define(target: object, key: PropertyKey, value: unknown, enumerable = true): void {
  defineProperty(target, key, {
    __proto__: null,
    value,
    enumerable,
    writable: true,
    configurable: true,
  } as PropertyDescriptor)
}
