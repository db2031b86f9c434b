// Values whose contents are out of JSON's reach, and would arrive as `{}`.
import { bareRecord, keys } from './shared-intrinsics.ts'

type Members = Record<string | symbol, unknown>

const { asyncIterator, iterator } = Symbol
const COLLECT = 'Collect it first, as with await Array.fromAsync(it).'
export const READ_BODY = 'Read it first, as with await it.text(), it.json() or it.bytes().'
const BLOB = 'Read it first, as with await it.text() or it.bytes().'
const PAIRS = 'Convert it first, as with Object.fromEntries(it).'
const WRITE = 'Send the data, and not the stream.'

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

export interface Opaque {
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

export const isIterator = (value: object): value is Iterator<unknown> =>
  iterator in value && typeof (value as Members).next === 'function'
