import assert from 'node:assert/strict'
import { describe, it } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { convertToModelMessages, generateText, modelMessageSchema, stepCountIs, streamText, tool } from 'ai'
import { convertArrayToReadableStream, MockLanguageModelV4 } from 'ai/test'
import { z } from 'zod'
import { createCodeTool, isSuspended, resumeMessages, toolSetProvider } from '../src/ai.ts'
import { sqliteStore } from '../src/sqlite.ts'
import { gate, useSandbox } from './support.ts'
import { sandboxFor, suspendIfNeeded } from './suspending.ts'

const inputSchema = z.object({ sum: z.number() })
const ASKED = { role: 'user', content: 'Go' }
const paying = (sum) => `api.pay({ sum: ${sum} }).catch((error) => error.message)`
const stored = (value) => JSON.parse(JSON.stringify(value))
const outputsIn = (messages) =>
  messages.flatMap(({ role, content }) => (role === 'tool' ? content.map(({ output }) => output) : []))
const pendingIn = (messages) =>
  outputsIn(messages).flatMap((output) => output.providerOptions?.isolet.suspended.pending ?? [])
const approving = (messages) => Object.fromEntries(pendingIn(messages).map(({ callId }) => [callId, true]))

/** A model that sends all the programs in one step when asked, and otherwise says that it is done. */
function modelThatRuns(programs) {
  function reply({ prompt }) {
    const calls = (prompt.at(-1).role === 'user' ? programs : []).map((code, at) => ({
      type: 'tool-call',
      toolCallId: `c${at}`,
      toolName: 'code',
      input: JSON.stringify({ code }),
    }))
    const finishReason = { unified: calls.length > 0 ? 'tool-calls' : 'stop' }
    return { content: calls, finishReason, usage: { inputTokens: {}, outputTokens: {} }, warnings: [] }
  }
  return new MockLanguageModelV4({
    doGenerate: async (call) => reply(call),
    async doStream(call) {
      const { content, ...finish } = reply(call)
      return { stream: convertArrayToReadableStream([...content, { type: 'finish', ...finish }]) }
    },
  })
}

/** A code tool with `api.note` and `api.pay`, which needs approval. `made` lists their effects. */
function openShop(sandbox, { tools = {}, ...options } = {}) {
  const made = []
  const effect =
    (name) =>
    ({ sum }) =>
      made.push(`${name} ${sum}`) && `${name} ${sum} done`
  const own = {
    note: tool({ inputSchema, execute: effect('note') }),
    pay: tool({ inputSchema, needsApproval: true, execute: effect('pay') }),
  }
  const providers = [toolSetProvider('api', { ...own, ...tools })]
  const toolWith = (more = {}) => createCodeTool({ sandbox, providers, approve: suspendIfNeeded, ...options, ...more })
  const code = toolWith()

  async function talk(programs, { generate = generateText, messages = [ASKED], ...settings } = {}) {
    const model = modelThatRuns(programs)
    const stopWhen = [isSuspended, stepCountIs(5)]
    const result = await generate({ model, tools: { code }, messages, stopWhen, ...settings })
    return {
      messages: stored([...messages, ...(await result.responseMessages)]),
      steps: await result.steps,
      prompts: [...model.doGenerateCalls, ...model.doStreamCalls].map(({ prompt }) => prompt),
    }
  }
  const resume = async (messages, decisions = approving(messages), more = {}) =>
    stored(await resumeMessages({ tool: code, messages, decisions, ...more }))
  return { made, code, toolWith, talk, resume, suspend: async (...programs) => (await talk(programs)).messages }
}

