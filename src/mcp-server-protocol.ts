// The code tools as a server of the official SDK, which the build bundles.
import {
  type InputRequiredResult,
  Server,
  type ServerContext,
  SUPPORTED_PROTOCOL_VERSIONS,
  type Tool,
  type Transport,
} from '@modelcontextprotocol/server'
import { serveStdio } from '@modelcontextprotocol/server/stdio'
import { presetServer } from './mcp-internals.ts'
import type { CodeTools, Program, ToolAnswer } from './mcp-server-tools.ts'
import type { Channel } from './mcp-transport.ts'

export const STATELESS_REVISION = '2026-07-28'
/** After this many, a run reports progress once in as many calls. */
const EAGER_REPORTS = 100
/** After this much silence a run reports that it is still going, since clients give up on a silent call. */
const HEARTBEAT_MS = 2000

export type Answer = ToolAnswer | InputRequiredResult
export type Execute = (program: Program, context: ServerContext, server: Server) => Promise<Answer>

export interface Service {
  tools: CodeTools
  info: { name: string; version: string }
  /** Whether clients are promised a notice when the descriptions change. */
  listChanged?: boolean
  /** Brings the providers up to date before a search or a program. */
  refresh?: (() => Promise<unknown>) | undefined
  /** The session for a program. */
  claimSession: () => string | undefined
  /** A further way for a request to be cancelled. */
  signalOf?: (id: string | number) => AbortSignal | undefined
  /** Runs programs in place of `tools.execute`. */
  execute?: Execute | undefined
  onerror: (error: Error) => void
}

/** Runs a program, and reports each of its calls and each silence as progress. */
function withProgress(
  program: Program,
  report: (progress: number, message: string) => void,
  execute: (program: Program) => Promise<Answer>,
): Promise<Answer> {
  const started = performance.now()
  let [calls, beats, stopped] = [0, 0, false]

  const heartbeat = setInterval(() => {
    beats++
    // Each report must exceed the last, and the whole numbers count calls.
    report(calls + beats / (beats + 1), `Still running after ${Math.round((performance.now() - started) / 1000)} s`)
  }, HEARTBEAT_MS).unref()

  const onToolCall: Program['onToolCall'] = (call) => {
    // A hung tool may settle after the answer, which nothing may follow.
    if (!stopped && (++calls <= EAGER_REPORTS || calls % EAGER_REPORTS === 0)) {
      heartbeat.refresh()
      report(calls, `${call.provider}.${call.tool}`)
    }
    return program.onToolCall?.(call)
  }

  return execute({ ...program, onToolCall }).finally(() => {
    stopped = true
    clearInterval(heartbeat)
  })
}

/** A server for one connection. `revision` is for one that somebody else has negotiated. */
export function newServer(service: Service, revision?: string): Server {
  const { tools, info, listChanged, claimSession, signalOf, onerror } = service
  const execute: Execute = service.execute ?? tools.execute
  const server = new Server(info, {
    capabilities: { tools: listChanged ? { listChanged } : {} },
    supportedProtocolVersions: [...SUPPORTED_PROTOCOL_VERSIONS, ...(revision ? [revision] : [])],
  })
  presetServer(server, revision)
  server.onerror = onerror

  async function run(code: string, context: ServerContext): Promise<Answer> {
    const { id, _meta, signal: cancelled, notify } = context.mcpReq
    const other = signalOf?.(id)
    const signal = other ? AbortSignal.any([cancelled, other]) : cancelled
    const program: Program = { code, signal, onToolCall: tools.setup.runOptions.onToolCall, session: claimSession() }
    const progressToken = _meta?.progressToken
    if (progressToken === undefined) return execute(program, context, server)
    function report(progress: number, message: string): void {
      const params = { progressToken, progress, message }
      if (!signal.aborted) notify({ method: 'notifications/progress', params }).catch(onerror)
    }
    return withProgress(program, report, (watched) => execute(watched, context, server))
  }

  server.setRequestHandler('tools/list', () => ({ tools: tools.list() as Tool[] }))
  server.setRequestHandler('tools/call', async ({ params }, context) => {
    await service.refresh?.()
    const found = tools.answerOrCode(params.name, params.arguments)
    return typeof found === 'string' ? run(found, context) : found
  })
  return server
}

export async function serveChannel(channel: Channel, revision: string | undefined, service: Service): Promise<void> {
  const transport = channel as Transport
  if (revision === STATELESS_REVISION) return newServer(service, revision).connect(transport)
  // Whatever its name says, it takes any transport, and lets the first message choose the revision.
  serveStdio(() => newServer(service), { transport, onerror: service.onerror })
}
