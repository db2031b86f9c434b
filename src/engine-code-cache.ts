// V8's compiled form of the large scripts that runs share. It holds no state of any run.
import type IsolatedVM from 'isolated-vm'

/** Bytes for the whole process; the least recently used go first. */
const CAPACITY = 32 * 1024 * 1024
/** Below this many characters, compiling is as quick as hashing. */
const WORTH_CACHING = 2048

type Blob = IsolatedVM.ExternalCopy<ArrayBuffer>

const blobs = new Map<string, { blob: Blob; size: number }>()
let total = 0

function evict(key: string): void {
  total -= blobs.get(key)?.size ?? 0
  blobs.get(key)?.blob.release()
  blobs.delete(key)
}

function store(key: string, blob: Blob): void {
  const size = blob.copy().byteLength
  evict(key)
  blobs.set(key, { blob, size })
  total += size
  for (const oldest of blobs.keys()) {
    if (total <= CAPACITY) break
    evict(oldest)
  }
}

export async function compileCached(
  isolate: IsolatedVM.Isolate,
  source: string,
  origin: IsolatedVM.ScriptOrigin,
): Promise<IsolatedVM.Script> {
  if (source.length < WORTH_CACHING) return isolate.compileScript(source, origin)
  // V8 checks only a source's length against a blob, so the key must cover every character, lone surrogates too.
  const key = process
    .getBuiltinModule('node:crypto')
    .hash('sha256', source.isWellFormed() ? source : JSON.stringify([source]))
  const entry = blobs.get(key)
  if (entry && blobs.delete(key)) blobs.set(key, entry)
  const options = entry ? { cachedData: entry.blob } : { produceCachedData: true }
  const script: IsolatedVM.Script & { cachedData?: Blob; cachedDataRejected?: boolean } = await isolate.compileScript(
    source,
    { ...origin, ...options },
  )
  if (script.cachedDataRejected) evict(key)
  else if (script.cachedData) store(key, script.cachedData)
  return script
}
