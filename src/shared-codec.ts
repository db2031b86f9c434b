// Values cross as JSON. What JSON lacks becomes `{ "$isolet": kind, "v": contents }`.
import { decode } from './shared-codec-decode.ts'
import { encode } from './shared-codec-encode.ts'

/**
 * Writes a value as the text that `dispatch` receives and returns: JSON, with tags for the values JSON lacks.
 *
 * @example
 * ```ts
 * import { stringifyForDispatch } from 'isolet'
 *
 * const envelope = stringifyForDispatch({ result: new Map([['due', new Date(0)]]) })
 * ```
 */
export const stringifyForDispatch = (value: unknown): string =>
  encode(value, { what: 'The value', limit: Infinity, inline: true, wrapped: true }).text

/**
 * Reads the text that {@link stringifyForDispatch} writes. Plain JSON reads as itself.
 *
 * @example
 * ```ts
 * import { parseForDispatch } from 'isolet'
 *
 * const args = parseForDispatch('["notes.txt"]') // ['notes.txt']
 * ```
 */
export const parseForDispatch = (text: string): unknown => decode({ text })
