import assert from 'node:assert/strict'
import { createSandbox, toolContext } from '../src/index.ts'

export const SLEEP = 'const sleep = (ms, value) => new Promise((resolve) => setTimeout(resolve, ms, value));'

export const suspendIfNeeded = ({ needsApproval }) => (needsApproval ? 'suspend' : true)

/** A request that gives every pending call the same decision. */
export const deciding = ({ suspended }, decision = true) => ({
  runId: suspended.runId,
  decisions: Object.fromEntries(suspended.pending.map(({ callId }) => [callId, decision])),
})

/** Run options with `bank.note(x)`, and `bank.pay(x)`, which needs approval. `made` lists their effects. */
export function openBank(tools = {}) {
  const made = []
  const callIds = []
  const effect = (name) => (value) => {
    callIds.push(toolContext().callId)
    made.push(`${name} ${value}`)
    return `${name} ${value} done`
  }
  const own = { note: effect('note'), pay: { needsApproval: true, execute: effect('pay') } }
  return {
    made,
    callIds,
    grant: { providers: [{ name: 'bank', tools: { ...own, ...tools } }], approve: suspendIfNeeded },
  }
}

/** A bank whose programs run in `first`, and are resumed in `second`. */
export function bankOn(first, second = first, tools = {}) {
  const bank = openBank(tools)
  const run = (code, more = {}) => first.execute({ code, ...bank.grant, ...more })
  const resume = (request, more = {}) => second.resume({ ...bank.grant, ...request, ...more })
  async function suspend(code, more = {}) {
    const outcome = await run(code, more)
    assert.equal(outcome.failure?.code, 'SUSPENDED', outcome.error)
    return outcome
  }
  async function finish(outcome, more = {}) {
    const { result, error, failure } = await resume(deciding(outcome), more)
    assert.equal(error, undefined, failure?.stack)
    return result
  }
  return { ...bank, run, resume, suspend, finish }
}

/** Puts a fixture's entries, in base64, into a store. */
export async function putBack(store, id, entries) {
  for (const [at, entry] of entries.entries())
    await store.append(id, at, Buffer.from(entry, 'base64'), Date.now() + 600_000)
}

/** A sandbox that lasts as long as the test. */
export function sandboxFor(test, options) {
  const sandbox = createSandbox({ isolation: 'inline', timeout: 20_000, ...options })
  test.after(sandbox.close)
  return sandbox
}

/** What a model reads of a suspension, through an adapter that cannot resume. */
export const cannotResume = (names) =>
  `The program stopped before calls that need approval (${names}), which cannot be given here. Its other calls were made, so do not run the program again.`
