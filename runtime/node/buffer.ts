import { load } from '../core.ts'
import { atob, btoa } from '../web/base64.ts'
import { Buffer } from '../web/buffer.ts'

const blobs = (): typeof import('../web/blob.ts') => load('web/blob')
/** The most that the `buffer` package allocates. */
const kMaxLength = 2 ** 31 - 1

export default {
  Buffer,
  atob,
  btoa,
  kMaxLength,
  constants: { MAX_LENGTH: kMaxLength, MAX_STRING_LENGTH: 2 ** 29 - 24 },
  get Blob() {
    return blobs().Blob
  },
  get File() {
    return blobs().File
  },
}
