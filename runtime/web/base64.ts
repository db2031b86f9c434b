import { fromBase64, load, toBase64 } from '../core.ts'
import { requireArguments } from './interface.ts'

/** Characters per `fromCharCode` call; many more would overflow the stack. */
const CHUNK = 8192

function invalid(message: string): Error {
  const { DOMException } = load<typeof import('./dom-exception.ts')>('web/dom-exception')
  return new DOMException(message, 'InvalidCharacterError')
}

export function btoa(...args: [data: unknown]): string {
  requireArguments('btoa', args.length, 1)
  const text = `${args[0]}`
  if (/[^\0-\xff]/.test(text))
    throw invalid("btoa takes only Latin-1. For text, use Buffer.from(text).toString('base64').")
  const bytes = new Uint8Array(text.length)
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i)
  return toBase64(bytes)
}

export function atob(...args: [data: unknown]): string {
  requireArguments('atob', args.length, 1)
  const packed = `${args[0]}`.replace(/[\t\n\f\r ]+/g, '')
  const padding = packed.length % 4 !== 0 ? 0 : packed.endsWith('==') ? 2 : packed.endsWith('=') ? 1 : 0
  const digits = packed.slice(0, packed.length - padding)
  if (digits.length % 4 === 1 || /[^A-Za-z\d+/]/.test(digits))
    throw invalid('The string to be decoded is not correctly encoded.')
  const bytes = fromBase64(digits)
  let text = ''
  for (let at = 0; at < bytes.length; at += CHUNK)
    text += Reflect.apply(String.fromCharCode, undefined, bytes.subarray(at, at + CHUNK))
  return text
}
