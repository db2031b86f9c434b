// The tools search and execute, as a server of the official SDK, which the build bundles.
import {
  type CallToolResult,
  type ContentBlock,
  type InputRequiredResult,
  Server,
  type ServerContext,
  SUPPORTED_PROTOCOL_VERSIONS,
  type Transport,
} from '@modelcontextprotocol/server'
import { serveStdio } from '@modelcontextprotocol/server/stdio'
import { PROGRAM_SCHEMA, SEND_CODE, withoutSuspension } from './agent-code-tool.ts'
import { IMAGE_ROOM, imageTypeOf } from './agent-render.ts'
import type { CodeToolResult, ExecuteRequest, ExecuteResult } from './index.ts'
import { presetServer } from './mcp-internals.ts'
import type { Mode } from './mcp-server.ts'
import type { Channel, Fields } from './mcp-transport.ts'
import { isSearch, searchTools } from './search-tools.ts'
import { CANNOT_WAIT } from './shared-private.ts'
import { listNames } from './store-calls.ts'

export const STATELESS_REVISION = '2026-07-28'
/** After this many, a run reports progress once in as many calls. */
const EAGER_REPORTS = 100
/** After this much silence a run reports that it is still going, since clients give up on a silent call. */
const HEARTBEAT_MS = 2000

/** One call of `execute`. */
type Program = Pick<ExecuteRequest, 'code' | 'signal' | 'onToolCall' | 'session'>
type Answer = CallToolResult | InputRequiredResult
export type Execute = (program: Program, context: ServerContext, server: Server) => Promise<Answer>

export interface Service {
  mode: Mode
  info: { name: string; version: string }
  /** Replaces those of the setup, and is read for each list of tools. */
  instructions?: () => string | undefined
  /** Whether clients are promised a notice when the descriptions change. */
  listChanged?: boolean
  /** Brings the providers up to date before a search or a program. */
  refresh?: () => Promise<unknown>
  /** The session for a program. */
  claimSession: () => string | undefined
  /** A further way for a request to be cancelled. */
  signalOf?: (id: string | number) => AbortSignal | undefined
  /** Runs programs in place of `executeAtOnce`. */
  execute?: Execute | undefined
  onerror: (error: Error) => void
}

const SEARCH = {
  name: 'search',
  description: `Finds the tools that a program can call, and gives their TypeScript declarations. Use it before execute.
Without a query, it lists the names of all.`,
  inputSchema: {
    type: 'object' as const,
    properties: {
      query: {
        type: 'string',
        description: 'A few keywords, with commas between several needs, or exact names such as files.read',
      },
      limit: { type: 'integer', minimum: 1, description: 'The most tools to declare. Default: 10' },
    },
  },
  annotations: { readOnlyHint: true },
}

const MIME_TYPES = new Map([
  ['csv', 'text/csv'],
  ['html', 'text/html'],
  ['json', 'application/json'],
  ['md', 'text/markdown'],
  ['pdf', 'application/pdf'],
  ['svg', 'image/svg+xml'],
  ['xlsx', 'application/vnd.openxmlformats-officedocument.spreadsheetml.sheet'],
  ['xml', 'application/xml'],
  ['zip', 'application/zip'],
])

function toResource(path: string, bytes: Uint8Array): ContentBlock {
  const buffer = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length)
  const isText = !buffer.includes(0) && process.getBuiltinModule('node:buffer').isUtf8(buffer)
  const uri = `file:///${path.toWellFormed().split('/').map(encodeURIComponent).join('/')}`
  const known = MIME_TYPES.get(path.slice(path.lastIndexOf('.') + 1).toLowerCase())
  const mimeType = known ?? (isText ? 'text/plain' : 'application/octet-stream')
  const contents = isText ? { text: buffer.toString() } : { blob: buffer.toString('base64') }
  return { type: 'resource', resource: { uri, mimeType, ...contents } }
}

/** The images, and then the other files that a program wrote. A last block names those that one answer cannot hold. */
function attachments({ images, outcome }: CodeToolResult): ContentBlock[] {
  const blocks: ContentBlock[] = [...images]
  const omitted: string[] = []
  let bytesLeft = images.reduce((left, { data }) => left - data.length, IMAGE_ROOM)
  for (const [path, bytes] of Object.entries(outcome.files ?? {})) {
    if (!bytes || imageTypeOf(bytes)) continue
    const block = toResource(path, bytes)
    const size = Buffer.byteLength(JSON.stringify(block))
    if (size > bytesLeft) omitted.push(JSON.stringify(path))
    else {
      blocks.push(block)
      bytesLeft -= size
    }
  }
  const text = `These files were too large for one answer, and are not attached: ${listNames(omitted)}.`
  return omitted.length > 0 ? [...blocks, { type: 'text', text }] : blocks
}

