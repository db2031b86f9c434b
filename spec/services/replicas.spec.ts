import assert from 'node:assert/strict'
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { join } from 'node:path'
import { createInterface } from 'node:readline'
import { it } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import pg from 'pg'
import { toolContext } from '../../src/index.ts'
import { postgresStore } from '../../src/postgres.ts'
import { sandboxFor, suspendIfNeeded } from '../suspending.ts'

const connectionString = process.env.ISOLET_POSTGRES_URL
assert.ok(connectionString, 'These specs need a server. Run them with `npm run test:services`.')

const SEED = Number(process.env.ISOLET_SEED ?? 1)
const RUNS = 200
const KILLS = 20
const ISOLATIONS = ['process', 'process', 'inline', 'inline']
const UNKNOWN = 'ToolOutcomeUnknownError'
const STEPS = 6
const PROGRAM = `const named = (call) => call.catch((error) => error.name)
  const steps = [await bank.note(0), await named(bank.pay(1))]
  console.log('paid')
  steps.push(...await Promise.all([bank.note(2), bank.note(3), bank.pay(4)].map(named)))
  return [...steps, await named(bank.note(5))]`

/** Gives whole numbers below a bound. */
function seeded(seed) {
  let state = seed
  return (bound) => {
    state = (Math.imul(state, 1_664_525) + 1_013_904_223) >>> 0
    return Math.floor((state / 2 ** 32) * bound)
  }
}

/** Keeps four replicas going. After every few effects one of them is killed, and another takes its place. */
function startReplicas(schema) {
  const random = seeded(SEED)
  const tally = { kills: 0, crashes: 0 }
  const exits = []
  const nextGap = () => 10 + random(50)
  let gap = nextGap()

  function start(isolation) {
    const child = spawn(process.execPath, [join(import.meta.dirname, 'replica.ts'), schema, isolation], {
      stdio: ['pipe', 'pipe', 'inherit'],
    })
    exits.push(once(child, 'exit').then(() => child.killed || tally.crashes++))
    createInterface(child.stdout).on('line', onEffect)
    return child
  }

  function onEffect() {
    if (tally.kills === KILLS || --gap > 0) return
    const victim = random(replicas.length)
    replicas[victim].kill('SIGKILL')
    replicas[victim] = start(ISOLATIONS[victim])
    tally.kills++
    gap = nextGap()
  }

  const replicas = ISOLATIONS.map(start)
  function stop() {
    gap = Infinity
    for (const child of replicas) child.kill('SIGKILL')
    return Promise.all(exits)
  }
  return { tally, stop }
}

it(`makes no call twice and ends every run, while replicas race and are killed (seed ${SEED})`, {
  timeout: 180_000,
}, async (t) => {
  const schema = `s${crypto.randomUUID().replaceAll('-', '')}`
  const pool = new pg.Pool({ connectionString, options: `-c search_path=${schema}` })
  t.after(() => pool.end())
  const rows = async (text, ...values) => (await pool.query(text, values)).rows
  // No keys, so that a repeated effect shows as a second row.
  await pool.query(`CREATE SCHEMA ${schema};
    CREATE TABLE runs (run_id text, call_id text);
    CREATE TABLE effects (run_id text, call_id text, step int);
    CREATE TABLE outcomes (run_id text, outcome json)`)

  async function note(step) {
    await rows('INSERT INTO effects VALUES ($1, $2, $3)', toolContext().runId, toolContext().callId, step)
    return step
  }
  const sandbox = sandboxFor(t, {
    store: postgresStore(pool),
    providers: [{ name: 'bank', tools: { note, pay: { needsApproval: true, execute: note } } }],
    approve: suspendIfNeeded,
  })
  for (let count = 0; count < RUNS; count++) {
    const { suspended } = await sandbox.execute({ code: PROGRAM })
    await rows('INSERT INTO runs VALUES ($1, $2)', suspended.runId, suspended.pending[0].callId)
  }

  const { tally, stop } = startReplicas(schema)
  try {
    while (tally.crashes === 0 && (await rows('SELECT DISTINCT run_id FROM outcomes')).length < RUNS)
      await sleep(250, undefined, { signal: t.signal })
  } finally {
    await stop()
  }
  assert.deepEqual(tally, { kills: KILLS, crashes: 0 })

  const byRun = async (table) => Map.groupBy(await rows(`SELECT * FROM ${table}`), (row) => row.run_id)
  const [effects, outcomes] = [await byRun('effects'), await byRun('outcomes')]
  let unknown = 0
  for (const [runId, answers] of outcomes) {
    const { result, ...rest } = await sandbox.resume({ runId })
    assert.deepEqual([result?.length, rest], [STEPS, { logs: [{ level: 'log', text: 'paid' }] }])
    for (const { outcome } of answers) assert.deepEqual(outcome, { result, ...rest })
    for (const [step, answer] of result.entries()) {
      const made = effects.get(runId).filter((effect) => effect.step === step).length
      if (answer === UNKNOWN) assert.ok(made <= 1, `step ${step} of ${runId} was made ${made} times`)
      else assert.deepEqual({ runId, answer, made }, { runId, answer: step, made: 1 })
    }
    unknown += result.filter((answer) => answer === UNKNOWN).length
  }
  assert.deepEqual(await rows('SELECT call_id FROM effects GROUP BY 1 HAVING count(*) > 1'), [])
  assert.ok(unknown > 0, 'no replica was killed during a call')
  t.diagnostic(`${unknown} of ${RUNS * STEPS} calls were cut off by a kill`)
})
