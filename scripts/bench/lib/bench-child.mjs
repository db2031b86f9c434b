// One peer, one process: a first result, then the named workloads.
import { pathToFileURL } from 'node:url'
import { send } from './children.mjs'
import { trivial, workloads } from './workloads.mjs'

const [path, ...names] = process.argv.slice(2)
const adapter = await import(pathToFileURL(path))
const peer = await adapter.start()
await trivial(peer)
await send({ ready: true })
for (const name of names) {
  await send(
    await workloads[name](peer, adapter.start).then(
      (samples) => ({ name, samples }),
      (error) => ({ name, error: error.message }),
    ),
  )
}
await peer.close()
process.exit(0)
