// The structured clone algorithm in one pass. A tag says what a value may be, so no library loads just to be asked.
import { load } from '../../core.ts'
import { refuse } from './refuse.ts'

type Fields = Record<string, unknown>
type Copies = Map<object, object>
type ViewConstructor = new (buffer: ArrayBuffer, offset: number, length?: number) => object

const globals = globalThis as unknown as Record<string, ViewConstructor>
const ERRORS = [EvalError, RangeError, ReferenceError, SyntaxError, TypeError, URIError]
const BOXES: Record<string, { prototype: object }> = { Boolean, Number, String, BigInt }

export const tagOf = (value: object): string => Object.prototype.toString.call(value).slice(8, -1)

export function copyBuffer(buffer: ArrayBuffer): ArrayBuffer {
  if (buffer.detached) refuse('A detached ArrayBuffer could not be cloned.')
  const { byteLength, maxByteLength } = buffer
  const copy = new ArrayBuffer(byteLength, buffer.resizable ? { maxByteLength } : undefined)
  new Uint8Array(copy).set(new Uint8Array(buffer))
  return copy
}

function copyView(view: ArrayBufferView, copies: Copies): object {
  const buffer = copyValue(view.buffer, copies) as ArrayBuffer
  const isDataView = view instanceof DataView
  let length: number
  try {
    // Both throw for a view that its buffer has shrunk away from.
    if (!isDataView) Uint8Array.prototype.at.call(view, 0)
    length = isDataView ? view.byteLength : (view as Uint8Array).length
  } catch {
    refuse('A view that is out of bounds could not be cloned.')
  }
  // Nothing tells whether a view tracks its buffer's length, but one that does reaches the end.
  const tracks = buffer.resizable && view.byteOffset + view.byteLength === buffer.byteLength
  return new (globals[tagOf(view)] as ViewConstructor)(buffer, view.byteOffset, tracks ? undefined : length)
}

function hide(target: object, key: string, value: unknown): void {
  Object.defineProperty(target, key, { value, writable: true, configurable: true })
}

function copyError(error: Error, copies: Copies): Error {
  const { name } = error
  const copy = new (ERRORS.find((type) => type.name === name) ?? Error)()
  copies.set(error, copy)
  const message = Object.getOwnPropertyDescriptor(error, 'message')
  const cause = Object.getOwnPropertyDescriptor(error, 'cause')
  if (message && 'value' in message) hide(copy, 'message', `${message.value}`)
  if (cause && 'value' in cause) hide(copy, 'cause', copyValue(cause.value, copies))
  return Object.assign(copy, { stack: typeof error.stack === 'string' ? error.stack : undefined })
}

function copyException(value: object): object | undefined {
  const { DOMException, QuotaExceededError } = load<typeof import('../dom-exception.ts')>('web/dom-exception')
  if (!(value instanceof DOMException)) return undefined
  const copy =
    value instanceof QuotaExceededError
      ? new QuotaExceededError(value.message, {
          quota: value.quota ?? undefined,
          requested: value.requested ?? undefined,
        })
      : new DOMException(value.message, value.name)
  return Object.assign(copy, { stack: value.stack })
}

function copyBlob(value: object): object | undefined {
  const { Blob, File } = load<typeof import('../blob.ts')>('web/blob')
  if (value instanceof File)
    return new File([value], value.name, { type: value.type, lastModified: value.lastModified })
  return value instanceof Blob ? new Blob([value], { type: value.type }) : undefined
}

/** Copies a value that holds no others. */
function copyLeaf(value: object, tag: string): object | undefined {
  if (value instanceof ArrayBuffer) return copyBuffer(value)
  if (tag === 'Date') return new Date(Date.prototype.getTime.call(value))
  if (tag === 'RegExp') return new RegExp(value as RegExp)
  if (Object.hasOwn(BOXES, tag)) return Object(BOXES[tag]?.prototype.valueOf.call(value))
  if (tag === 'DOMException' || tag === 'QuotaExceededError') return copyException(value)
  if (tag === 'Blob' || tag === 'File') return copyBlob(value)
  if (tag === 'CryptoKey') return load<typeof import('../subtle.ts')>('web/subtle').cloneKey(value)
  return undefined
}

/** Built-in and web interfaces inherit a read-only tag, where a program's own classes use a getter or a field. */
function isBuiltIn(value: object): boolean {
  for (let owner = Object.getPrototypeOf(value); owner; owner = Object.getPrototypeOf(owner)) {
    const tag = Object.getOwnPropertyDescriptor(owner, Symbol.toStringTag)
    if (tag) return tag.writable === false
  }
  return false
}

function copyFields(source: object, copy: object, copies: Copies): object {
  copies.set(source, copy)
  for (const key of Object.keys(source)) {
    // An earlier getter may have deleted it.
    if (!Object.hasOwn(source, key)) continue
    const value = copyValue((source as Fields)[key], copies)
    // Assignment is much faster, but would run an inherited setter such as `__proto__`.
    if (key in copy) Object.defineProperty(copy, key, { value, writable: true, enumerable: true, configurable: true })
    else (copy as Fields)[key] = value
  }
  return copy
}

function copyObject(value: object, copies: Copies): object {
  if (Array.isArray(value)) return copyFields(value, new Array(value.length), copies)
  if (ArrayBuffer.isView(value)) return copyView(value, copies)
  const tag = tagOf(value)
  if (tag === 'Object') return copyFields(value, {}, copies)
  if (value instanceof Map) {
    const copy = new Map()
    copies.set(value, copy)
    for (const [key, item] of [...Map.prototype.entries.call(value)])
      copy.set(copyValue(key, copies), copyValue(item, copies))
    return copy
  }
  if (value instanceof Set) {
    const copy = new Set()
    copies.set(value, copy)
    for (const item of [...Set.prototype.values.call(value)]) copy.add(copyValue(item, copies))
    return copy
  }
  const leaf = copyLeaf(value, tag)
  if (leaf) return leaf
  if (value instanceof Error) return copyError(value, copies)
  return isBuiltIn(value) ? refuse(`#<${tag}> could not be cloned.`) : copyFields(value, {}, copies)
}

/** `copies` keeps shared references shared, and ends cycles. */
export function copyValue(value: unknown, copies: Copies): unknown {
  if (typeof value === 'function' || typeof value === 'symbol') refuse(`A ${typeof value} could not be cloned.`)
  if (typeof value !== 'object' || value === null) return value
  const known = copies.get(value)
  if (known) return known
  const copy = copyObject(value, copies)
  copies.set(value, copy)
  return copy
}
