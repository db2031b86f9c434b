// The AI SDK's loop in code mode. A scripted model stands in for a real one: its first program fails, and it tries again.
import { generateText, stepCountIs, tool } from 'ai'
import { MockLanguageModelV4 } from 'ai/test'
import { createSandbox } from 'isolet'
import { createCodeTool, toolSetProvider } from 'isolet/ai'
import { z } from 'zod'

const temperatures: Record<string, number> = { Oslo: 4, Lima: 22, Cairo: 31 }

const forecast = tool({
  description: 'The temperature in a city',
  inputSchema: z.object({ city: z.string() }),
  outputSchema: z.object({ celsius: z.number() }),
  execute: ({ city }) => ({ celsius: temperatures[city] ?? 15 }),
})

const program = (input: string) => `const cities = ['Oslo', 'Lima', 'Cairo']
const reports = await Promise.all(cities.map((city) => weather.forecast(${input})))
return cities.filter((city, index) => reports[index].celsius > 20)`

const usage = {
  inputTokens: { total: 0, noCache: 0, cacheRead: 0, cacheWrite: 0 },
  outputTokens: { total: 0, text: 0, reasoning: 0 },
}
const runs = (toolCallId: string, code: string) => ({
  content: [{ type: 'tool-call' as const, toolCallId, toolName: 'code', input: JSON.stringify({ code }) }],
  finishReason: { unified: 'tool-calls' as const, raw: undefined },
  usage,
  warnings: [],
})
const model = new MockLanguageModelV4({
  doGenerate: [
    runs('first', program('{ town: city }')),
    runs('second', program('{ city }')),
    {
      content: [{ type: 'text', text: 'Lima and Cairo are warm.' }],
      finishReason: { unified: 'stop', raw: undefined },
      usage,
      warnings: [],
    },
  ],
})

const sandbox = createSandbox()
const { steps, text } = await generateText({
  model,
  tools: { code: createCodeTool({ sandbox, providers: [toolSetProvider('weather', { forecast })] }) },
  stopWhen: stepCountIs(5),
  prompt: 'Which of Oslo, Lima and Cairo are warm?',
})
await sandbox.close()

for (const { output } of steps.flatMap((step) => step.toolResults)) console.log(JSON.stringify(output))
console.log(text)
