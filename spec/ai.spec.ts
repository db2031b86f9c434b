import assert from 'node:assert/strict'
import { once } from 'node:events'
import { describe, it } from 'node:test'
import { generateText, jsonSchema, stepCountIs, tool } from 'ai'
import { MockLanguageModelV4 } from 'ai/test'
import { z } from 'zod'
import { z as z3 } from 'zod/v3'
import { createCodeTool, toolSetProvider } from '../src/ai.ts'
import { describeProviders } from '../src/index.ts'
import { useSandbox } from './support.ts'

const anything = z.object({})
const double = tool({
  description: 'Doubles a number',
  inputSchema: z.object({ n: z.number() }),
  execute: ({ n }) => n * 2,
})

/** A model that sends each program in turn, then stops. */
function modelThatRuns(programs) {
  const reply = (content, unified) => ({
    content: [content],
    finishReason: { unified },
    usage: { inputTokens: {}, outputTokens: {} },
    warnings: [],
  })
  const calls = programs.map((code, at) =>
    reply({ type: 'tool-call', toolCallId: `c${at}`, toolName: 'code', input: JSON.stringify({ code }) }, 'tool-calls'),
  )
  return new MockLanguageModelV4({ doGenerate: [...calls, reply({ type: 'text', text: 'Done' }, 'stop')] })
}

