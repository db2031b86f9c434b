// Writes a value as a packet: JSON, with tags for what JSON lacks, and its bytes beside the text.
import {
  BYTES_PER_MEMBER,
  MAX_DEPTH,
  MAX_DIGITS,
  type Packet,
  TAG,
  toBase64,
  tooManyDigits,
  tooManyMembers,
} from './shared-codec-format.ts'
import { type Fault, tooLarge } from './shared-errors.ts'
import {
  apply,
  bareList,
  bareRecord,
  bufferOf,
  byteLength,
  bytesOf,
  copyBytes,
  dateTime,
  getPrototypeOf,
  hasOwn,
  inherits,
  isArray,
  isView,
  keys,
  mapForEach,
  Native,
  objectToString,
  regExpSource,
  setForEach,
  slice,
  stringify,
  typedArrayName,
} from './shared-intrinsics.ts'

type Members = Record<string | symbol, unknown>

const { asyncIterator, iterator } = Symbol
const COLLECT = 'Collect it first, as with await Array.fromAsync(it).'
export const READ_BODY = 'Read it first, as with await it.text(), it.json() or it.bytes().'
const BLOB = 'Read it first, as with await it.text() or it.bytes().'
const PAIRS = 'Convert it first, as with Object.fromEntries(it).'
const WRITE = 'Send the data, and not the stream.'

/** By tag, the advice for values whose contents are out of JSON's reach, and would arrive as `{}`. */
const CURES: Record<string, string> = Object.assign(bareRecord<string>(), {
  Blob: BLOB,
  File: BLOB,
  Request: READ_BODY,
  Response: READ_BODY,
  Headers: PAIRS,
  FormData: PAIRS,
  URLSearchParams: 'Convert it first, as with String(it) or Object.fromEntries(it).',
  ReadableStream: COLLECT,
  WritableStream: WRITE,
  TransformStream: WRITE,
  CompressionStream: WRITE,
  DecompressionStream: WRITE,
  TextEncoderStream: WRITE,
  TextDecoderStream: WRITE,
})

interface Opaque {
  /** With its article. */
  noun: string
  cure: string
}

/** `kind` is the value's tag. */
export function opaque(value: object, kind: string): Opaque | undefined {
  const cure = CURES[kind]
  if (cure) return { noun: `a ${kind}`, cure }
  const members = value as Members
  if (typeof members[asyncIterator] !== 'function' || iterator in value) return undefined
  if (typeof members.pipe === 'function') return { noun: 'a stream', cure: COLLECT }
  // One with fields of its own, such as a client's page of results, crosses as those.
  const bare = typeof members.next === 'function' || keys(value).length === 0
  return bare ? { noun: 'an async iterator', cure: COLLECT } : undefined
}

const isIterator = (value: object): value is Iterator<unknown> =>
  iterator in value && typeof (value as Members).next === 'function'

interface EncodeOptions {
  /** The subject of an error's sentence, such as "The result". */
  what: string
  /** In bytes. */
  limit: number
  /** Writes binary members as base64, for readers that take text alone. */
  inline?: boolean
  /** The outermost level is an argument list or an envelope, and does not count as nesting. */
  wrapped?: boolean
  /** Makes what is thrown for a value past the limit. Without it, the fault itself is thrown. */
  refuse?: (fault: Fault) => unknown
  /** Asked before an iterator is used up. One that it refuses becomes `{}`. */
  mayIterate?: ((iterator: object) => boolean) | undefined
  /** A value whose contents cannot cross is an error wherever it is. By default it becomes `{}`. */
  strict?: boolean
  /** Such a value is an error only as the whole. Deeper, this is given a warning that it became `{}`. */
  onEmptied?: (warning: string) => void
  /** Takes the place of `JSON.stringify`. `size` counts the value's characters and bytes, and not its punctuation. */
  write?: (json: unknown, size: number, members: number) => string
}

interface Walk {
  options: EncodeOptions
  inline: boolean
  maxDepth: number
  /** A lower bound on the encoded size, so that a huge value is refused before it is copied. */
  size: number
  members: number
  /** The shared prototypes have a `toJSON` or a field. Neither is a value's own choice, so both are ignored. */
  patched: boolean
  /** By depth. */
  ancestors: Record<number, unknown>
  path: Record<number, string | number>
  binaries: Uint8Array[] | undefined
  binarySize: number
}

