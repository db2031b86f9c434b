// Each probe performs a behaviour, because a build that ignores an option looks like one that honours it.
// isolet redirects import() itself, and probes the callback as the mark of version 7.0.2.
import type IsolatedVM from 'isolated-vm'
import { describeError, unavailable } from './shared-errors.ts'

const PROBE_TIMEOUT = 5000

/** Rejects with one sentence that names every behaviour this build of the addon lacks. */
export async function probeEngine(ivm: typeof IsolatedVM): Promise<void> {
  const imported = Promise.withResolvers<boolean>()
  const rejected = Promise.withResolvers<boolean>()
  const isolate = new ivm.Isolate({
    importModuleDynamically: () => {
      imported.resolve(true)
      return new Promise(() => {})
    },
    onUnhandledRejection: () => rejected.resolve(true),
  })
  const context = isolate.createContextSync()

  const probes: Record<string, () => Promise<boolean>> = {
    'answer import() through the embedder callback': async () => {
      // Without the callback V8 rejects the import, so there is no need to wait out the deadline.
      const refused = context.eval('import("probe")', { filename: 'probe', promise: true })
      return Promise.race([imported.promise, refused.then(() => false)])
    },
    'report an unhandled rejection to the embedder': async () => {
      await context.eval('Promise.reject(0); 0')
      await context.eval('0')
      return rejected.promise
    },
    'settle evaluate once a module has finished': async () => {
      const module = await isolate.compileModule('await later(); globalThis.finished = true')
      await context.global.set('later', new ivm.Callback(() => {}, { async: true }))
      await module.instantiate(context, () => module)
      await module.evaluate({ promise: true })
      return (await context.global.get('finished')) === true
    },
  }

  const deadline = Promise.withResolvers<boolean>()
  const timer = setTimeout(deadline.resolve, PROBE_TIMEOUT, false)
  let cause = ''
  const attempt = (probe: () => Promise<boolean>): Promise<boolean> =>
    Promise.race([probe(), deadline.promise]).catch((error) => {
      cause ||= ` (${describeError(error).message})`
      return false
    })
  const passed = await Promise.all(Object.values(probes).map(attempt))
  clearTimeout(timer)
  isolate.dispose()
  const missing = Object.keys(probes).filter((_, index) => !passed[index])
  if (missing.length > 0) {
    throw unavailable(`This isolated-vm does not ${missing.join(', or ')}${cause}; install isolated-vm 7.0.2 or later.`)
  }
}
