// A server behind the gateway, a child process, a remote one or a REST API, as a provider that outlasts its connections.
import { existsSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import {
  Client,
  ProtocolError,
  SSEClientTransport,
  SseError,
  StreamableHTTPClientTransport,
  type Transport,
} from '@modelcontextprotocol/client'
import { StdioClientTransport } from '@modelcontextprotocol/client/stdio'
import type { Server } from './cli-mcp-config.ts'
import type { Launch, Remote } from './cli-mcp-entry.ts'
import { readDocument } from './cli-mcp-files.ts'
import { filesOf, withSignIn } from './cli-mcp-oauth.ts'
import type { Provider } from './index.ts'
import { listTools, type McpClient } from './mcp-client.ts'
import { httpStatus } from './mcp-internals.ts'
import { boundedFetch, MAX_MESSAGE_BYTES, splitLines, within } from './mcp-limits.ts'
import { followTools, type ServerTools, toolsOf } from './mcp-provider.ts'
import { outcomeUnknown, type Refusal, withCauses } from './mcp-replies.ts'
import { openApiProvider } from './openapi.ts'
import { orElse } from './shared-errors.ts'

export type Upstream = ReturnType<typeof startUpstream>
type Way = 'stdio' | 'stdio 2026' | 'http' | 'http 2025' | 'sse'
type Wire = { transport: Transport; exited?: () => string; hideTokens?: <Message>(message: Message) => Message }
type Failure = Error & Refusal & { code?: unknown; status?: unknown; headers?: unknown; data?: { text?: unknown } }

interface Target {
  server: Server
  source: Launch | Remote
  version: string
  /** Gives up a start. */
  signal?: AbortSignal
  onTools?: (tools: ServerTools, instructions: string | undefined) => void
}

interface Connection {
  /** Resolves to the reason, if the server is lost. */
  lost: Promise<string>
  /** Finds out whether a remote server still answers. If not, `lost` resolves first. */
  check: () => Promise<void>
  refreshIfStale: () => Promise<void>
  close: () => Promise<void>
}

/** Long enough for `npx` to download a server. */
const START_TIMEOUT_MS = 120_000
const END_SESSION_MS = 1000
const REASON_SHOWN = 500
const MAX_LOG_LINE_BYTES = 65_536
const LINES_KEPT = 5
const LINE_SHOWN = 300
/** Milliseconds after its input ends. The gateway's own client waits only four seconds before it kills the gateway. */
const SIGNALS = { SIGTERM: 500, SIGKILL: 1500 }
const FIRST_DELAY_MS = 250
const LONGEST_DELAY_MS = 60_000
/** A server that lasted this long is not in a loop of crashes. */
const STABLE_MS = 10_000
/** How long a call waits for a server that was just lost. */
const RESTART_WAIT_MS = 10_000
/** How long a search or a program waits for a fresh list of tools. */
const REFRESH_WAIT_MS = 2000

const running = new Set<number>()
/** The process may have just ended. */
const kill = (pid: number, name: string): unknown => running.has(pid) && orElse(() => process.kill(pid, name), false)

process.on('exit', () => {
  for (const pid of running) kill(pid, 'SIGKILL')
})

/** `exited` reports its exit with the end of what it wrote to standard error, which tends to say why it stopped. */
function childTransport({ command, args, env, cwd }: Launch, { log, hide }: Server): Wire {
  // Node would report this as a missing command.
  if (cwd && !existsSync(cwd)) throw new Error(`Its cwd ${cwd} does not exist.`)
  const options = { command, args, env, ...(cwd && { cwd }), maxBufferSize: MAX_MESSAGE_BYTES }
  const transport = new StdioClientTransport({ ...options, stderr: 'pipe' })
  const lines: string[] = []
  function onText(text: Buffer | string): void {
    for (const line of String(text).match(/[^\r\n]+/g) ?? []) {
      log(line)
      // Stack frames and the like are indented, and would push out the message.
      if (/^[^\s}]/.test(line) && lines.push(hide(line).slice(0, LINE_SHOWN)) > LINES_KEPT) lines.shift()
    }
  }
  // No part of a long line is shown, since a secret that is cut in two would not be hidden.
  const leftOut = `(A line of over ${MAX_LOG_LINE_BYTES} bytes is left out.)`
  const read = splitLines(MAX_LOG_LINE_BYTES, onText, (edge) => edge.endsWith('\n') && onText(leftOut))
  transport.stderr?.on('data', read).on('end', () => read(Buffer.from('\n')))

  const [start, close] = [transport.start.bind(transport), transport.close.bind(transport)]
  let pid = 0
  transport.onclose = () => running.delete(pid)
  transport.start = async () => {
    const started = start()
    pid = transport.pid ?? 0
    if (pid) running.add(pid)
    await started.catch((error) => {
      const advice = command.includes(' ') ? ' Its arguments belong in args.' : ''
      // A flag may be followed by a key.
      const shown = JSON.stringify(command.replace(/ -.*/s, ' …'))
      throw new Error(
        `Its command ${shown} ${error.code === 'ENOENT' ? 'was not found' : `cannot be run (${error.code})`}.${advice}`,
      )
    })
  }
  transport.close = () => {
    for (const [name, delay] of Object.entries(SIGNALS)) setTimeout(kill, delay, pid, name).unref()
    // A process of the child's own may hold its pipes open, and then no end is reported.
    return close().finally(() => running.delete(pid))
  }
  const exited = (): string => `Its process ended.${lines.length > 0 ? ` It last wrote:\n${lines.join('\n')}` : ''}`
  return { transport, exited }
}

