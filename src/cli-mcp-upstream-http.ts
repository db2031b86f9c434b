// A server that the gateway reaches over HTTP, where no end of a connection is announced.
import {
  type Client,
  ProtocolError,
  ProtocolErrorCode,
  SSEClientTransport,
  SseError,
  StreamableHTTPClientTransport,
  type Transport,
} from '@modelcontextprotocol/client'
import type { Remote } from './cli-mcp-config-entry.ts'
import { listTools, type McpClient } from './mcp-provider-client.ts'
import type { Message } from './mcp-transport.ts'

const GOODBYE_TIMEOUT = 1000
const BROKEN = {
  code: ProtocolErrorCode.InternalError,
  message: 'The connection broke during this call, which may or may not have taken effect.',
}

export const statusOf = (error: Error & { status?: number }): number | undefined =>
  error instanceof SseError ? error.code : error.status

export function remoteOf({ url, headers }: Remote, isSse: boolean): Transport {
  const options = { requestInit: { headers } }
  return isSse ? new SSEClientTransport(url, options) : new StreamableHTTPClientTransport(url, options)
}

/** For a connected transport. The SDK would wait for an answer whose stream has ended, as long as the run lasts. */
export function failBrokenCalls(transport: Transport): void {
  const open = new Set<unknown>()
  const [send, deliver] = [transport.send.bind(transport), transport.onmessage]
  transport.onmessage = (message, extra) => {
    if (!('method' in message)) open.delete(message.id)
    deliver?.(message, extra)
  }
  transport.send = async (message, options) => {
    const { id, method, params } = message as Message
    if (method === 'notifications/cancelled') open.delete(params?.requestId)
    if (method !== 'tools/call' || id === undefined) return send(message, options)
    open.add(id)
    options?.requestSignal?.addEventListener('abort', () => open.delete(id))
    function onRequestStreamEnd(): void {
      if (open.delete(id)) deliver?.({ jsonrpc: '2.0', id, error: BROKEN })
    }
    await send(message, { ...options, onRequestStreamEnd }).catch((error) => {
      open.delete(id)
      throw error
    })
  }
}

/** After an error, throws if the server no longer answers or no longer knows us. */
export async function checkRemote(client: Client, error: Error): Promise<void> {
  // The transport would go on in a session that was never initialised.
  if (error instanceof SseError) throw error
  await listTools(client as McpClient).catch((failure) => {
    if (!(failure instanceof ProtocolError) && statusOf(failure) !== 429) throw failure
  })
}

/** Lets the server free its session, if it has one and answers soon. */
export async function sayGoodbye(transport: Transport): Promise<void> {
  if (!(transport instanceof StreamableHTTPClientTransport)) return
  const late = new Promise((resolve) => setTimeout(resolve, GOODBYE_TIMEOUT).unref())
  await Promise.race([transport.terminateSession().catch(() => {}), late])
}