type Fields = Record<string | number, unknown>

const objectPrototype = Native.Object.prototype as Fields
const arrayPrototype = Native.Array.prototype as unknown as Fields
const KINDS = ['Date', 'Map', 'Set', 'Error', 'RegExp', 'ArrayBuffer', 'Promise'] as const
const BOXES = { __proto__: null, Number, String, Boolean, BigInt } as unknown as Record<string, { prototype: object }>
const DIGIT_BOUND = 10n ** BigInt(MAX_DIGITS)
/** Stands for a function or a symbol, which JSON leaves out. */
const OMITTED = Symbol()

function refuse({ options }: Walk, fault: Fault): never {
  throw hasOwn(options, 'refuse') && options.refuse ? options.refuse(fault) : fault
}

function charge(walk: Walk, members: number): void {
  const { what, limit } = walk.options
  walk.members += members
  if (walk.size > limit) refuse(walk, tooLarge(what, limit))
  if (walk.members * BYTES_PER_MEMBER > limit) refuse(walk, tooManyMembers(what, limit))
}

function complaint(walk: Walk, depth: number, problem: string, cure: string): string {
  let path = '$'
  for (let i = 0; i < depth && i < 12; i++) {
    const step = walk.path[i] as string | number
    path += typeof step === 'number' ? `[${step}]` : `.${slice(step, 0, 60)}`
  }
  return `${walk.options.what} ${problem} at ${path}${depth > 12 ? '...' : ''}. ${cure}`
}

function reject(walk: Walk, depth: number, problem: string, cure: string): never {
  throw new Native.TypeError(complaint(walk, depth, problem, cure))
}

function enter(walk: Walk, value: object, depth: number): void {
  const { ancestors } = walk
  ancestors[depth] = value
  // A cycle repeats along the path, so sooner or later a value meets itself at half its depth.
  if (depth < walk.maxDepth && (depth === 0 || ancestors[depth >> 1] !== value)) return
  for (let at = 1; at <= depth; at++) {
    for (let i = 0; i < at; i++) {
      if (ancestors[i] === ancestors[at]) reject(walk, at, 'has a circular reference', 'Remove the cycle.')
    }
  }
  reject(walk, depth, `is nested more than ${MAX_DEPTH} levels deep`, 'Flatten it.')
}

function tagged(kind: string, contents?: unknown): Fields {
  const tag = bareRecord()
  tag[TAG] = kind
  tag.v = contents
  return tag
}

function listOf(first: unknown, second: unknown): unknown[] {
  const list = bareList()
  list[0] = first
  list[1] = second
  return list
}

/** Returns `list` itself where it is already JSON. */
function prepareList(walk: Walk, list: unknown[], depth: number, mustCopy: boolean): unknown[] {
  const { length } = list
  charge(walk, length)
  let copy = mustCopy ? bareList() : undefined
  for (let i = 0; i < length; i++) {
    const item = list[i]
    const prepared = prepare(walk, item, i, depth + 1)
    if (!copy && prepared !== item) {
      copy = bareList()
      for (let j = 0; j < i; j++) copy[j] = list[j]
    }
    if (copy) copy[i] = prepared === OMITTED ? null : prepared
  }
  return copy ?? list
}

function ownFields(fields: Fields): Fields {
  const copy = bareRecord()
  const names = keys(fields)
  for (let i = 0; i < names.length; i++) copy[names[i] as string] = fields[names[i] as string]
  return copy
}

/** Returns `given` itself where it is already JSON. Without `mustCopy`, it inherits nothing enumerable. */
function prepareFields(walk: Walk, given: Fields, depth: number, mustCopy: boolean): Fields {
  const fields = mustCopy ? ownFields(given) : given
  let copy = mustCopy ? fields : undefined
  let lookalike = false
  let count = 0
  for (const name in fields) {
    const field = fields[name]
    const prepared = prepare(walk, field, name, depth + 1)
    count++
    lookalike ||= name === TAG
    if (prepared !== OMITTED) walk.size += name.length
    if (prepared === field) continue
    copy ??= ownFields(fields)
    // JSON leaves out a field that is undefined.
    copy[name] = prepared === OMITTED ? undefined : prepared
  }
  charge(walk, count)
  return lookalike ? tagged('Object', copy ?? fields) : (copy ?? fields)
}