function remoteTransport({ url, headers, oauth }: Remote, server: Server, way: Way): Wire {
  const { fetch, ...signIn } = oauth ? withSignIn(server, url) : { fetch: boundedFetch }
  const RemoteTransport = way === 'sse' ? SSEClientTransport : StreamableHTTPClientTransport
  return { transport: new RemoteTransport(url, { requestInit: { headers }, fetch }), ...signIn }
}

/** For what the SDK could not parse, its message is its validator's whole report. */
export const messageOf = (error: Error): string =>
  [error, error.cause].some((each) => (each as Error | undefined)?.name === 'ZodError')
    ? 'What it sent is not what an MCP server would.'
    : withCauses(error)

/** Why a request failed, for a model and a person. */
function reasonOf(error: Failure, { source, hide, loginCommand }: Server): string {
  const status = httpStatus(error)
  if (status !== 401 && status !== 403)
    return hide(`${status ? `It answered HTTP ${status}. ` : ''}${messageOf(error)}`).slice(0, REASON_SHOWN)
  const said = typeof error.data?.text === 'string' ? hide(error.data.text).trim().slice(0, REASON_SHOWN) : ''
  const advice =
    source.kind === 'url' && source.oauth
      ? `To sign in${status === 403 ? ' with more access' : ''}, the user must run \`${loginCommand}\` in a terminal.`
      : "Check the credentials in its entry's headers."
  return `It answered HTTP ${status}. ${advice}${said && ` It said: ${said}`}`
}

/** What to try after a refusal. Asking a child for its revision would start it twice, so the older comes first there. */
function nextWay(way: Way, error: Failure, source: Launch | Remote): Way | undefined {
  // The specification leaves open with which error a newer server refuses `initialize`.
  if (source.kind === 'command') return way === 'stdio' && error instanceof ProtocolError ? 'stdio 2026' : undefined
  const status = httpStatus(error) ?? 0
  if (way === 'sse' || status === 401 || status === 403) return undefined
  if (status >= 400 && status < 500) return source.transport ? undefined : 'sse'
  // Some servers break on being asked for their revision.
  return way === 'http' ? 'http 2025' : undefined
}

