// Loaded ahead of every spec. Most of the specs' time goes into starting processes, so this makes that cheap.
import { enableCompileCache, registerHooks } from 'node:module'
import { join } from 'node:path'

enableCompileCache(join(import.meta.dirname, '../node_modules/.cache/specs'))

// Workers are the package's bundle, which starts in less than half the time of the source. The package check runs that.
const built = JSON.stringify(new URL('../dist/index.js', import.meta.url))
const hooks = registerHooks({
  load(url, context, next) {
    const loaded = next(url, context)
    if (!url.endsWith('/src/link-process-args.ts')) return loaded
    hooks.deregister()
    return { ...loaded, source: `${loaded.source}\nimport.meta.url = ${built}` }
  },
})
