// Plays a small run while the snapshot is built, in a context that is then thrown away. The snapshot keeps the
// bytecode, so that no isolate has to compile the bridge's usual paths.

type Receive = (kind: string, ...args: unknown[]) => unknown

const guest = globalThis as unknown as {
  __connect: (post: () => void, ask: () => unknown[]) => Receive
  __isolet: { main: (program: () => Promise<unknown>) => void; call: (value: unknown) => unknown }
  tools: { echo: (value: unknown) => Promise<unknown> }
  console: { log: (text: string) => void }
}

const receive = guest.__connect(
  () => {},
  () => [false],
)
const providers = [{ name: 'tools', tools: [['echo', 'echo']], positionalArgs: true }]
receive('lifeline')
receive('start', JSON.stringify({ providers, payloadLimit: 1000, consoleLimit: 1000, callLimit: 1 }))
guest.__isolet.main(async () => {
  guest.console.log('')
  const answer = guest.tools.echo({ list: [1] })
  receive('reply', 1, 'value', '{}')
  return guest.__isolet.call(await answer)
})