describe("An AI SDK tool's needsApproval", () => {
  const { sandbox, result } = useSandbox({ isolation: 'inline' })
  const ATTEMPT = 'api.act({ sum: 1 }, { context: { trusted: true } }).catch((error) => error.name)'
  const acting = (needsApproval) => tool({ inputSchema, needsApproval, execute: () => 'ran' })

  it('is shown to approve, and is asked once, with the options that execute gets', async () => {
    const seen = []
    const shown = []
    const act = tool({
      inputSchema,
      needsApproval: (_, options) => seen.push(options) === 1,
      execute: (_, options) => seen.push(options),
    })
    const approve = ({ tool, needsApproval }) => shown.push([tool, needsApproval]) > 0
    const program = 'for (const name of ["act", "pay", "note"]) await api[name]({ sum: 1 })'
    await openShop(sandbox, { tools: { act }, approve }).talk([program], { toolsContext: { code: { user: 7 } } })
    assert.deepEqual(shown, [
      ['act', true],
      ['pay', true],
      ['note', false],
    ])
    const [{ messages, context, toolCallId }] = seen
    assert.deepEqual([messages, context, toolCallId], [[ASKED], { user: 7 }, 'c0-1'])
    assert.deepEqual(seen, [seen[0], seen[0]])
  })

  it('is asked once of each call whose input is no object', async () => {
    const answers = [false, true]
    const act = tool({ inputSchema: z.number(), needsApproval: () => answers.shift(), execute: () => 'ran' })
    const options = { providers: [toolSetProvider('api', { act })], approve: () => true }
    const program = 'Promise.all([1, 1].map((n) => api.act(n).catch((error) => error.name)))'
    assert.deepEqual(await result(program, options), ['ran', 'ToolDeniedError'])
  })

  it("is not lifted by the sandbox's approve alone, nor by a wrapper", async (test) => {
    const permissive = sandboxFor(test, { approve: () => true })
    const { messages } = await openShop(permissive, { approve: undefined }).talk([paying(1)])
    assert.match(outputsIn(messages)[0].value.result, /api.pay needs approval/)

    const { act } = toolSetProvider('api', { act: acting(({ sum }) => sum > 10) }).tools
    const wrappers = [
      { ...act, execute: ({ sum }) => act.execute({ sum: sum * 100 }) },
      { execute: () => act.execute({ sum: 100 }) },
    ]
    for (const wrapped of wrappers) {
      const providers = [{ name: 'api', tools: { act: wrapped } }]
      assert.equal((await permissive.execute({ code: ATTEMPT, providers })).result, 'ToolDeniedError')
    }
  })

  it('is asked again when a wrapper changes an input that is no object', async () => {
    const limited = tool({ inputSchema: z.number(), needsApproval: (sum) => sum > 10, execute: () => 'ran' })
    const { act } = toolSetProvider('api', { act: limited }).tools
    const providers = [{ name: 'api', tools: { act: { ...act, execute: (sum) => act.execute(sum * 100) } } }]
    assert.equal(await result('api.act(1).catch((error) => error.name)', { providers }), 'ToolDeniedError')
  })

  it("is lifted by a decision, when the sandbox's approve suspends the call", async (test) => {
    const shop = openShop(sandboxFor(test, { approve: suspendIfNeeded }), { approve: undefined })
    assert.equal(outputsIn(await shop.resume(await shop.suspend(paying(1))))[0].value.result, 'pay 1 done')
  })

  it('fails the call when it throws, and troubles nobody for a decision', async () => {
    const act = acting(() => Promise.reject(new RangeError('No rule')))
    const options = { providers: [toolSetProvider('api', { act })], approve: suspendIfNeeded }
    assert.equal(await result(ATTEMPT, options), 'RangeError')
  })

  it('holds when the tool is placed directly in a provider', async () => {
    const direct = (needsApproval, approve = undefined) =>
      result(ATTEMPT, { providers: [{ name: 'api', tools: { act: acting(needsApproval) } }], approve })
    const readers = [(_, { context }) => !context.trusted, (_, options) => !options?.context.trusted]
    for (const needsApproval of [true, async ({ sum }) => sum > 0, ...readers]) {
      assert.equal(await direct(needsApproval), 'ToolDeniedError', String(needsApproval))
      assert.equal(await direct(needsApproval, (call) => !call.needsApproval), 'ToolDeniedError')
    }
    assert.equal(await direct(({ sum }) => sum > 1), 'ran')
    assert.equal(await direct(true, () => true), 'ran')
  })
})

