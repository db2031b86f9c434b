// The code tool in a LangChain.js agent, with a session for each thread. A scripted model stands in for a real one.
import { codeTool, createSandbox, defineTool } from 'isolet'
import { createAgent, FakeToolCallingModel, tool } from 'langchain'
import { z } from 'zod'

// Any of these would send the run to LangSmith.
for (const name of Object.keys(process.env)) if (/^LANG(SMITH|CHAIN)_/.test(name)) delete process.env[name]

const temperatures: Record<string, number> = { Oslo: 4, Lima: 22, Cairo: 31 }
const forecast = defineTool({
  description: 'The temperature in a city',
  inputSchema: z.object({ city: z.string() }),
  outputSchema: z.object({ celsius: z.number() }),
  execute: ({ city }) => ({ celsius: temperatures[city] ?? 15 }),
})

const programs = [
  `const cities = ['Oslo', 'Lima', 'Cairo']
const reports = await Promise.all(cities.map((city) => weather.forecast({ city })))
return reports.length`,
  'return cities.filter((city, index) => reports[index].celsius > 20)',
]
const model = new FakeToolCallingModel({
  toolCalls: [...programs.map((code, at) => [{ id: `call-${at}`, name: 'code', args: { code } }]), []],
})

const sandbox = createSandbox()
const code = codeTool({ sandbox, providers: [{ name: 'weather', tools: { forecast } }] })

const runCode = tool(
  async (input, { signal, configurable }) =>
    (await code.run(input as { code: string }, { signal, session: configurable?.thread_id })).text,
  { name: 'code', description: code.description, schema: code.inputSchema },
)

const { messages } = await createAgent({ model, tools: [runCode] }).invoke(
  { messages: [{ role: 'user', content: 'Which of Oslo, Lima and Cairo are warm?' }] },
  { configurable: { thread_id: 'chat-42' } },
)
await sandbox.close()
for (const message of messages) if (message.type === 'tool') console.log(message.content)
