// What keeping the journal costs on each workload.
//
//   npm run bench:journal -- [--seconds 30] [--only calls,rows]
//
// A machine's speed drifts by more than that cost, so each run is compared with the one beside it in the same sandbox.
import { execFileSync } from 'node:child_process'
import { randomInt } from 'node:crypto'
import { parseArgs } from 'node:util'
import { start } from './adapters/isolet.mjs'
import { setUp } from './lib/set-up.mjs'
import { workloads } from './lib/workloads.mjs'

const { values: flags } = parseArgs({
  options: { seconds: { type: 'string', default: '30' }, only: { type: 'string' } },
})
const ARMS = [{}, { journalLimit: 0 }]
const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1]

/** In ms: for each arm, in the order they were taken. */
let times

/** Each pair is in a random order, since garbage collection has a rhythm that a fixed one falls in with. */
const nextArm = () => (times[0].length === times[1].length ? randomInt(2) : Number(times[0].length > times[1].length))

async function timed(work) {
  const arm = nextArm()
  const began = performance.now()
  const outcome = await work(ARMS[arm])
  times[arm].push(performance.now() - began)
  return outcome
}

async function startAlternating(options) {
  const peer = await start(options)
  return { ...peer, run: (code, tools) => timed((arm) => peer.run(code, tools, arm)) }
}

const plain = await start()
const alternating = await startAlternating()
const measures = {
  ...Object.fromEntries(Object.entries(workloads).map(([name, go]) => [name, () => go(alternating, startAlternating)])),
  // Its runs overlap, so the arms take whole turns.
  async throughput() {
    for (const _ of ARMS) {
      const arm = nextArm()
      const { throughput } = await workloads.throughput({ run: (code, tools) => plain.run(code, tools, ARMS[arm]) })
      times[arm].push(1000 / throughput[0])
    }
  },
  async start() {
    const source = (arm) => `import { createSandbox } from 'isolet'
      process.exit((await createSandbox(${JSON.stringify(arm)}).execute({ code: '1' })).result - 1)`
    for (let index = 0; index < 4; index++)
      await timed((arm) => execFileSync(process.execPath, ['--input-type=module', '-e', source(arm)]))
  },
}

setUp()
console.log('| Workload | With, ms | Without, ms | Cost | Pairs |\n| --- | --- | --- | --- | --- |')
for (const [name, measure] of Object.entries(measures)) {
  if (flags.only && !flags.only.split(',').includes(name)) continue
  times = [[], []]
  for (const end = Date.now() + 1000 * flags.seconds; Date.now() < end; ) await measure()
  const ratios = times[0].slice(0, times[1].length).map((ms, index) => ms / times[1][index])
  const cost = `${(100 * median(ratios) - 100).toFixed(1)}%`
  console.log(`| ${[name, ...times.map((each) => median(each).toFixed(1)), cost, ratios.length].join(' | ')} |`)
}
await Promise.all([plain.close(), alternating.close()])