/** Resolves once `onTools` has the tools, or throws the reason in words for a model and a person. */
export async function connect(target: Target, fallback?: { way: Way; after: Failure }): Promise<Connection> {
  const { server, source, version, signal, onTools } = target
  signal?.throwIfAborted()
  const way = fallback?.way ?? (source.kind === 'command' ? 'stdio' : (source.transport ?? 'http'))
  const mode = way === 'http' || way === 'stdio 2026' ? 'auto' : 'legacy'
  const client = new Client({ name: 'isolet', version }, { versionNegotiation: { mode } })
  const { transport, exited, hideTokens } =
    source.kind === 'command' ? childTransport(source, server) : remoteTransport(source, server, way)
  const { promise: lost, resolve } = Promise.withResolvers<string>()
  let isOver = false
  let checking: Promise<void> | undefined

  function lose(reason: string): void {
    isOver = true
    resolve(reason)
  }

  async function probe(): Promise<void> {
    await listTools(client as McpClient).catch((error) => {
      if (!(error instanceof ProtocolError) && httpStatus(error) !== 429) lose(reasonOf(error, server))
    })
    checking = undefined
  }

  /** HTTP announces no end of a connection, so after an error the server is asked for something. */
  const check = (): Promise<void> => (checking ??= probe())

  async function close(): Promise<void> {
    isOver = true
    if (transport instanceof StreamableHTTPClientTransport)
      await within(END_SESSION_MS, transport.terminateSession()).catch(() => {})
    await transport.close()
  }

  async function start(): Promise<Connection> {
    await client.connect(transport, { timeout: 2 * START_TIMEOUT_MS })
    const deliver = transport.onmessage
    if (hideTokens) transport.onmessage = (message) => deliver?.(hideTokens(message))
    client.onclose = () => lose(exited?.() ?? 'It closed the connection.')
    client.onerror = (error) => {
      if (isOver) return
      server.log(reasonOf(error, server))
      // The SSE transport would go on in a session that was never initialised.
      if (error instanceof SseError) lose(reasonOf(error, server))
      else if (source.kind === 'url') void check()
    }
    const offer = (tools: ServerTools): unknown => isOver || onTools?.(tools, client.getInstructions())
    return { lost, check, close, refreshIfStale: await followTools(client as McpClient, offer) }
  }

  const givenUp = sleep(START_TIMEOUT_MS, undefined, { signal }).then(() => {
    throw new Error(`It did not answer in ${START_TIMEOUT_MS / 1000} s.`)
  })
  return Promise.race([start(), givenUp]).catch(async (error: Failure) => {
    await close()
    const next = nextWay(way, error, source)
    if (next) return connect(target, { way: next, after: error })
    // That SSE failed as well says less than the first refusal, unless it asks for credentials.
    const telling = fallback?.way === 'sse' && httpStatus(error) !== 401 ? fallback.after : error
    throw new Error(exited && error.code === 'CONNECTION_CLOSED' ? exited() : reasonOf(telling, server))
  })
}

