// A caller's transport, as the bundled SDK gets it.
//
// The SDK would replace the caller's listeners, and it is still loading when a transport may deliver its first message.
import { type HttpExtra, watchStateless } from './mcp-server-stateless.ts'
import type { McpTransport, Message } from './mcp-transport.ts'

export interface Channel extends Omit<McpTransport, 'onmessage'> {
  onmessage?: (message: Message, extra?: HttpExtra) => void
}

interface Opening {
  channel: Channel
  /** Starts the transport, once the SDK listens to the channel. */
  open: () => Promise<void>
  signalOf: ReturnType<typeof watchStateless>['signalOf']
}

export function openChannel(transport: McpTransport, closed: () => void): Opening {
  const stateless = watchStateless()
  const { onclose } = transport
  let early: [Message, HttpExtra | undefined][] | undefined = []
  let isClosed = false

  const channel: Channel = {
    start: async () => {},
    close: () => transport.close(),
    send(message: Message, options) {
      if (message.method === undefined) stateless.answered(message.id)
      return transport.send(message, options)
    },
  }

  transport.onmessage = (message: Message, extra?: HttpExtra) => {
    if ((transport as { sessionId?: string }).sessionId === undefined) stateless.hear(message, extra)
    if (early) early.push([message, extra])
    else channel.onmessage?.(message, extra)
  }
  transport.onclose = () => {
    isClosed = true
    stateless.close()
    channel.onclose?.()
    closed()
    onclose?.()
  }

  async function open(): Promise<void> {
    if (isClosed) return
    const waiting = early ?? []
    early = undefined
    for (const [message, extra] of waiting) channel.onmessage?.(message, extra)
    await transport.start()
  }

  return { channel, open, signalOf: stateless.signalOf }
}
