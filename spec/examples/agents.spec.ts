import assert from 'node:assert/strict'
import { execFile } from 'node:child_process'
import { describe, it } from 'node:test'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'

const pathOf = (specifier) => fileURLToPath(import.meta.resolve(specifier))
const example = (name) => pathOf(`../../docs-site/examples/${name}.ts`)
const node = (...args) => promisify(execFile)(process.execPath, args, { cwd: pathOf('..') })
const printedBy = async (name) => (await node(example(name))).stdout.trim().split('\n')

describe('the agent examples', { concurrency: 2 }, () => {
  it('run the AI SDK loop, in which a first program fails and the second succeeds', async () => {
    const [first, ...rest] = await printedBy('ai-sdk')
    assert.equal(JSON.parse(first).error.name, 'ToolInputError')
    assert.deepEqual(rest, ['{"result":["Lima","Cairo"]}', 'Lima and Cairo are warm.'])
  })

  it('run the OpenAI Agents SDK, whose model is given the declarations and the result', async () => {
    const lines = await printedBy('openai-agents')
    assert.ok(lines.includes('  forecast(input: { city: string }): Promise<{ celsius: number }>;'))
    assert.equal(lines.at(-1), '{"result":["Lima","Cairo"]}')
  })

  it("run a LangChain agent, whose second program uses the first one's variables", async () => {
    const answers = (await printedBy('langchain')).map((line) => JSON.parse(line).result)
    assert.deepEqual(answers, [3, ['Lima', 'Cairo']])
  })

  it('run a plain loop, which resumes a program in its session', async () => {
    assert.deepEqual(await printedBy('tool-loop'), [
      'Approving shop.refund [{"id":2}]',
      'user: Refund whatever came late.',
      'tool: {"result":1}',
      'tool: {"result":["Refunded order 2"]}',
      'assistant: The late order is refunded.',
    ])
  })

  it('talk over stdio to isolet mcp, which fronts the filesystem server', async () => {
    const lines = await printedBy('mcp-client')
    assert.ok(lines.includes('  read_text_file(input: {'))
    assert.equal(lines.at(-1), '{"result":["TODO: water the plants","TODO: mend the roof"]}')
  })

  it("run Cloudflare's MCP server", async () => {
    assert.deepEqual(await printedBy('cloudflare'), ['Sold out: pears'])
  })

  it("run TanStack's tool", async () => {
    assert.deepEqual(await printedBy('tanstack'), ['{"success":true,"result":{"total":11},"logs":["Priced 3 items"]}'])
  })
})

describe('the adapters', () => {
  it('load no framework, but for isolet/ai, which loads its own', async () => {
    const script = `import { registerHooks } from 'node:module'
      registerHooks({ resolve: (specifier, context, next) => (console.log(specifier), next(specifier, context)) })
      for (const path of ['', '/mcp', '/codemode', '/tanstack']) await import('isolet' + path)`
    const { stdout } = await node('--input-type=module', '-e', script)
    assert.match(stdout, /^isolet\/tanstack$/m)
    assert.doesNotMatch(stdout, /^(@|ai$|zod)/m)
  })
})
