// Providers for the specs of the command's serving half. As a script, it serves them over stdio.
import { serve } from '../src/cli-mcp-serve.ts'
import { createSandbox, toolContext } from '../src/index.ts'

/** `made` lists the calls that had an effect, and `signals` has one for each that hangs. */
export function openDisk() {
  const [made, signals] = [[], []]
  const tool = (name, annotations) => ({ annotations, execute: (value) => made.push(`${name} ${value}`) })
  const annotations = { readOnlyHint: true }
  const tools = {
    read: tool('read', annotations),
    add: tool('add', { destructiveHint: false }),
    drop: tool('drop', { destructiveHint: true }),
    bare: tool('bare'),
    made: { annotations, execute: () => made },
    hang: { annotations, execute: () => new Promise(() => signals.push(toolContext().signal)) },
  }
  return { made, signals, providers: [{ name: 'disk', tools }] }
}

if (process.argv[1] === import.meta.filename) {
  const sandbox = createSandbox()
  const { providers } = openDisk()
  const serving = await serve({ sandbox, providers, version: '1', log: console.error, ...JSON.parse(process.argv[2]) })
  providers[0].tools.change = { annotations: { readOnlyHint: true }, execute: serving.changed }
  await serving.closed
  await sandbox.close()
}
