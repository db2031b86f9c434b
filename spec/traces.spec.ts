import assert from 'node:assert/strict'
import { beforeEach, describe, it } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { SpanKind, SpanStatusCode } from '@opentelemetry/api'
import { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } from '@opentelemetry/sdk-trace-node'
import { useCrashes } from './kills.ts'
import { allowing, listen } from './loopback.ts'
import { inBothModes, withTools } from './support.ts'
import { deciding, openBank } from './suspending.ts'

const exporter = new InMemorySpanExporter()
let started = 0
const counter = { onStart: () => started++, onEnd() {} }
const provider = new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter), counter] })
provider.register()
const tracer = provider.getTracer('spec')

const within = (name, work) => tracer.startActiveSpan(name, (span) => work().finally(() => span.end()))
const spanNamed = (name) => exporter.getFinishedSpans().find((span) => span.name === name)

/** Each span as its path from the root, with any error type. All that were started must have ended. */
function paths() {
  const spans = exporter.getFinishedSpans()
  assert.equal(spans.length, started)
  const parentOf = (span) => spans.find((each) => each.spanContext().spanId === span.parentSpanContext?.spanId)
  const pathOf = (span) => (parentOf(span) ? `${pathOf(parentOf(span))} > ${span.name}` : span.name)
  const errorOf = ({ status, attributes }) =>
    status.code === SpanStatusCode.ERROR ? ` !${attributes['error.type']}` : ''
  return spans.map((span) => pathOf(span) + errorOf(span)).sort()
}

beforeEach(() => {
  exporter.reset()
  started = 0
})

inBothModes(
  'Traces',
  ({ sandbox, run, result }) => {
    it("nest a tool's spans under its call, and that under its own run", async () => {
      const tools = { query: { inputSchema: {}, execute: (name) => sleep(5).then(() => within(name, async () => {})) } }
      const start = (name, more) =>
        within(name, () => result(`await tools.query('sql ${name}')`, withTools(tools, more)))
      await Promise.all([start('a'), start('b', { session: 'traced' })])
      const expected = (name) =>
        [name, 'isolet.execute', 'execute_tool tools.query', `sql ${name}`].map((_, at, all) =>
          all.slice(0, at + 1).join(' > '),
        )
      assert.deepEqual(paths(), [...expected('a'), ...expected('b')])
    })

    it('follow the conventions, and record no code, argument, result or message', async (test) => {
      const server = await listen(test, (_, response) => response.writeHead(404).end('secret'))
      const tools = { echo: (value) => value, fail: () => Promise.reject(new RangeError('secret')) }
      await run(
        `await tools.echo('secret'); await tools.fail().catch(() => {}); await tools.secret().catch(() => {})
        await fetch('${server.url}/secret?secret', { method: 'POST', body: 'secret' }); throw new Error('secret')`,
        withTools(tools, allowing(server)),
      )
      assert.deepEqual(paths(), [
        'isolet.execute !THROWN',
        'isolet.execute > POST !404',
        'isolet.execute > execute_tool !ToolNotFoundError',
        'isolet.execute > execute_tool tools.echo',
        'isolet.execute > execute_tool tools.fail !RangeError',
      ])
      const root = spanNamed('isolet.execute').attributes
      assert.equal(root['isolet.usage.calls'], 3)
      assert.deepEqual(spanNamed('execute_tool tools.echo').attributes, {
        'gen_ai.operation.name': 'execute_tool',
        'gen_ai.tool.name': 'tools.echo',
        'gen_ai.tool.type': 'function',
        'gen_ai.tool.call.id': `${root['isolet.run.id']}-1`,
      })
      assert.deepEqual(
        [spanNamed('POST').kind, spanNamed('POST').attributes['server.port']],
        [SpanKind.CLIENT, server.port],
      )
      const recorded = exporter
        .getFinishedSpans()
        .map(({ name, attributes, status, events }) => [name, attributes, status, events])
      assert.doesNotMatch(JSON.stringify(recorded), /secret/)
    })

    it('end the span of a call that never settles', async () => {
      const controller = new AbortController()
      let waiting = 0
      const never = () => new Promise(() => ++waiting === 3 && setImmediate(() => controller.abort()))
      const approve = ({ tool }) => tool === 'slow' || never()
      const more = { approve, outbound: never, signal: controller.signal }
      await run(
        `await Promise.all([tools.slow(), tools.asked(), fetch('http://a.test/')])`,
        withTools({ slow: never, asked: never }, more),
      )
      assert.deepEqual(paths(), [
        'isolet.execute !ABORTED',
        'isolet.execute > GET !unfinished',
        'isolet.execute > execute_tool tools.asked !unfinished',
        'isolet.execute > execute_tool tools.slow !unfinished',
      ])
    })

    it('have one span for each call of a run that is resumed', async () => {
      const { grant } = openBank()
      await sandbox.resume({ ...deciding(await run('await bank.note(1); await bank.pay(2)', grant)), ...grant })
      assert.deepEqual(paths(), [
        'isolet.execute',
        'isolet.execute > execute_tool bank.note',
        'isolet.resume',
        'isolet.resume > execute_tool bank.pay',
      ])
    })

    it('make a span of each invocation', async () => {
      const code = 'return { fetch: async () => new Response(await tools.hello()) }'
      const { executionId } = await run(code, withTools({ hello: () => 'hi' }, { retainHandles: true }))
      await within('request', () => sandbox.invoke({ executionId, request: new Request('http://app/') }))
      assert.deepEqual(paths(), [
        'isolet.execute',
        'request',
        'request > isolet.invoke',
        'request > isolet.invoke > execute_tool tools.hello',
      ])
    })

    it('survive a tracer that throws, and refuse what is no tracer', async () => {
      const fail = () => assert.fail('tracer')
      for (const startActiveSpan of [fail, (_name, _options, work) => work({ setAttributes: fail, end: fail })])
        assert.equal(await result('await tools.one()', withTools({ one: () => 1 }, { tracer: { startActiveSpan } })), 1)
      assert.match((await run('1', { tracer: provider })).error, /tracer must be an OpenTelemetry Tracer/)
      assert.deepEqual(paths(), ['isolet.execute !INVALID_REQUEST'])
    })
  },
  { tracer },
)

describe('A replay', () => {
  const { succeed } = useCrashes({ tracer })

  it('adds no span', async () => {
    await succeed('await tools.see(1); await tools.crash()')
    assert.deepEqual(paths(), [
      'isolet.execute',
      'isolet.execute > execute_tool tools.crash',
      'isolet.execute > execute_tool tools.see',
    ])
    assert.equal(spanNamed('isolet.execute').attributes['isolet.usage.recoveries'], 1)
  })
})