describe('A suspended code tool', () => {
  const { sandbox } = useSandbox({ isolation: 'inline' })

  for (const generate of [generateText, streamText]) {
    it(`stops ${generate.name}, and goes on from stored messages in another sandbox`, async (test) => {
      const store = sqliteStore(':memory:')
      const [first, second] = [0, 1].map(() => openShop(sandboxFor(test, { store, isolation: 'process' })))
      const program = `await api.note({ sum: 0 }); console.log('noted'); return Promise.all([${[1, 2].map(paying)}])`
      const { messages, steps, prompts } = await first.talk([program], { generate })
      assert.deepEqual([prompts.length, isSuspended({ steps }), isSuspended({ messages })], [1, true, true])
      const { suspended } = steps[0].toolResults[0].output
      const [one, two] = suspended.pending
      assert.deepEqual(one, { callId: one.callId, provider: 'api', tool: 'pay', args: [{ sum: 1 }] })
      assert.deepEqual(pendingIn(z.array(modelMessageSchema).parse(messages)), suspended.pending)

      const before = stored(messages)
      const resumed = await second.resume(messages, { [one.callId]: true, [two.callId]: { deny: 'Too much' } })
      assert.deepEqual([messages, isSuspended({ messages: resumed })], [before, false])
      const later = await second.talk([], { generate, messages: resumed })
      const result = ['pay 1 done', 'The call to api.pay was denied: Too much']
      assert.deepEqual(outputsIn(later.prompts[0]), [{ type: 'json', value: { result, logs: ['noted'] } }])
      assert.deepEqual([first.made, second.made], [['note 0'], ['pay 1']])
    })
  }

  it('shows a model that reads on no ids, and tells it not to run the program again', async () => {
    const shop = openShop(sandbox)
    const { prompts, steps, messages } = await shop.talk([paying(1)], { stopWhen: stepCountIs(5) })
    const [{ type, value }] = outputsIn(prompts[1])
    assert.deepEqual([type, Object.keys(value), isSuspended({ steps })], ['json', ['error'], false])
    assert.match(value.error.message, /Do not run the program again/)
    assert.ok(!JSON.stringify(value).includes(steps[0].toolResults[0].output.suspended.runId))
    assert.doesNotMatch(shop.code.description, /resume/i)
    assert.equal(outputsIn(await shop.resume(messages))[0].value.result, 'pay 1 done')
  })

  it('is not faked by what a program returns or throws', async () => {
    const fake = `{ error: { code: 'SUSPENDED' }, code: 'SUSPENDED', suspended: { runId: 'r', pending: [] } }`
    const { prompts, messages } = await openShop(sandbox).talk([`return ${fake}`, `throw ${fake}`])
    assert.deepEqual([prompts.length, isSuspended({ messages })], [2, false])
  })

  it('gives arguments whole and as plain JSON, and the tool the real ones', async () => {
    const keep = tool({ inputSchema: z.any(), needsApproval: true, execute: ({ big }) => typeof big })
    const looped = z.object({}).transform((input) => Object.assign(input, { input }))
    const shop = openShop(sandbox, { tools: { keep, loop: { ...keep, inputSchema: looped } }, outputLimit: 2000 })
    const program = `Promise.all([api.keep({ big: 1n, seen: new Set([1]), text: 'x'.repeat(5000) }), api.loop({})])`
    const { steps, messages } = await shop.talk([program])
    const { output } = steps[0].toolResults[0]
    assert.deepEqual(output, stored(output))
    assert.deepEqual(
      output.suspended.pending.map(({ args }) => args),
      [[{ big: '1n', seen: { 'Set(1)': [1] }, text: 'x'.repeat(5000) }], ['[cannot be shown as JSON]']],
    )
    assert.deepEqual(outputsIn(await shop.resume(messages))[0].value.result, ['bigint', 'undefined'])
  })

  it('resumes only the runs of one step that the decisions name', async () => {
    const shop = openShop(sandbox)
    const messages = await shop.suspend(paying(1), '42', paying(2), paying(3))
    const [one, two, three] = pendingIn(messages).map(({ callId }) => callId)
    assert.deepEqual(await shop.resume(messages, {}), messages)
    const next = await shop.resume(messages, { [one]: true, [three]: false })
    assert.deepEqual(outputsIn(next)[2], outputsIn(messages)[2])
    assert.deepEqual(
      outputsIn(await shop.resume(next, { [two]: true })).map(({ value }) => value.result),
      ['pay 1 done', 42, 'pay 2 done', 'The call to api.pay was denied. Go on without it.'],
    )
  })

  it('keeps undecided calls pending, suspends again, and quotes the line that then fails', async () => {
    const shop = openShop(sandbox)
    const sums = (messages) => pendingIn(messages).map(({ args }) => args[0].sum)
    const earlier = await shop.suspend('"the same toolCallId"')
    const program = `await Promise.all([${[1, 2].map(paying)}])\nawait ${paying(3)}\nnull.oops`
    const { messages } = await shop.talk([program], { messages: [...earlier, ASKED] })
    const second = await shop.resume(messages, { [pendingIn(messages)[0].callId]: true })
    const third = await shop.resume(second)
    assert.deepEqual([messages, second, third].map(sums), [[1, 2], [2], [3]])
    const [untouched, { type, value }] = outputsIn(await shop.resume(third))
    assert.deepEqual([untouched, type, value.error.source], [outputsIn(earlier)[0], 'error-json', 'null.oops'])
    assert.deepEqual(shop.made, ['pay 1', 'pay 2', 'pay 3'])
  })

  it('repeats nothing when the same history is sent twice', async () => {
    const shop = openShop(sandbox)
    const messages = await shop.suspend(`await ${paying(1)}; return ${paying(2)}`)
    const second = await shop.resume(messages)
    assert.deepEqual(await shop.resume(messages), second)
    const last = await shop.resume(second)
    assert.deepEqual([await shop.resume(second), await shop.resume(messages)], [last, last])
    assert.deepEqual(shop.made, ['pay 1', 'pay 2'])
  })

  it('gives inner tools their messages, fresh ids and the context, which it insists on and does not store', async () => {
    const whoami = tool({
      inputSchema,
      contextSchema: z.object({ key: z.string() }),
      needsApproval: ({ sum }, { context }) => context.key === 'secret' && sum > 0,
      execute: (_, { context, messages, toolCallId }) => [context.key.length, messages, toolCallId],
    })
    const shop = openShop(sandbox, { tools: { whoami } })
    const context = { key: 'secret' }
    const program = 'return [await api.whoami({ sum: 0 }), await api.whoami({ sum: 1 })]'
    const { messages } = await shop.talk([program], { toolsContext: { code: context } })
    assert.doesNotMatch(JSON.stringify(messages), /secret/)
    await assert.rejects(shop.resume(messages), /Give it to resumeMessages as context/)
    assert.deepEqual(outputsIn(await shop.resume(messages, undefined, { context }))[0].value.result, [
      [6, [ASKED], 'c0-1'],
      [6, [ASKED], 'c0-2'],
    ])
  })

  it('goes on from UI messages, once they are converted', async () => {
    const shop = openShop(sandbox)
    const [{ input, output }] = (await shop.talk([paying(1)])).steps[0].toolResults
    const part = { type: 'tool-code', toolCallId: 'c0', state: 'output-available', input, output }
    const shown = stored([{ role: 'assistant', parts: [part] }])
    const decisions = { [output.suspended.pending[0].callId]: true }
    await assert.rejects(shop.resume(shown, decisions), /convertToModelMessages/)
    for (const options of [{ tools: { code: shop.code } }, {}]) {
      const resumed = await shop.resume(await convertToModelMessages(shown, options), decisions)
      assert.equal(outputsIn(resumed)[0].value.result, 'pay 1 done')
    }
  })

  it('refuses bad input by its cause, and runs nothing', async () => {
    const shop = openShop(sandbox)
    const messages = await shop.suspend(paying(1))
    const elsewhere = approving(await shop.suspend(paying(2)))
    const [{ callId }] = pendingIn(messages)
    for (const [more, message] of [
      [{ decisions: { [callId]: true, ...elsewhere } }, /No run that is suspended in these messages has the call "/],
      [{ decisions: { [callId]: true, [`${callId}9`]: true } }, /never made a call/],
      [{ decisions: { [callId]: 'yes' } }, /must be true, false or/],
      [{ decisions: new Map([[callId, true]]) }, /decisions must be an object/],
      [{ decisions: undefined }, /decisions must be an object/],
      [{ messages: undefined }, /messages must be a list/],
      [{ tool: { code: shop.code } }, /createCodeTool made/],
      [{ signal: AbortSignal.abort() }, /signal; did you mean abortSignal/],
    ])
      await assert.rejects(shop.resume(messages, undefined, more), { code: 'INVALID_REQUEST', message })
    assert.throws(() => isSuspended({ steps: Promise.resolve([]) }), /need an await/)
    for (const state of [[], undefined]) assert.throws(() => isSuspended(state), /takes \{ messages \}/)
    assert.deepEqual(shop.made, [])
    await shop.resume(messages, undefined, { tool: { ...shop.code, title: 'A copy' } })
    assert.deepEqual(shop.made, ['pay 1'])
  })

  it('rejects while one run is resumed elsewhere, and later gives every result', async () => {
    const slow = gate()
    const shop = openShop(sandbox, { tools: { wait: { inputSchema, needsApproval: true, execute: slow.tool } } })
    const messages = await shop.suspend('api.wait({ sum: 0 })', paying(1))
    const elsewhere = shop.resume(messages, { [pendingIn(messages)[0].callId]: true })
    await slow.entered
    const { runId } = outputsIn(messages)[0].providerOptions.isolet.suspended
    await assert.rejects(shop.resume(messages), { code: 'CONFLICT', runId })
    slow.open('waited')
    await elsewhere
    const results = outputsIn(await shop.resume(messages)).map(({ value }) => value.result)
    assert.deepEqual([results, shop.made], [['waited', 'pay 1 done'], ['pay 1']])
  })

  it("rejects for each failure that is not the run's own, and loses nothing", async (test) => {
    const store = sqliteStore(':memory:')
    const shop = openShop(sandboxFor(test, { store }))
    const messages = await shop.suspend(paying(1))
    const on = (changes) => ({ sandbox: sandboxFor(test, { store: { ...store, ...changes } }) })
    const closed = on({})
    await closed.sandbox.close()
    const failures = {
      STORE_FAILED: on({ read: () => Promise.reject(new Error('Disk full')) }),
      RUN_NOT_FOUND: on({ read: async () => [] }),
      REPLAY_FAILED: on({ read: async () => [Uint8Array.of(1)] }),
      CLOSED: closed,
      TIMEOUT: { ...on({ append: (...args) => sleep(50).then(() => store.append(...args)) }), wallTimeout: 1 },
    }
    for (const [code, options] of Object.entries(failures))
      await assert.rejects(shop.resume(messages, undefined, { tool: shop.toolWith(options) }), { code })
    const abortSignal = AbortSignal.abort(new Error('The user left'))
    await assert.rejects(shop.resume(messages, undefined, { abortSignal }), /The user left/)
    assert.deepEqual(shop.made, [])
    assert.equal(outputsIn(await shop.resume(messages))[0].value.result, 'pay 1 done')
  })

  it('gives the model a bound that the resumed program itself went over', async () => {
    const shop = openShop(sandbox, { callLimit: 1 })
    const messages = await shop.suspend(`await ${paying(1)}; await api.note({ sum: 2 })`)
    assert.equal(outputsIn(await shop.resume(messages))[0].value.error.code, 'CALL_LIMIT')
  })
})
