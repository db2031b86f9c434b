// What Web IDL asks of every interface: its shape, and how its arguments are converted.

export const INSPECT = Symbol.for('nodejs.util.inspect.custom')

export type Inspect = (value: unknown) => string

function enumerate(owner: object, except: string[]): void {
  for (const key of Object.getOwnPropertyNames(owner)) {
    if (!except.includes(key)) Object.defineProperty(owner, key, { enumerable: true })
  }
}

/** Gives a class its tag and enumerable members. A log shows the attributes in `shown`. */
export function declareInterface(type: { name: string; prototype: object }, shown?: string[]): void {
  enumerate(type, ['length', 'name', 'prototype'])
  enumerate(type.prototype, ['constructor'])
  Object.defineProperty(type.prototype, Symbol.toStringTag, { value: type.name, configurable: true })
  if (!shown) return
  function describe(this: Record<string, unknown>, _depth: number, _options: unknown, inspect: Inspect): string {
    return `${this.constructor.name} ${inspect(Object.fromEntries(shown?.map((key) => [key, this[key]]) ?? []))}`
  }
  Object.defineProperty(type.prototype, INSPECT, { value: describe, writable: true, configurable: true })
}

export function declareConstants(type: { prototype: object }, constants: Record<string, number>): void {
  for (const [name, value] of Object.entries(constants)) {
    for (const owner of [type, type.prototype]) Object.defineProperty(owner, name, { value, enumerable: true })
  }
}

/** For an interface that only the runtime may construct, which it does by passing a secret. */
export function requireSecret(given: unknown, secret: symbol): void {
  if (given !== secret) throw new TypeError('Illegal constructor')
}

export function requireArguments(operation: string, given: number, needed: number): void {
  if (given < needed)
    throw new TypeError(`${operation} needs ${needed} argument${needed > 1 ? 's' : ''}, but got ${given}.`)
}

export const isObject = (value: unknown): value is Record<PropertyKey, unknown> =>
  (typeof value === 'object' && value !== null) || typeof value === 'function'

export function toDictionary(value: unknown, what: string): Record<string, unknown> {
  if (isObject(value)) return value
  if (value === undefined || value === null) return Object.create(null)
  throw new TypeError(`${what} must be an object.`)
}

export function toSequence(value: unknown, what: string): unknown[] {
  if (isObject(value) && typeof value[Symbol.iterator] === 'function') return [...(value as unknown as unknown[])]
  throw new TypeError(`${what} must be an array or another iterable.`)
}

export const toText = (value: unknown, fallback: string): string => (value === undefined ? fallback : `${value}`)

/** A string with no lone surrogates. */
export const toScalars = (value: unknown): string => `${value}`.toWellFormed()

/** An integer that is refused, not wrapped, when it is out of range. */
export function toInteger(value: unknown, what: string, most: number): number {
  const integer = Math.trunc(+(value as number))
  if (integer >= 0 && integer <= most) return integer + 0
  throw new TypeError(`${what} must be a number from 0 to ${most}.`)
}

/** The bytes of a buffer or of any view, without a copy. A detached buffer has none. */
export function toBytes(value: unknown, what: string): Uint8Array {
  const isView = ArrayBuffer.isView(value)
  const buffer = isView ? value.buffer : value
  if (!(buffer instanceof ArrayBuffer)) throw new TypeError(`${what} must be an ArrayBuffer or a view of one.`)
  if (buffer.detached) return new Uint8Array()
  return isView ? new Uint8Array(buffer, value.byteOffset, value.byteLength) : new Uint8Array(buffer)
}
