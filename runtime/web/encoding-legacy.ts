// UTF-16 and the single-byte encodings, and every encoding's labels.
import * as lite from '@exodus/bytes/encoding-lite.js'
import { load } from '../core.ts'
import type { Decoder, DecoderOptions } from './encoding.ts'

const MULTI_BYTE = ['big5', 'euc-jp', 'euc-kr', 'gb18030', 'gbk', 'iso-2022-jp', 'shift_jis']

export function createDecoder(label: string, options: DecoderOptions): Decoder {
  const encoding = lite.normalizeEncoding(label)
  if (!encoding || encoding === 'replacement') throw new RangeError(`The "${label}" encoding is not supported`)
  const library = MULTI_BYTE.includes(encoding) ? load<typeof import('./encoding-cjk.ts')>('web/encoding-cjk') : lite
  return new library.TextDecoder(encoding, options)
}
