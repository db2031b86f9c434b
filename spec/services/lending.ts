import assert from 'node:assert/strict'
import { execFile } from 'node:child_process'
import { randomUUID } from 'node:crypto'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { promisify } from 'node:util'
import { connect } from '@nats-io/transport-node'
import { startLender } from '../../scripts/service-nats.ts'
import { createSandbox } from '../../src/index.ts'
import { natsWorkers } from '../../src/nats.ts'
import { gate, isAlive, withTools } from '../support.ts'

export const url = process.env.ISOLET_NATS_URL
assert.ok(url, 'These specs need a server. Run them with `npm run test:services`.')

export const root = join(import.meta.dirname, '../..')
export const login = { servers: new URL(url).host, token: new URL(url).username }
export const run = (file, args, options = {}) => promisify(execFile)(file, args, { timeout: 60_000, ...options })

/** A subject of the test's own on the shared server, with all that the test makes there undone at its end. */
export async function onSubject(t) {
  const subject = `specs.${randomUUID()}`
  const made = new AsyncDisposableStack()
  t.after(() => made.disposeAsync())
  const connection = await connect(login)
  made.defer(() => connection.close())
  return {
    subject,
    connection,
    lend: async (workers = 4) => made.use(await startLender(url, '--subject', subject, '--workers', String(workers))),
    borrow: (options = {}, through = connection) =>
      made.use(createSandbox({ remote: natsWorkers(through, { subject }), ...options })),
  }
}

/** Starts a run that pays, waits to be let go and pays again. `finish` checks that it paid once each time. */
export async function halfway(sandbox, more = {}) {
  const { tool, entered, open } = gate()
  const paid = []
  const outcome = sandbox.execute({
    code: `const first = await tools.pay(1); console.log('paid'); await tools.wait(); return [first, await tools.pay(2)]`,
    ...withTools({ pay: (amount) => paid.push(amount), wait: tool }, more),
  })
  assert.equal(await Promise.race([entered, outcome]), undefined)
  return {
    pid: sandbox.stats().workers.find(({ runs }) => runs > 0).pid,
    outcome,
    paid,
    open,
    async finish() {
      open()
      const { result, error, logs } = await outcome
      assert.deepEqual([error, result, logs.length, paid], [undefined, [1, 2], 1, [1, 2]])
    },
  }
}

export async function untilGone(pid, limit = 10_000) {
  for (const end = Date.now() + limit; isAlive(pid); await sleep(200)) assert.ok(Date.now() < end, `${pid} still runs`)
}

/** The connection, with each message passing through `outgoing` or `incoming`, which drop it by giving nothing. */
export const tampered = (connection, { outgoing = (data) => data, incoming = (data) => data }) => ({
  get info() {
    return connection.info
  },
  status: () => connection.status(),
  isClosed: () => connection.isClosed(),
  publish(subject, data, options) {
    const passed = outgoing(data, subject)
    if (passed) connection.publish(subject, passed, options)
  },
  subscribe: (subject, { callback }) =>
    connection.subscribe(subject, {
      callback(error, message) {
        const data = incoming(Buffer.from(message.data), subject)
        if (data) callback(error, { subject: message.subject, data })
      },
    }),
})