function prepareBinary(walk: Walk, kind: string, source: ArrayBuffer | ArrayBufferView): Fields {
  const bytes = bytesOf(source)
  const length = byteLength(bytes)
  walk.size += length
  charge(walk, 0)
  if (walk.inline) return tagged(kind, toBase64(bytes))
  walk.binaries ??= bareList()
  walk.binaries[walk.binaries.length] = bytes
  walk.binarySize += length
  return tagged(kind, length)
}

function prepareCollection(walk: Walk, kind: 'Map' | 'Set', collection: object, depth: number): Fields {
  const items = bareList()
  const add = (item: unknown, index: number): void => {
    const prepared = prepare(walk, item, index, depth + 1)
    items[items.length] = prepared === OMITTED ? null : prepared
  }
  let index = 0
  ;(kind === 'Map' ? mapForEach : setForEach)(collection, (value, key) => {
    charge(walk, kind === 'Map' ? 2 : 1)
    if (kind === 'Map') add(key, index)
    add(value, index++)
  })
  return tagged(kind, items)
}

function prepareIterator(walk: Walk, iterator: Iterator<unknown>, depth: number): unknown {
  if (hasOwn(walk.options, 'mayIterate') && walk.options.mayIterate?.(iterator) === false) return bareRecord()
  const items = bareList()
  for (let step = iterator.next(); !step.done; step = iterator.next()) {
    // Which also ends an endless one.
    charge(walk, 1)
    const prepared = prepare(walk, step.value, items.length, depth + 1)
    items[items.length] = prepared === OMITTED ? null : prepared
  }
  return items
}

function prepareOpaque(walk: Walk, { noun, cure }: Opaque, depth: number): Fields {
  const { options } = walk
  const onEmptied = hasOwn(options, 'onEmptied') ? options.onEmptied : undefined
  if (onEmptied ? depth === 0 : hasOwn(options, 'strict') && options.strict)
    reject(walk, depth, `holds ${noun}, whose contents cannot cross,`, cure)
  onEmptied?.(complaint(walk, depth, `holds ${noun}, which became {},`, cure))
  return bareRecord()
}

/** An error's stack stays behind: it may name the caller's files. */
function prepareError(walk: Walk, error: Fields, depth: number): Fields {
  const fields = ownFields(error)
  delete fields.stack
  fields.name = Native.String(error.name)
  fields.message = Native.String(error.message)
  return tagged('Error', prepareFields(walk, fields, depth, false))
}

function kindOf(value: object): string {
  for (let i = 0; i < KINDS.length; i++) {
    const kind = KINDS[i] as (typeof KINDS)[number]
    if (inherits(Native[kind].prototype, value)) return kind
  }
  // Values from another realm, such as a test runner's, share no prototype with ours.
  return slice(objectToString(value), 8, -1)
}

