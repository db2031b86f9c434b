const words = (list: string): string[] => list.trim().split(/\s+/)

const RESERVED = new Set(
  words(`arguments await break case catch class const continue debugger default delete do else enum eval export extends
  false finally for function if implements import in instanceof interface let new null package private protected public
  return static super switch this throw true try typeof var void while with yield`),
)

const ECMASCRIPT_GLOBALS = new Set(
  words(`AggregateError Array ArrayBuffer AsyncDisposableStack Atomics BigInt BigInt64Array BigUint64Array Boolean DataView
  Date DisposableStack Error EvalError FinalizationRegistry Float16Array Float32Array Float64Array Function Infinity
  Int16Array Int32Array Int8Array Intl Iterator JSON Map Math NaN Number Object Promise Proxy RangeError ReferenceError
  Reflect RegExp Set SharedArrayBuffer String SuppressedError Symbol SyntaxError Temporal TypeError URIError Uint16Array
  Uint32Array Uint8Array Uint8ClampedArray WeakMap WeakRef WeakSet decodeURI decodeURIComponent encodeURI
  encodeURIComponent escape globalThis isFinite isNaN parseFloat parseInt undefined unescape`),
)

const BRIDGE_NAMES = new Set(
  words(`console __proto__ __dispatch __stringifyForDispatch __parseForDispatch __resultJson __resultReady __invokeHandle
  __timeoutExpired __connect __isolet $__imp $__program $__default $__ran $__last`),
)

export const isIdentifier = (name: string): boolean => /^[\p{ID_Start}$_][\p{ID_Continue}$]*$/u.test(name)

/** Why a name cannot be a provider's, if it cannot. */
export function providerNameProblem(name: string): string | undefined {
  if (!isIdentifier(name)) return 'is not a JavaScript identifier'
  if (RESERVED.has(name)) return 'is a reserved word'
  if (ECMASCRIPT_GLOBALS.has(name)) return 'is a JavaScript global'
  return BRIDGE_NAMES.has(name) ? 'is reserved by the sandbox' : undefined
}

/** The spelling of a tool's name that can follow a dot. A provider with a `then` could not be awaited. */
export function toolAlias(name: string): string {
  if (isIdentifier(name)) return name === 'then' ? 'then_' : name
  const alias = name.replace(/[^\p{ID_Continue}$]/gu, '_')
  return isIdentifier(alias) ? alias : `_${alias}`
}

/** Goes before the name of a session's variable that would otherwise replace a global. */
export const SHADOW = '$__own_'
