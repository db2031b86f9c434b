// Reads a packet back into the value that it was made from.
import type { Packet, Slices } from './shared-codec-format.ts'
import { fromBase64, MAX_DEPTH, MAX_DIGITS, TAG, tooManyDigits } from './shared-codec-format.ts'
import { toError } from './shared-errors.ts'
import {
  apply,
  bareList,
  bareRecord,
  bufferLength,
  bufferOf,
  copyBytes,
  define,
  hasOwn,
  indexOf,
  isArray,
  keys,
  mapSet,
  Native,
  parse,
  setAdd,
} from './shared-intrinsics.ts'

type Fields = Record<string, unknown>
type View = new (buffer: ArrayBuffer) => unknown

/** Binary members are read in the order they were written, so no byte can be claimed twice. */
interface Cursor {
  bytes: ArrayBuffer | undefined
  offset: number
  slices: Slices | undefined
  nextSlice: number
}

const { concat } = Array.prototype
const { setPrototypeOf } = Object
const globals = globalThis as unknown as Fields

function table<Value>(names: string): Record<string, Value | undefined> {
  const found = bareRecord<Value | undefined>()
  for (const name of names.split(' ')) found[name] = globals[name] as Value
  return found
}

const VIEWS = table<View>(
  'DataView Int8Array Uint8Array Uint8ClampedArray Int16Array Uint16Array Int32Array Uint32Array Float16Array Float32Array Float64Array BigInt64Array BigUint64Array',
)
const ERRORS = table<ErrorConstructor>('Error EvalError RangeError ReferenceError SyntaxError TypeError URIError')

function malformed(): never {
  throw new Native.TypeError(`The text holds a malformed ${TAG} tag.`)
}

/** An error of the built-in class with that name, or a plain one that bears it. */
export function buildError(name: string, message: string): Error {
  const error = new (ERRORS[name] ?? Native.Error)(message)
  if (!ERRORS[name]) define(error, 'name', name, false)
  define(error, 'stack', `${name}: ${message}`, false)
  return error
}

function reviveError(fields: Fields): Error {
  const { name, message } = fields
  if (typeof name !== 'string' || typeof message !== 'string') malformed()
  const error = buildError(name, message)
  const names = keys(fields)
  for (let i = 0; i < names.length; i++) {
    const key = names[i] as string
    if (key !== 'name' && key !== 'message') define(error, key, fields[key])
  }
  return error
}

function takeBytes(cursor: Cursor, contents: unknown): ArrayBuffer {
  if (typeof contents === 'string') return bufferOf(fromBase64(contents))
  const { bytes, offset } = cursor
  if (!bytes || typeof contents !== 'number' || contents >>> 0 !== contents) malformed()
  cursor.offset += contents
  if (cursor.offset > bufferLength(bytes)) malformed()
  if (contents === bufferLength(bytes) && contents > 0) return bytes
  const copy = new Native.Uint8Array(contents)
  copyBytes(copy, new Native.Uint8Array(bytes, offset, contents), 0)
  return bufferOf(copy)
}

function reviveCollection(kind: 'Map' | 'Set', items: unknown[]): unknown {
  const collection = kind === 'Set' ? new Native.Set() : new Native.Map()
  if (kind === 'Set') for (let i = 0; i < items.length; i++) setAdd(collection, items[i])
  else for (let i = 0; i + 1 < items.length; i += 2) mapSet(collection, items[i], items[i + 1])
  return collection
}

function joinSlices(cursor: Cursor, count: number, depth: number): unknown {
  const { lists, hasTags } = cursor.slices ?? malformed()
  const own = bareList()
  // Without a prototype, nothing that a program has patched can change how they are joined.
  for (let i = 0; i < count; i++) own[i] = setPrototypeOf(lists[cursor.nextSlice++], null)
  const joined = apply(concat, bareList(), own)
  return hasTags ? revive(cursor, joined, depth) : joined
}

function reviveTag(cursor: Cursor, kind: unknown, contents: unknown, depth: number): unknown {
  if (kind === 'undefined') return undefined
  if (kind === 'Date') return new Native.Date(typeof contents === 'number' ? contents : NaN)
  if (kind === 'slices') return joinSlices(cursor, contents as number, depth)
  if (kind === 'ArrayBuffer') return takeBytes(cursor, contents)
  if (typeof contents === 'string') {
    if (kind === 'number') return Native.Number(contents)
    if (kind === 'bigint') {
      if (contents.length > MAX_DIGITS + (contents[0] === '-' ? 1 : 0)) throw toError(tooManyDigits('The value'))
      return Native.BigInt(contents)
    }
  } else if (isArray(contents)) {
    if (kind === 'RegExp') return new Native.RegExp(`${contents[0]}`, `${contents[1]}`)
    if (kind === 'Map' || kind === 'Set') return reviveCollection(kind, revive(cursor, contents, depth) as unknown[])
  } else if (typeof contents === 'object' && contents !== null) {
    if (kind === 'Object') return reviveFields(cursor, contents as Fields, depth)
    // An error's fields are tagged again only where they look like a tag.
    if (kind === 'Error' && (!hasOwn(contents, TAG) || (contents as Fields)[TAG] === 'Object')) {
      return reviveError(revive(cursor, contents, depth) as Fields)
    }
  }
  // Node 24 adds Float16Array after the snapshot, where the table above cannot see it.
  const View = kind === 'Float16Array' ? (globals[kind] as View) : VIEWS[typeof kind === 'string' ? kind : '']
  return View ? new View(takeBytes(cursor, contents)) : malformed()
}

function reviveFields(cursor: Cursor, fields: Fields, depth: number): Fields {
  const names = keys(fields)
  for (let i = 0; i < names.length; i++) {
    const name = names[i] as string
    const field = fields[name]
    // The property is the object's own, so even `__proto__` is assigned as data.
    if (typeof field === 'object') fields[name] = revive(cursor, field, depth + 1)
  }
  return fields
}

function revive(cursor: Cursor, value: unknown, depth: number): unknown {
  if (typeof value !== 'object' || value === null) return value
  if (depth > MAX_DEPTH + 1) throw new Native.TypeError(`The value is nested more than ${MAX_DEPTH} levels deep.`)
  if (isArray(value)) {
    for (let i = 0; i < value.length; i++)
      if (typeof value[i] === 'object') value[i] = revive(cursor, value[i], depth + 1)
    return value
  }
  const fields = value as Fields
  if (!hasOwn(fields, TAG)) return reviveFields(cursor, fields, depth)
  return reviveTag(cursor, fields[TAG], hasOwn(fields, 'v') ? fields.v : undefined, depth)
}

export const hasTags = (text: string): boolean => indexOf(text, TAG) !== -1

/** The packet's bytes may become part of the value, so a packet is decoded once. */
export function decode(packet: Packet, slices?: Slices): unknown {
  const value = parse(packet.text)
  if (!hasTags(packet.text)) return value
  return revive(
    { bytes: hasOwn(packet, 'bytes') ? packet.bytes : undefined, offset: 0, slices, nextSlice: 0 },
    value,
    0,
  )
}
