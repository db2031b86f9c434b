// Sound runs from two callers on three lenders, while lenders are killed or stopped and the broker is restarted. Exits
// with 1 if a run fails or differs, a call or a log line is repeated or missing, or a worker is left behind.
//
//   npm run soak:nats -- [runs] [--mishaps N]
import { type ChildProcess, execFileSync } from 'node:child_process'
import { once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { isDeepStrictEqual, parseArgs } from 'node:util'
import { connect } from '@nats-io/transport-node'
import { createSandbox, type Sandbox } from '../src/index.ts'
import { natsWorkers } from '../src/nats.ts'
import { startBroker, startLender } from './service-nats.ts'
import { stopChild } from './service-support.ts'

const CALLERS = 2
const LENDERS = 3
/** Runs that each caller has under way. */
const AT_ONCE = 16
/** In bytes: more than one message holds. Every hundredth run sends this much and gets it back. */
const LARGE = 1_500_000
const MISHAPS = ['kills', 'restarts', 'kills', 'stops'] as const

const { values, positionals } = parseArgs({ allowPositionals: true, options: { mishaps: { type: 'string' } } })
const [total, planned] = [Number(positionals[0] ?? 20_000), Number(values.mishaps ?? 40)]
if (![total, planned].every((count) => Number.isInteger(count) && count > 0))
  throw new Error('The numbers of runs and of mishaps must be whole numbers from 1.')

const tally = { runs: 0, lost: 0, calls: 0, repeated: 0, kills: 0, stops: 0, restarts: 0, workers: 0, leftBehind: 0 }
const pids = new Set<number>()
let started = 0

async function runOne(sandbox: Sandbox, id: number): Promise<void> {
  const size = id % 100 === 0 ? LARGE : 10
  const made = new Map<number, number>()
  async function step(place: number, drawn: number, bytes: Uint8Array): Promise<Uint8Array | undefined> {
    tally.calls++
    if (made.has(place)) tally.repeated++
    made.set(place, drawn)
    await sleep(Math.random() * 10)
    return bytes
  }
  const { result, error, logs } = await sandbox.execute({
    code: `const drawn = Math.random()
      const { length } = await tools.step(0, drawn, new Uint8Array(${size}))
      console.log('run', ${id})
      await Promise.all([1, 2].map((place) => tools.step(place, drawn)))
      return [${id}, length, drawn]`,
    providers: [{ name: 'tools', tools: { step } }],
  })
  tally.runs++
  const draws = [0, 1, 2].map((place) => made.get(place))
  if (logs.length === 1 && draws.every((drawn) => isDeepStrictEqual(result, [id, size, drawn]))) return
  if (++tally.lost <= 10) console.error(`Run ${id}:`, error ?? { result, logs, draws })
}

function stillRunning(): number {
  const rows = execFileSync('ps', ['-A', '-o', 'pid=,args='], { encoding: 'utf8' }).split('\n')
  return rows.filter((row) => pids.has(Number.parseInt(row, 10)) && row.includes('sandbox-worker')).length
}

async function soak(): Promise<void> {
  await using cleanup = new AsyncDisposableStack()
  const broker = cleanup.use(await startBroker())
  const newLender = async (): Promise<ChildProcess> => cleanup.use(await startLender(broker.address, '--workers', '2'))
  const lenders = await Promise.all(Array.from({ length: LENDERS }, newLender))
  const sandboxes = await Promise.all(
    Array.from({ length: CALLERS }, async () => {
      const connection = await connect({ servers: broker.address, maxReconnectAttempts: -1 })
      cleanup.defer(() => connection.close())
      return cleanup.use(createSandbox({ remote: natsWorkers(connection), workers: 3 }))
    }),
  )

  async function causeMishaps(): Promise<void> {
    for (let turn = 0; turn < planned; turn++) {
      while (tally.runs < ((turn + 1) * total) / (planned + 1)) await sleep(5)
      const mishap = MISHAPS[turn % MISHAPS.length] ?? 'kills'
      tally[mishap]++
      if (mishap === 'restarts') await broker.stop().then(broker.start)
      else {
        const [lender] = lenders.splice(Math.floor(Math.random() * LENDERS), 1) as [ChildProcess]
        lender.kill(mishap === 'kills' ? 'SIGKILL' : 'SIGTERM')
        lenders.push((await Promise.all([newLender(), once(lender, 'exit')]))[0])
      }
    }
  }

  async function keepRunning(sandbox: Sandbox): Promise<void> {
    while (started < total) {
      await runOne(sandbox, ++started)
      for (const { pid } of sandbox.stats().workers) pids.add(pid)
    }
  }

  const clients = sandboxes.flatMap((sandbox) => Array.from({ length: AT_ONCE }, () => keepRunning(sandbox)))
  await Promise.all([causeMishaps(), ...clients])
  await Promise.all(sandboxes.map((sandbox) => sandbox.close()))
  for (let tries = 0; tries < 50 && stillRunning() > 0; tries++) await sleep(100)
  tally.workers = pids.size
  tally.leftBehind = stillRunning()
  await Promise.all(lenders.map((lender) => stopChild(lender, 'SIGTERM')))
}

await soak()
console.log(JSON.stringify({ ...tally, seconds: Math.round(performance.now() / 1000) }))
process.exitCode = tally.lost + tally.repeated + tally.leftBehind > 0 ? 1 : 0
