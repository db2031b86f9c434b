// V8's compiled form of the large scripts that runs share. It holds no state of any run.
import type IsolatedVM from 'isolated-vm'
import { createCache } from './shared-cache.ts'

/** Bytes for the whole process. */
const CAPACITY = 32 * 1024 * 1024
/** Below this many characters, compiling is as quick as loading. */
const WORTH_CACHING = 2048

type Blob = IsolatedVM.ExternalCopy<ArrayBuffer>

const blobs = createCache<string, Blob>(CAPACITY, (blob) => blob.release())

export async function compileCached(
  isolate: IsolatedVM.Isolate,
  source: string,
  origin: IsolatedVM.ScriptOrigin,
): Promise<IsolatedVM.Script> {
  if (source.length < WORTH_CACHING) return isolate.compileScript(source, origin)
  // V8 checks only a source's length against a blob, so the key is the whole of it.
  const cachedData = blobs.get(source)
  const options = cachedData ? { cachedData } : { produceCachedData: true }
  const script: IsolatedVM.Script & { cachedData?: Blob; cachedDataRejected?: boolean } = await isolate.compileScript(
    source,
    { ...origin, ...options },
  )
  if (script.cachedDataRejected) blobs.delete(source)
  else if (script.cachedData) blobs.set(source, script.cachedData, source.length + script.cachedData.copy().byteLength)
  return script
}
