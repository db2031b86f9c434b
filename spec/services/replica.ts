// One replica of a service. It approves and resumes every run that has no outcome yet, and prints a line for each effect.
//
//   node spec/services/replica.ts <schema> <isolation>
import { setTimeout as sleep } from 'node:timers/promises'
import { createSandbox, toolContext } from 'isolet'
import { postgresStore } from 'isolet/postgres'
import pg from 'pg'

const AT_ONCE = 4

const [schema, isolation] = process.argv.slice(2)
const pool = new pg.Pool({ connectionString: process.env.ISOLET_POSTGRES_URL, options: `-c search_path=${schema}` })

async function effect(step) {
  const { runId, callId } = toolContext()
  await pool.query('INSERT INTO effects VALUES ($1, $2, $3)', [runId, callId, step])
  console.log(callId)
  // Time to be killed in, after the effect and before its answer.
  await sleep(10)
  return step
}

const sandbox = createSandbox({
  isolation,
  workers: 1,
  store: postgresStore(pool),
  providers: [{ name: 'bank', tools: { note: effect, pay: { needsApproval: true, execute: effect } } }],
  approve: ({ needsApproval }) => (needsApproval ? 'suspend' : true),
})

async function advance({ run_id: runId, call_id: callId }) {
  let outcome = await sandbox.resume({ runId, decisions: { [callId]: true } })
  while (outcome.suspended) {
    const decisions = Object.fromEntries(outcome.suspended.pending.map((call) => [call.callId, true]))
    outcome = await sandbox.resume({ runId, decisions })
  }
  if (outcome.failure?.code !== 'CONFLICT')
    await pool.query('INSERT INTO outcomes VALUES ($1, $2)', [runId, JSON.stringify(outcome)])
}

// It must not outlive a spec that is itself killed.
process.stdin.on('end', () => process.kill(process.pid, 'SIGKILL')).resume()

for (; ; await sleep(250)) {
  // Every replica takes them in the same order, so that they collide.
  const { rows } = await pool.query('SELECT * FROM runs WHERE run_id NOT IN (SELECT run_id FROM outcomes) ORDER BY 1')
  const work = async () => {
    while (rows.length > 0) await advance(rows.shift())
  }
  await Promise.all(Array.from({ length: AT_ONCE }, work))
}
