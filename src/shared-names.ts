// Rules for the names of providers and tools, and suggestions for a misspelt name.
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

/** Longer names are compared by their start, which bounds the quadratic work. */
const MAX_LENGTH = 64

const fold = (name: string): string =>
  name
    .slice(0, MAX_LENGTH)
    .toLowerCase()
    .replace(/[-_./\s]/g, '')

/** Levenshtein distance. */
function distance(from: string, to: string): number {
  const row = Array.from({ length: to.length + 1 }, (_, index) => index)
  for (let i = 1; i <= from.length; i++) {
    let diagonal = i - 1
    let left = i
    for (let j = 1; j <= to.length; j++) {
      const above = row[j] as number
      left = Math.min(above + 1, left + 1, diagonal + (from[i - 1] === to[j - 1] ? 0 : 1))
      row[j] = left
      diagonal = above
    }
  }
  return row[to.length] ?? 0
}

/** A sentence for an unknown name's error: the closest known names, or else the first few. */
export function suggest(name: string, known: string[], plural: string): string {
  if (known.length === 0) return `No ${plural} were granted.`
  const wanted = fold(name)
  const maxDistance = Math.max(2, Math.floor(wanted.length / 3))
  const scored = known.map((candidate) => {
    const folded = fold(candidate)
    const contained =
      Math.min(folded.length, wanted.length) >= 3 && (folded.includes(wanted) || wanted.includes(folded))
    const gap = Math.abs(folded.length - wanted.length)
    const edits = gap > maxDistance ? Infinity : distance(wanted, folded)
    return { candidate, score: contained ? Math.min(edits, maxDistance) : edits }
  })
  const near = scored.filter(({ score }) => score <= maxDistance).sort((a, b) => a.score - b.score)
  const best = near.filter(({ score }) => score <= (near[0]?.score ?? 0) + 1).slice(0, 3)
  if (best.length > 0) return `Did you mean ${best.map(({ candidate }) => candidate).join(' or ')}?`
  const more = known.length > 20 ? ` and ${known.length - 20} more` : ''
  return `The ${plural} are ${known.slice(0, 20).join(', ')}${more}.`
}
