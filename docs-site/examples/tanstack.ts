// TanStack's code mode tool on our driver. In an application, `tool` and `systemPrompt` go to `chat()`.
import { toolDefinition } from '@tanstack/ai'
import { createCodeMode } from '@tanstack/ai-code-mode'
import { createSandbox } from 'isolet'
import { createIsolateDriver } from 'isolet/tanstack'
import { z } from 'zod'

const prices: Record<string, number> = { tea: 3, cake: 5 }

const getPrice = toolDefinition({
  name: 'getPrice',
  description: 'The price of an item',
  inputSchema: z.object({ item: z.string() }),
  outputSchema: z.object({ price: z.number() }),
}).server(({ item }) => ({ price: prices[item] ?? 0 }))

const sandbox = createSandbox()
const { tool } = createCodeMode({ driver: createIsolateDriver(sandbox), tools: [getPrice] })

const typescriptCode = `let total: number = 0
for (const item of ['tea', 'tea', 'cake']) total += (await external_getPrice({ item })).price
console.log('Priced 3 items')
return { total }`
console.log(JSON.stringify(await tool.execute?.({ typescriptCode })))

await sandbox.close()
