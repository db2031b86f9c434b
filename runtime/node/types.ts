// `util.types`. An isolate has one realm, so a prototype tells almost as much as Node's own checks, and costs little.
type Test = (value: unknown) => boolean
type Type = abstract new (...args: never[]) => unknown

const isA =
  (type: unknown): Test =>
  (value) =>
    value instanceof (type as Type)
const tagged =
  (tag: RegExp): Test =>
  (value) =>
    tag.test(Object.prototype.toString.call(value))

const NAMED = [
  ...[ArrayBuffer, DataView, Date, Map, Promise, RegExp, Set, WeakMap, WeakSet],
  ...[Int8Array, Int16Array, Int32Array, Uint8Array, Uint8ClampedArray, Uint16Array, Uint32Array],
  ...[Float32Array, Float64Array, BigInt64Array, BigUint64Array],
]
const BOXES = [BigInt, Boolean, Number, String, Symbol]

export const types: Record<string, Test> = {
  ...Object.fromEntries(NAMED.map((type) => [`is${type.name}`, isA(type)])),
  ...Object.fromEntries(BOXES.map((type) => [`is${type.name}Object`, isA(type)])),
  isAnyArrayBuffer: isA(ArrayBuffer),
  isArgumentsObject: tagged(/ Arguments]/),
  isArrayBufferView: ArrayBuffer.isView,
  isAsyncFunction: tagged(/ Async(Generator)?Function]/),
  isBoxedPrimitive: (value) => BOXES.some((type) => value instanceof type),
  isGeneratorFunction: tagged(/ (Async)?GeneratorFunction]/),
  isGeneratorObject: tagged(/ (Async)?Generator]/),
  isMapIterator: tagged(/ Map Iterator]/),
  isNativeError: isA(Error),
  isSetIterator: tagged(/ Set Iterator]/),
  isSharedArrayBuffer: () => false,
  isTypedArray: isA(Object.getPrototypeOf(Uint8Array)),
}