function prepareObject(walk: Walk, value: object, key: string | number, depth: number, converted: boolean): unknown {
  const prototype = getPrototypeOf(value)
  const plain = prototype === objectPrototype || prototype === arrayPrototype || prototype === null
  const kind = plain || isArray(value) ? 'Object' : kindOf(value)
  if (!plain) {
    if (isView(value)) return prepareBinary(walk, typedArrayName(value) ?? 'DataView', value)
    if (kind === 'ArrayBuffer') return prepareBinary(walk, kind, value as ArrayBuffer)
    if (kind === 'Date') return tagged(kind, dateTime(value))
    if (kind === 'Promise') reject(walk, depth, 'holds a promise that was not awaited', 'Await it first.')
    if (kind === 'RegExp') {
      const source = prepare(walk, regExpSource(value), key, depth)
      return tagged(kind, listOf(source, Native.String((value as RegExp).flags)))
    }
    const box = BOXES[kind]
    if (box) return prepare(walk, apply(box.prototype.valueOf, value, []), key, depth)
  }
  const { toJSON } = value as Fields
  const collection = kind === 'Map' || kind === 'Set'
  if (typeof toJSON === 'function' && !converted && !collection && kind !== 'Error') {
    const patch = !hasOwn(value, 'toJSON') && (toJSON === objectPrototype.toJSON || toJSON === arrayPrototype.toJSON)
    if (!patch) return prepare(walk, apply(toJSON, value, [`${key}`]), key, depth, true)
  }
  enter(walk, value, depth)
  if (collection) return prepareCollection(walk, kind, value, depth)
  if (kind === 'Error') return prepareError(walk, value as Fields, depth)
  const mustCopy = !plain || walk.patched || toJSON !== undefined
  if (isArray(value)) return prepareList(walk, value, depth, mustCopy)
  // Plain data, which is nearly all there is, pays for one test.
  if (plain && !('next' in value)) return prepareFields(walk, value as Fields, depth, mustCopy)
  const hidden = opaque(value, kind)
  if (hidden) return prepareOpaque(walk, hidden, depth)
  return isIterator(value) ? prepareIterator(walk, value, depth) : prepareFields(walk, value as Fields, depth, mustCopy)
}

/** Rewrites a value as one that `JSON.stringify` writes faithfully. Parts that need no rewriting are not copied. */
function prepare(walk: Walk, value: unknown, key: string | number, depth: number, converted = false): unknown {
  if (typeof value === 'string') {
    walk.size += value.length
    return value
  }
  if (typeof value === 'number') {
    if (value === 0 && 1 / value < 0) return tagged('number', '-0')
    return value - value === 0 ? value : tagged('number', `${value}`)
  }
  if (typeof value === 'object') {
    if (value === null) return value
    if (depth > 0) walk.path[depth - 1] = key
    return prepareObject(walk, value, key, depth, converted)
  }
  if (typeof value === 'boolean') return value
  if (typeof value === 'undefined') return tagged('undefined')
  if (typeof value !== 'bigint') return OMITTED
  if (value >= DIGIT_BOUND || value <= -DIGIT_BOUND) refuse(walk, tooManyDigits(walk.options.what))
  const digits = `${value}`
  walk.size += digits.length
  charge(walk, 0)
  return tagged('bigint', digits)
}

function joinBinaries({ binaries, binarySize }: Walk): ArrayBuffer | undefined {
  if (!binaries) return undefined
  const joined = new Native.Uint8Array(binarySize)
  for (let i = 0, offset = 0; i < binaries.length; i++) {
    copyBytes(joined, binaries[i] as Uint8Array, offset)
    offset += byteLength(binaries[i] as Uint8Array)
  }
  return bufferOf(joined)
}

/** Has room for the usual depths from the start, since growing takes longer than encoding a small value. */
const byDepth = (): Record<number, never> => ({ __proto__: null, 0: 0, 1: 0, 2: 0, 3: 0 }) as never

function isPatched(): boolean {
  for (const _ in objectPrototype) return true
  return 'toJSON' in arrayPrototype || 'toJSON' in objectPrototype
}

/** Throws a `TypeError` with the path for a value that cannot cross, and a fault for one past the limit. */
export function encode(value: unknown, options: EncodeOptions): Packet {
  const walk: Walk = {
    options,
    // An option that was left out must not be supplied by a patched prototype.
    inline: hasOwn(options, 'inline') && options.inline === true,
    maxDepth: MAX_DEPTH + (hasOwn(options, 'wrapped') && options.wrapped ? 1 : 0),
    size: 0,
    members: 0,
    patched: isPatched(),
    ancestors: byDepth(),
    path: byDepth(),
    binaries: undefined,
    binarySize: 0,
  }
  const prepared = prepare(walk, value, '', 0)
  charge(walk, 0)
  const json = prepared === OMITTED ? tagged('undefined') : prepared
  const write = !walk.patched && hasOwn(options, 'write') && options.write
  const text = write ? write(json, walk.size, walk.members) : stringify(json)
  walk.size = text.length + walk.binarySize
  charge(walk, 0)
  return { text, bytes: joinBinaries(walk) }
}
