// The code tool with no framework: a loop, a session, and a call that waits for approval. The model is scripted.
import { codeTool, createSandbox, defineTool, type Suspended } from 'isolet'
import { z } from 'zod'

interface Message {
  role: 'user' | 'assistant' | 'tool'
  content: string
  call?: { name: string; arguments: string }
}

const orders = defineTool({
  description: "The customer's orders",
  outputSchema: z.array(z.object({ id: z.number(), late: z.boolean() })),
  execute: () => [
    { id: 1, late: false },
    { id: 2, late: true },
  ],
})
const refund = defineTool({
  description: 'Refunds an order',
  inputSchema: z.object({ id: z.number() }),
  needsApproval: true,
  execute: ({ id }) => `Refunded order ${id}`,
})

const programs = [
  'const late = (await shop.orders()).filter((order) => order.late); return late.length',
  'return await Promise.all(late.map(({ id }) => shop.refund({ id })))',
]

/** Your model's API goes here. */
async function complete(_request: { messages: Message[]; tools: object[] }): Promise<Message> {
  const code = programs.shift()
  if (!code) return { role: 'assistant', content: 'The late order is refunded.' }
  return { role: 'assistant', content: '', call: { name: 'code', arguments: JSON.stringify({ code }) } }
}

/** And the person who decides, here. */
async function askPerson({ pending }: Suspended): Promise<Record<string, boolean>> {
  for (const { provider, tool, args } of pending) console.log(`Approving ${provider}.${tool} ${JSON.stringify(args)}`)
  return Object.fromEntries(pending.map(({ callId }) => [callId, true]))
}

const sandbox = createSandbox()
const code = codeTool({
  sandbox,
  providers: [{ name: 'shop', description: 'Orders and refunds', tools: { orders, refund } }],
  approve: (call) => (call.needsApproval ? 'suspend' : true),
  session: 'chat-42',
})

const messages: Message[] = [{ role: 'user', content: 'Refund whatever came late.' }]
for (let step = 0; step < 10; step++) {
  const tools = [{ name: 'code', description: code.description, parameters: code.inputSchema }]
  const reply = await complete({ messages, tools })
  messages.push(reply)
  if (!reply.call) break
  let { text, outcome } = await code.run(JSON.parse(reply.call.arguments))
  while (outcome.suspended) {
    const decisions = await askPerson(outcome.suspended)
    ;({ text, outcome } = await code.resume({ runId: outcome.suspended.runId, decisions }))
  }
  messages.push({ role: 'tool', content: text })
}
await sandbox.closeSession('chat-42')
await sandbox.close()
for (const { role, content } of messages) if (content) console.log(`${role}: ${content}`)
