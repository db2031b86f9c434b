// The code tool in the OpenAI Agents SDK. A scripted model stands in for a real one, and tracing is off.
import { Agent, type Model, run, setTracingDisabled, tool, Usage } from '@openai/agents'
import { codeTool, createSandbox, defineTool } from 'isolet'
import { z } from 'zod'

setTracingDisabled(true)

const temperatures: Record<string, number> = { Oslo: 4, Lima: 22, Cairo: 31 }
const forecast = defineTool({
  description: 'The temperature in a city',
  inputSchema: z.object({ city: z.string() }),
  outputSchema: z.object({ celsius: z.number() }),
  execute: ({ city }) => ({ celsius: temperatures[city] ?? 15 }),
})

const program = `const cities = ['Oslo', 'Lima', 'Cairo']
const reports = await Promise.all(cities.map((city) => weather.forecast({ city })))
return cities.filter((city, index) => reports[index].celsius > 20)`

/** Sends the program, then repeats what it was answered. */
const model: Model = {
  async getResponse({ input, tools: [offered] }) {
    const answer = typeof input === 'string' ? undefined : input.find((item) => item.type === 'function_call_result')
    const usage = new Usage()
    if (answer) {
      const content = [{ type: 'output_text' as const, text: (answer.output as { text: string }).text }]
      return { usage, output: [{ type: 'message', role: 'assistant', status: 'completed', content }] }
    }
    if (offered?.type === 'function') console.log(offered.description)
    const call = { callId: 'first', name: 'code', arguments: JSON.stringify({ code: program }) }
    return { usage, output: [{ type: 'function_call', ...call }] }
  },
  getStreamedResponse() {
    throw new Error('This model does not stream.')
  },
}

const sandbox = createSandbox()
const code = codeTool({ sandbox, providers: [{ name: 'weather', tools: { forecast } }] })

const runCode = tool({
  name: 'code',
  description: code.description,
  parameters: code.inputSchema,
  execute: async (input, _, call) => (await code.run(input as { code: string }, { signal: call?.signal })).text,
})

const agent = new Agent({ name: 'Forecaster', model, tools: [runCode] })
const { finalOutput } = await run(agent, 'Which of Oslo, Lima and Cairo are warm?')
await sandbox.close()
console.log(finalOutput)
