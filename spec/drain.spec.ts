import assert from 'node:assert/strict'
import { describe, it } from 'node:test'
import { createSandbox } from '../src/index.ts'
import { gate, runScript, withTools } from './support.ts'

const LONG = { drain: 100_000 }

for (const isolation of ['process', 'inline']) {
  describe(`Draining (${isolation})`, () => {
    it('lets what is running, queued or being invoked finish, and refuses the rest', async () => {
      const [refund, inSession, invoked] = [gate(), gate(), gate()]
      const steps = []
      const tools = {
        refund: refund.tool,
        inSession: inSession.tool,
        invoked: invoked.tool,
        note: (step) => steps.push(step),
      }
      const sandbox = createSandbox({ isolation, workers: 1, runsPerWorker: 3, ...withTools(tools) })
      const { executionId } = await sandbox.execute({
        code: 'return { async fetch() { return new Response(await tools.invoked()) } }',
        retainHandles: true,
      })
      const request = () => ({ executionId, request: new Request('http://app/') })
      const response = sandbox.invoke(request())
      const runs = [
        sandbox.execute({ code: 'await tools.refund(); await tools.note("mail"); return 1' }),
        sandbox.execute({ code: 'const x = await tools.inSession(); x', session: 's' }),
        sandbox.execute({ code: 'x + 1', session: 's' }),
      ]
      await Promise.all([refund.entered, inSession.entered, invoked.entered])
      runs.push(sandbox.execute({ code: '4' }))
      assert.equal(sandbox.stats().queued, 1)

      const closed = sandbox.close(LONG)
      assert.equal((await sandbox.execute({ code: '1' })).failure.code, 'CLOSED')
      assert.equal((await sandbox.resume({ runId: 'any' })).failure.code, 'CLOSED')
      await assert.rejects(sandbox.invoke(request()), { code: 'CLOSED' })
      await assert.rejects(sandbox.ready(), { code: 'CLOSED' })
      refund.open()
      inSession.open(2)
      assert.deepEqual(
        (await Promise.all(runs)).map(({ result }) => result),
        [1, 2, 3, 4],
      )
      invoked.open('served')
      assert.equal(await (await response).text(), 'served')
      await closed
      assert.deepEqual(steps, ['mail'])
      assert.deepEqual(sandbox.stats(), { workers: [], running: 0, queued: 0, retained: 0, sessions: 0 })
    })
  })
}

describe('A drain', () => {
  async function outcomeAfter(...args) {
    const wait = gate()
    const { execute, close } = createSandbox({ isolation: 'inline' })
    const run = execute({ code: 'await tools.wait()', ...withTools({ wait: wait.tool }) })
    await wait.entered
    await Promise.all(args.map((arg) => close(arg)))
    return (await run).failure.code
  }

  it('ends what is left when its time is up', async () => {
    assert.equal(await outcomeAfter({ drain: 20 }), 'CLOSED')
  })

  it('can be shortened, but not lengthened', async () => {
    assert.equal(await outcomeAfter({ drain: Infinity }, undefined), 'CLOSED')
    assert.equal(await outcomeAfter({ drain: 20 }, { drain: Infinity }), 'CLOSED')
  })

  it('is not started by what a listener is given', async () => {
    for (const arg of ['SIGTERM', 100_000, new Event('close'), null, { drain: '100000' }, { drain: Number.NaN }])
      assert.equal(await outcomeAfter(arg), 'CLOSED')
  })

  it('does not keep the process alive once the runs have ended', async () => {
    const { stdout } = await runScript(`const { execute, close } = createSandbox()
      const run = execute({ code: '6 * 7' })
      await close({ drain: 1e6 })
      console.log((await run).result)`)
    assert.equal(stdout, '42\n')
  })
})