describe('the AI SDK code tool', () => {
  const { sandbox, failure, result } = useSandbox()

  /** Runs the SDK's loop, and gives what the model was sent. */
  async function loop(programs, options, settings = {}) {
    const model = modelThatRuns(programs)
    const tools = { code: createCodeTool({ sandbox, ...options }) }
    await generateText({ model, tools, prompt: 'Go', stopWhen: stepCountIs(5), ...settings })
    const answers = model.doGenerateCalls.at(-1).prompt.filter(({ role }) => role === 'tool')
    return {
      outputs: answers.map(({ content }) => content[0].output),
      descriptions: model.doGenerateCalls.map((call) => call.tools[0].description),
    }
  }

  const run = async (code, tools, options = {}, settings = {}) =>
    (await loop([code], { providers: [toolSetProvider('api', tools)], ...options }, settings)).outputs[0].value

  it("shows the model its first program's error, and its second's result", async () => {
    const providers = [toolSetProvider('api', { double })]
    const { outputs, descriptions } = await loop(['\napi.doubel({ n: 2 })', 'api.double({ n: 2 })'], { providers })
    assert.ok(descriptions[0].endsWith(describeProviders(providers)))
    assert.match(descriptions[0], /Doubles a number \*\/\n {2}double\(input: { n: number }\)/)
    assert.deepEqual([outputs[0].type, outputs[0].value.error.line], ['error-json', 2])
    assert.match(outputs[0].value.error.message, /Did you mean double/)
    assert.deepEqual(outputs[1], { type: 'json', value: { result: 4 } })
  })

  it('declares at each step the tools that the provider then has', async () => {
    const provider = { name: 'api', tools: { grow: () => Object.assign(provider, { tools: { grown: () => 1 } }) } }
    const { descriptions } = await loop(['api.grow()'], { providers: [provider] })
    assert.deepEqual(
      descriptions.map((text) => /\w+(?=\(\.\.\.args)/.exec(text)[0]),
      ['grow', 'grown'],
    )
  })

  it('takes run options', async () => {
    const seen = []
    const options = { modules: { n: 'export default 21' }, callLimit: 1, onToolCall: ({ args }) => seen.push(args) }
    const code = 'import n from "n"; await api.double({ n }); await api.double({ n })'
    assert.equal((await run(code, { double }, options)).error.code, 'CALL_LIMIT')
    assert.deepEqual(seen, [[{ n: 21 }]])
  })

  it('keeps variables in a session, and shows the model a rollback', async () => {
    const options = { providers: [toolSetProvider('api', { double })], session: 'chat', callLimit: 0 }
    const { outputs, descriptions } = await loop(['let n = 1', 'n = 2; await api.double({ n })', 'n'], options)
    assert.match(descriptions[0], /persist/)
    assert.match(outputs[1].value.session, /rolled back/)
    assert.deepEqual(outputs[2].value, { result: 1 })
  })

  it('declares an async JSON Schema once it has come, and outlives one that never does', async () => {
    const shape = { type: 'object', properties: { n: { type: 'number' } } }
    const validate = (value) => ({ success: true, value })
    const schemas = [jsonSchema(async () => shape), jsonSchema(Promise.resolve(shape), { validate })]
    for (const schema of schemas) {
      const echo = { inputSchema: schema, outputSchema: schema, execute: (input) => input }
      const lost = { ...echo, inputSchema: jsonSchema(() => Promise.reject(new Error('Not found'))) }
      const { descriptions, outputs } = await loop(['api.echo({ n: 1 })'], {
        providers: [toolSetProvider('api', { echo, lost })],
      })
      assert.match(
        descriptions[0],
        /echo\(input\?: { n\?: number }\): Promise<{ n\?: number }>;\n {2}lost\(input: unknown/,
      )
      assert.deepEqual(outputs[0].value, { result: { n: 1 } })
    }
  })

  it("gives a program the whole answer, whatever a tool's toModelOutput hides", async () => {
    const user = tool({
      inputSchema: anything,
      execute: () => ({ pin: 7 }),
      toModelOutput: () => ({ type: 'text', value: '' }),
    })
    assert.deepEqual(await run('api.user()', { user }), { result: { pin: 7 } })
  })

  it('refuses a bad provider when it is created, and a call without a program', async () => {
    assert.throws(() => createCodeTool({ sandbox, providers: [{ name: 'class' }] }), /reserved word/)
    assert.match((await loop([42], { providers: [] })).outputs[0].value, /Send { code }/)
  })

  it('validates and declares every kind of schema that the SDK takes', async () => {
    const shape = { type: 'object', properties: { n: { type: 'number' } }, required: ['n'] }
    const validate = (value) =>
      typeof value.n === 'number' ? { success: true, value } : { success: false, error: new Error('n: no number') }
    const schemas = [double.inputSchema, z3.object({ n: z3.number() }), jsonSchema(shape, { validate })]
    for (const inputSchema of [...schemas, () => schemas[2]]) {
      const providers = [toolSetProvider('api', { double: { ...double, inputSchema } })]
      assert.match(describeProviders(providers), /double\(input: { n: number }\)/)
      assert.equal(await result('api.double({ n: 4 })', { providers }), 8)
      assert.match((await failure('api.double({ n: "4" })', { providers })).error, /^Invalid input for api.double: n: /)
    }
    const described = toolSetProvider('api', { double: { ...double, inputSchema: jsonSchema(shape) } })
    assert.match(describeProviders([described]), /double\(input: { n: number }\)/)
  })

  it('hands a tool its input as the schema transforms it, once', async () => {
    const echo = tool({ inputSchema: z.object({ n: z.number().transform((n) => n + 1) }), execute: (input) => input })
    assert.deepEqual(await run('api.echo({ n: 1, extra: 1 })', { echo }), { result: { n: 2 } })
  })

  it('passes on the context and messages, with an id for each call', async () => {
    const whoami = tool({
      description: ({ context }) => `For ${context.user}`,
      inputSchema: anything,
      contextSchema: z.object({ user: z.string() }),
      execute: (_, { context, messages, toolCallId }) => [context, messages[0].content, toolCallId],
    })
    const code = 'return [await api.whoami(), await api.whoami()]'
    const as = (user) => run(code, { whoami }, {}, { toolsContext: { code: { user, other: 1 } } })
    const [ada, bob, nobody] = await Promise.all([as('ada'), as('bob'), as(7)])
    assert.deepEqual(ada.result, [
      [{ user: 'ada' }, 'Go', 'c0-1'],
      [{ user: 'ada' }, 'Go', 'c0-2'],
    ])
    assert.deepEqual(bob.result[1][0], { user: 'bob' })
    assert.match(nobody.error.message, /does not match this tool's contextSchema/)
  })

  it('passes on an abort, to the run and to the tool', async () => {
    const controller = new AbortController()
    let heard: Promise<unknown>
    const wait = tool({
      inputSchema: anything,
      execute(_, { abortSignal }) {
        heard = once(abortSignal, 'abort')
        controller.abort(new Error('The user left'))
        return new Promise(() => {})
      },
    })
    await assert.rejects(run('api.wait()', { wait }, {}, { abortSignal: controller.signal }), /The user left/)
    await heard
  })

  it('answers with the last value of a streaming tool, and stops one whose run has ended', async () => {
    const stopped = Promise.withResolvers()
    async function* forever(_, { abortSignal }) {
      try {
        await once(abortSignal, 'abort')
        for (;;) yield 'more'
      } finally {
        stopped.resolve()
      }
    }
    async function* steps() {
      yield* ['loading', 'ready']
    }
    const tools = {
      steps: { inputSchema: anything, execute: steps },
      forever: { inputSchema: anything, execute: forever },
    }
    assert.equal((await run('api.forever(); return await api.steps()', tools)).result, 'ready')
    await stopped.promise
  })

  it('neither declares nor grants a tool without execute', async () => {
    const tools = { double, askUser: tool({ inputSchema: anything }) }
    assert.doesNotMatch(describeProviders([toolSetProvider('api', tools)]), /askUser/)
    assert.equal((await run('api.askUser()', tools)).error.name, 'ToolNotFoundError')
  })

  describe('with tools that need approval', () => {
    const paid = []
    const pay = { inputSchema: z.object({ sum: z.number() }), execute: ({ sum }) => paid.push(sum) && 'paid' }
    const tools = {
      always: { ...pay, needsApproval: true },
      large: { ...pay, needsApproval: async ({ sum }) => sum > 100 },
    }
    const code = `Promise.all([api.always({ sum: 1 }), api.large({ sum: 2 }), api.large({ sum: 300 })]
      .map((call) => call.catch((error) => error.name)))`

    it('denies them when there is no approve, whatever toolApproval says of the outer tool', async () => {
      const asked = []
      const toolApproval = ({ toolCall }) => asked.push(toolCall.toolName) && 'approved'
      assert.deepEqual((await run(code, tools, {}, { toolApproval })).result, [
        'ToolDeniedError',
        'paid',
        'ToolDeniedError',
      ])
      assert.deepEqual([asked, paid.splice(0)], [['code'], [2]])
    })

    it('runs those that approve allows', async () => {
      const approve = ({ tool }) => tool === 'large'
      assert.deepEqual((await run(code, tools, { approve })).result, ['ToolDeniedError', 'paid', 'paid'])
      assert.deepEqual(paid.splice(0), [2, 300])
    })

    it('does not carry an approval into a run that a tool starts', async () => {
      const providers = [toolSetProvider('api', tools)]
      const nested = { inputSchema: anything, execute: () => failure('api.always({ sum: 1 })', { providers }) }
      assert.equal((await run('api.nested()', { nested }, { approve: () => true })).result.name, 'ToolDeniedError')
      assert.deepEqual(paid, [])
    })
  })
})