/** `provider` has no `tools` until the server first lists them. `tried` resolves when its first start has ended. */
export function startUpstream(server: Server, version: string, changed: () => void) {
  const { name, source, description, hide, log } = server
  const lastSignIn = (): unknown => source.kind === 'url' && filesOf(server, source.url).signIn.read()?.savedAt
  const provider: Provider = { name }
  const stop = new AbortController()
  const openCalls = new Set<unknown>()
  /** Why it cannot be called just now, in a sentence that names it. */
  let problem: string | undefined = `The server ${name} is still starting. Try again in a moment.`
  let current: ServerTools = new Map()
  let connection: Connection | undefined
  let delay = FIRST_DELAY_MS
  /** The sign-in that the last finished try to connect began with. */
  let triedWith = lastSignIn()
  /** The latest try to connect, which may still be in its back-off. Calls wait for one that `isAwaited`. */
  let attempt = { ended: start().catch((error) => fail(error.message)), hurry() {}, isAwaited: false }

  function fail(reason: string): void {
    const sentence = `The server ${name} is unavailable. ${hide(reason)}`
    if (sentence === problem) return
    problem = sentence
    log(`Unavailable. ${reason}`)
    changed()
  }

  /** A new error without secrets, since the causes of the old one would be shown too. */
  function publicError({ name: kind, code, status, headers, cause }: Failure, message: unknown): Error {
    if (Reflect.get(Object(cause), 'code') === 'CONNECTION_CLOSED')
      return outcomeUnknown(`The server ${name} was lost during this call, and is being restarted.`)
    return Object.assign(new Error(hide(String(message))), { name: kind, code, status }, headers && { headers })
  }

  /** A run keeps the tools that it began with, so each call looks for the connection of the moment. */
  async function call(tool: string, input: unknown, isRepeat = false): Promise<unknown> {
    if (!connection && attempt.isAwaited) await within(RESTART_WAIT_MS, attempt.ended)
    const used = connection
    const execute = current.get(tool)?.execute as ((input: unknown) => unknown) | undefined
    if (problem || !execute) throw new Error(problem ?? `The server ${name} no longer has the tool ${tool}.`)
    const answer = (async () => execute(input))()
    openCalls.add(answer)
    return answer
      .finally(() => openCalls.delete(answer))
      .catch(async (error: Failure) => {
        if (!used || !error.wasRefused) throw publicError(error, error.message)
        // A refused call did not run. If the server turns out to be lost, it is sent on the next connection.
        await within(RESTART_WAIT_MS, used.check())
        if (!isRepeat && connection !== used) return call(tool, input, true)
        throw publicError(error, `The server ${name} did not take the call. ${reasonOf(error, server)}`)
      })
  }

  function offer(tools: ServerTools, instructions: string | undefined): void {
    const served = new Set(server.select?.([...tools.keys()]))
    current = new Map([...tools].filter(([tool]) => served.has(tool)))
    const lasting: ServerTools = new Map()
    for (const [tool, definition] of current)
      lasting.set(tool, Object.freeze({ ...definition, execute: (input: unknown) => call(tool, input) }))
    // Frozen, so that no run or search has to look for changes.
    provider.tools = Object.freeze(toolsOf(lasting))
    provider.description = [description, instructions && hide(instructions)].filter(Boolean).join('\n\n') || undefined
    problem = undefined
    log(`Serving ${current.size} of ${tools.size} tools as ${name}.`)
    changed()
  }

  async function start(): Promise<void> {
    if (source.kind === 'invalid') throw new Error(source.reason)
    if (source.kind === 'openapi') {
      const { file, baseUrl, headers } = source
      const { tools = {}, description } = openApiProvider(name, readDocument(file), { baseUrl, headers })
      return offer(new Map(Object.entries(tools)) as ServerTools, description)
    }
    const signedInAt = lastSignIn()
    const target = { server, source, version, signal: stop.signal, onTools: offer }
    const opened = await connect(target).catch((error) => retry(error.message, false))
    const began = Date.now()
    triedWith = signedInAt
    connection = opened
    opened?.lost.then((reason) => {
      connection = undefined
      if (Date.now() - began > STABLE_MS) delay = FIRST_DELAY_MS
      retry(reason, true)
      // Over HTTP each open call may still get its own answer or refusal, which says more than a closed connection.
      return Promise.allSettled(openCalls).then(opened.close)
    })
  }

  function retry(reason: string, isAwaited: boolean): undefined {
    if (stop.signal.aborted) return
    fail(reason)
    const { promise: hurried, resolve } = Promise.withResolvers<true>()
    const ended = within(delay, hurried).then((wasHurried) => {
      // Calls wait for a try that their own program began. One that was already under way may be hanging.
      if (wasHurried) attempt.isAwaited = true
      return start()
    })
    attempt = { ended, hurry: () => resolve(true), isAwaited }
    delay = Math.min(delay * 2, LONGEST_DELAY_MS)
  }

  /** Before a search or a program. It ends a remote server's back-off, but only after a login waits for the outcome. */
  async function refresh(): Promise<void> {
    if (connection) await within(REFRESH_WAIT_MS, connection.refreshIfStale())
    // A try that is under way may have begun just before the login.
    for (let tries = 0; source.kind === 'url' && !connection && tries < 2; tries++) {
      attempt.hurry()
      if (lastSignIn() === triedWith) return
      await within(RESTART_WAIT_MS, attempt.ended)
    }
  }

  async function close(): Promise<void> {
    stop.abort()
    attempt.hurry()
    await attempt.ended
    await connection?.close()
  }

  return { provider, refresh, problem: () => problem, tried: attempt.ended, close }
}
