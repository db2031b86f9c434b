// One connection to an MCP server, from its start to its loss.
import { Client, ProtocolErrorCode } from '@modelcontextprotocol/client'
import type { Server } from './cli-mcp-config.ts'
import type { Launch, Remote } from './cli-mcp-config-entry.ts'
import { checkRemote, failBrokenCalls, remoteOf, sayGoodbye, statusOf } from './cli-mcp-upstream-http.ts'
import { childOf } from './cli-mcp-upstream-stdio.ts'
import { followTools, type ServerTools } from './mcp-provider.ts'
import type { McpClient } from './mcp-provider-client.ts'

export interface Wanted {
  server: Server
  source: Launch | Remote
  version: string
  /** Gives up a start. */
  signal: AbortSignal
  onTools: (tools: ServerTools, instructions: string | undefined) => void
}

export interface Connection {
  /** Resolves to the reason. */
  lost: Promise<string>
  close: () => Promise<void>
}

type Way = 'stdio' | 'stdio 2026' | 'http' | 'http 2025' | 'sse'
type Failure = Error & { status?: number; code?: unknown; data?: { text?: unknown } }

/** Long enough for `npx` to download a server. */
const START_TIMEOUT = 120_000
const REASON_SHOWN = 500

function reasonOf(error: Failure, hide: Server['hide']): string {
  const status = statusOf(error)
  if (status === 401 || status === 403) {
    const said = typeof error.data?.text === 'string' ? hide(error.data.text).trim().slice(0, REASON_SHOWN) : ''
    const advice = `The gateway does not sign in, so any token that it needs belongs in the entry's headers.`
    return `It answered HTTP ${status}. ${advice}${said && ` It said: ${said}`}`
  }
  // The SDK's message is then its validator's whole report.
  if ([error, error.cause].some((each) => (each as Error | undefined)?.name === 'ZodError'))
    return 'What it sent is not what an MCP server would.'
  let { message } = error
  for (let { cause } = error; cause instanceof Error; { cause } = cause)
    if (!message.includes(cause.message)) message += `: ${cause.message}`
  return hide(status ? `It answered HTTP ${status}. ${message}` : message).slice(0, REASON_SHOWN)
}

/** What to try after a refusal. Asking a child for its revision would start it twice, so the older comes first there. */
function nextWay(way: Way, error: Failure, source: Launch | Remote): Way | undefined {
  if (source.kind === 'command')
    return way === 'stdio' && error.code === ProtocolErrorCode.UnsupportedProtocolVersion ? 'stdio 2026' : undefined
  const status = statusOf(error) ?? 0
  if (way === 'sse' || status === 401 || status === 403) return undefined
  if (status >= 400 && status < 500) return source.transport ? undefined : 'sse'
  // Some servers break on being asked for their revision.
  return way === 'http' ? 'http 2025' : undefined
}

async function connectBy(way: Way, wanted: Wanted, earlier?: Failure): Promise<Connection> {
  const { server, source, version, signal, onTools } = wanted
  signal.throwIfAborted()
  const mode = way === 'http' || way === 'stdio 2026' ? 'auto' : 'legacy'
  const client = new Client({ name: 'isolet', version }, { versionNegotiation: { mode } })
  const child = source.kind === 'command' ? childOf(source, server) : undefined
  const transport = child?.transport ?? remoteOf(source as Remote, way === 'sse')
  const { promise: lost, resolve: lose } = Promise.withResolvers<string>()
  const exited = (): string => `Its process ended.${child?.lastWords() ? ` It last wrote:\n${child.lastWords()}` : ''}`
  let checking = false

  async function close(): Promise<void> {
    client.onerror = () => {}
    await sayGoodbye(transport)
    await transport.close()
  }

  const { promise: givenUp, reject: giveUp } = Promise.withResolvers<never>()
  const abort = (): void => giveUp(signal.reason)
  const timer = setTimeout(giveUp, START_TIMEOUT, new Error(`It did not answer in ${START_TIMEOUT / 1000} s.`))
  signal.addEventListener('abort', abort)
  async function start(): Promise<void> {
    await client.connect(transport, { timeout: 2 * START_TIMEOUT })
    if (!child) failBrokenCalls(transport)
    client.onclose = () => lose(child ? exited() : 'It closed the connection.')
    client.onerror = (error) => {
      server.log(reasonOf(error, server.hide))
      if (child || checking) return
      checking = true
      checkRemote(client, error).then(
        () => (checking = false),
        (failure) => lose(reasonOf(failure, server.hide)),
      )
    }
    await followTools(client as McpClient, (tools) => onTools(tools, client.getInstructions()))
  }

  try {
    await Promise.race([start(), givenUp])
    return { lost, close }
  } catch (thrown) {
    const error = thrown as Failure
    const hasExited = child && error.code === 'CONNECTION_CLOSED'
    await close()
    const next = nextWay(way, error, source)
    if (next) return await connectBy(next, wanted, error)
    // That SSE failed as well says less than the first refusal, unless it asks for credentials.
    const telling = way === 'sse' && earlier && statusOf(error) !== 401 ? earlier : error
    throw new Error(hasExited ? exited() : reasonOf(telling, server.hide))
  } finally {
    clearTimeout(timer)
    signal.removeEventListener('abort', abort)
  }
}

/** Resolves once `onTools` has the tools, or throws the reason in words for a model and a person. */
export function connect(wanted: Wanted): Promise<Connection> {
  const { source } = wanted
  return connectBy(source.kind === 'command' ? 'stdio' : (source.transport ?? 'http'), wanted)
}
