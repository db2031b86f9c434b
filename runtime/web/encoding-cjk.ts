// The multi-byte encodings, apart because their tables are large.
export { TextDecoder } from '@exodus/bytes/encoding.js'