export const textAnswer = (text: string, isError = false, more: ContentBlock[] = []): CallToolResult => ({
  content: [{ type: 'text', text }, ...more],
  ...(isError && { isError }),
})

export function answerFor(mode: Mode, outcome: ExecuteResult, code: string): CallToolResult {
  const shown = mode.show(withoutSuspension(outcome), code)
  return textAnswer(shown.text, outcome.failure !== undefined, attachments(shown))
}

function search({ setup }: Mode, { query = '', limit = 10 }: Fields): CallToolResult {
  if (!isSearch(query, limit))
    return textAnswer('Send { query }, a string, and if you like a limit of at least 1.', true)
  return textAnswer(searchTools(setup.providers, query, Number(limit), setup.outputLimit))
}

/** Runs a program whose calls cannot wait for approval. */
async function executeAtOnce(mode: Mode, { session, ...request }: Program): Promise<CallToolResult> {
  // A suspended run would hold its session, and nothing here can resume it.
  const denial = 'it needs approval, which cannot be given here. Go on without it.'
  const outcome = await mode.execute({ ...request, ...(session && { session, [CANNOT_WAIT]: denial }) })
  // Only behind a wrapper that rebuilds the request.
  if (session && outcome.suspended) {
    await mode.setup.sandbox.closeSession(session)
    outcome.state = 'lost'
  }
  return answerFor(mode, outcome, request.code)
}

/** Runs a program. If the client asked for progress, it reports each of the program's calls and each silence. */
function run(service: Service, program: Program, context: ServerContext, server: Server): Promise<Answer> {
  const execute: Execute = service.execute ?? ((each) => executeAtOnce(service.mode, each))
  const progressToken = context.mcpReq._meta?.progressToken
  if (progressToken === undefined) return execute(program, context, server)
  const started = performance.now()
  let [calls, beats, stopped] = [0, 0, false]

  function report(progress: number, message: string): void {
    const notice = { method: 'notifications/progress', params: { progressToken, progress, message } }
    if (!program.signal?.aborted) context.mcpReq.notify(notice).catch(service.onerror)
  }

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

  return execute({ ...program, onToolCall }, context, server).finally(() => {
    stopped = true
    clearInterval(heartbeat)
  })
}

/** A server for one connection. `revision` is for one that somebody else has negotiated. */
export function newServer(service: Service, revision?: string): Server {
  const { mode, info, instructions, listChanged, claimSession, signalOf, onerror } = service
  const server = new Server(info, {
    capabilities: { tools: listChanged ? { listChanged } : {} },
    supportedProtocolVersions: [...SUPPORTED_PROTOCOL_VERSIONS, ...(revision ? [revision] : [])],
  })
  presetServer(server, revision)
  server.onerror = onerror

  server.setRequestHandler('tools/list', () => ({
    tools: [SEARCH, { name: 'execute', description: mode.describe(instructions?.()), inputSchema: PROGRAM_SCHEMA }],
  }))
  server.setRequestHandler('tools/call', async ({ params: { name, arguments: input = {} } }, context) => {
    await service.refresh?.()
    if (name === 'search') return search(mode, input)
    if (name !== 'execute') return textAnswer('The only tools are search and execute.', true)
    if (typeof input.code !== 'string') return textAnswer(SEND_CODE, true)
    const { id, signal: cancelled } = context.mcpReq
    const other = signalOf?.(id)
    const signal = other ? AbortSignal.any([cancelled, other]) : cancelled
    const { onToolCall } = mode.setup.runOptions
    return run(service, { code: input.code, signal, onToolCall, session: claimSession() }, context, server)
  })
  return server
}

export async function serveChannel(channel: Channel, revision: string | undefined, service: Service): Promise<void> {
  const transport = channel as Transport
  if (revision === STATELESS_REVISION) return newServer(service, revision).connect(transport)
  // Whatever its name says, it takes any transport, and lets the first message choose the revision.
  serveStdio(() => newServer(service), { transport, onerror: service.onerror })
}
