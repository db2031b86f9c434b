// Refuses a bad or unknown field by name.
import { asFault, type Fault, invalid, toError } from './shared-errors.ts'
import { suggest } from './shared-names.ts'

/** A test, and what it wants, in words. */
type Rule = [accepts: (value: unknown) => boolean, expected: string]
export type Rules = Record<string, Rule>

export const isRecord = (value: unknown): value is object =>
  typeof value === 'object' &&
  value !== null &&
  !Array.isArray(value) &&
  !(value instanceof Map) &&
  !(value instanceof Promise)

export const rule = {
  /** For a field that is checked elsewhere. */
  anything: [() => true, 'anything'],
  text: [(value) => typeof value === 'string', 'a string'],
  flag: [(value) => typeof value === 'boolean', 'true or false'],
  callback: [(value) => typeof value === 'function', 'a function'],
  signal: [(value) => typeof (value as AbortSignal | null)?.addEventListener === 'function', 'an AbortSignal'],
  duration: [(value) => Number.isFinite(value) && (value as number) > 0, 'a positive, finite number of milliseconds'],
  liftable: [(value) => typeof value === 'number' && value > 0, 'a positive number of milliseconds, or Infinity'],
  oneOf: (...choices: string[]): Rule => [(value) => choices.includes(value as string), `'${choices.join("' or '")}'`],
  whole: (least: number, most?: number): Rule => [
    (value) => Number.isSafeInteger(value) && (value as number) >= least && (value as number) <= (most ?? Infinity),
    most === undefined ? `a whole number of at least ${least}` : `a whole number from ${least} to ${most}`,
  ],
} satisfies Record<string, Rule | ((...args: never[]) => Rule)>

function shown(value: unknown): string {
  if (typeof value === 'string') return JSON.stringify(value.slice(0, 40))
  if (typeof value === 'function') return 'a function'
  if (typeof value !== 'object' || value === null) return String(value)
  if (Array.isArray(value)) return 'an array'
  if (value instanceof Promise) return 'a promise'
  return value instanceof Map ? 'a Map' : 'an object'
}

/** Returns the fields that were given, each read once; `undefined` means not given. */
export function checkFields<Fields extends object>(given: Fields, rules: Rules, noun: string): Fields {
  if (!isRecord(given)) throw invalid(`The ${noun}s must be an object, but got ${shown(given)}.`)
  const fields: Record<string, unknown> = {}
  for (const [name, value] of Object.entries(given)) {
    if (value === undefined) continue
    if (!Object.hasOwn(rules, name)) {
      const advice = suggest(name, Object.keys(rules), `${noun}s`)
      throw invalid(`Unknown ${noun} ${name}; ${advice.charAt(0).toLowerCase()}${advice.slice(1)}`)
    }
    const [accepts, expected] = rules[name] as Rule
    if (!accepts(value)) throw invalid(`The ${noun} ${name} must be ${expected}, but got ${shown(value)}.`)
    fields[name] = value
  }
  return fields as Fields
}

/** A getter or a proxy among the options can throw anything. */
export const asRefusal = (error: unknown): Fault =>
  asFault(error, ({ message }) => invalid(`The options could not be read: ${message}`))

/** For a public function that throws: runs its checks, and throws their fault as an `Error` with a `code`. */
export function checked<Value>(check: () => Value): Value {
  try {
    return check()
  } catch (error) {
    throw Object.assign(toError(asRefusal(error)), error instanceof Error && { cause: error })
  }
}
