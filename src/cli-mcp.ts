// `isolet mcp`: the servers of a config file, served in code mode.
import { setTimeout as sleep } from 'node:timers/promises'
import { parseArgs } from 'node:util'
import { readConfig } from './cli-mcp-config.ts'
import { confirmationNote } from './cli-mcp-confirm.ts'
import { type Serving, serve } from './cli-mcp-serve.ts'
import { startUpstream, type Upstream } from './cli-mcp-upstream.ts'
import { createSandbox } from './index.ts'
import { ARRIVES_PARSED } from './mcp-provider.ts'
import { bundlePackages } from './packages.ts'
import { MAX_DELAY } from './shared-limits.ts'

export const HELP = `Usage: isolet mcp CONFIG [options]

Serves the servers of an MCP config file as one, with the tools search and execute. CONFIG is an MCP client's
own file: JSON with "mcpServers" or "servers", or that of Codex, opencode or Zed. Each entry has a command, a url
or an openapi file. With --package, CONFIG may be left out.

  --http PORT            Serve Streamable HTTP on loopback, in place of stdio. 0 picks a free port
  --confirm destructive  Ask the person before each call that may be destructive
  --confirm writes       Ask before each call that is not marked as read-only
  --package NAME         Let programs import an npm package, installed in the working directory. May be repeated
  --session              Keep variables from one program to the next. For stdio only
  --timeout MS           How long a program may run, not counting its time in tools. Default: 60000`

/** How long the first answer waits for slow servers. One that takes longer joins when it is ready. */
const START_WAIT_MS = 5000

const OPTIONS = {
  http: { type: 'string' },
  confirm: { type: 'string' },
  package: { type: 'string', multiple: true },
  session: { type: 'boolean' },
  timeout: { type: 'string' },
} as const

function wholeNumber(flag: string, text: string | undefined, least: number, most: number): number | undefined {
  if (text === undefined) return undefined
  if (/^\d+$/.test(text) && Number(text) >= least && Number(text) <= most) return Number(text)
  throw new Error(`--${flag} takes a whole number from ${least} to ${most}, but got "${text}".`)
}

function readArguments(args: string[]) {
  const { values, positionals } = parseArgs({ args, options: OPTIONS, allowPositionals: true })
  const { confirm, session } = values
  const port = wholeNumber('http', values.http, 0, 65_535)
  const timeout = wholeNumber('timeout', values.timeout, 1, MAX_DELAY)
  if (confirm !== undefined && confirm !== 'destructive' && confirm !== 'writes')
    throw new Error(`--confirm takes destructive or writes, but got "${confirm}".`)
  if (session && port !== undefined) throw new Error('--session is for stdio alone, and cannot go with --http.')
  const [path] = positionals
  if (!(path || values.package) || positionals.length > 1) throw new Error(`Name one config file.\n\n${HELP}`)
  return { path, port, confirm, session, timeout, packages: values.package } as const
}

export async function main(args: string[], log: (line: string) => void, version: string): Promise<void> {
  const { path, timeout, packages, ...options } = readArguments(args)
  const modules = packages && (await bundlePackages(packages))
  let upstreams: Upstream[] = []
  let serving: Serving | undefined
  const sandbox = createSandbox({
    timeout,
    modules,
    files: {},
    // Only a server that has never listed its tools is reached this way.
    dispatch(name: string): string {
      const problem = upstreams.find(({ provider }) => provider.name === name)?.problem()
      return JSON.stringify({ error: problem ?? `The server ${name} has only just started. Run the program again.` })
    },
  })
  try {
    // If no program can run, this says why before any server starts.
    const { failure, error } = await sandbox.execute({ code: '0' })
    if (failure?.code === 'ENGINE_UNAVAILABLE') throw new Error(error)
    const servers = path ? readConfig(path, log) : []
    const interrupted = new Promise((resolve) => {
      for (const name of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(name, resolve)
    })
    upstreams = servers.map((server) => startUpstream(server, version, () => serving?.changed()))
    await Promise.race([Promise.all(upstreams.map(({ tried }) => tried)), sleep(START_WAIT_MS), interrupted])
    const providers = upstreams.map(({ provider }) => provider)
    const notes = [ARRIVES_PARSED, ...(options.confirm ? [confirmationNote(options.confirm)] : [])]
    const instructions = (): string => [...notes, ...upstreams.flatMap((each) => each.problem() ?? [])].join('\n')
    const refresh = (): Promise<unknown> => Promise.all(upstreams.map((each) => each.refresh()))
    serving = await serve({ ...options, refresh, sandbox, providers, instructions, version, log })
    await Promise.race([serving.closed, interrupted])
  } finally {
    await Promise.allSettled([serving?.close(), sandbox.close(), ...upstreams.map((each) => each.close())])
  }
  process.exit(0)
}
