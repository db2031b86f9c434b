// A server that the gateway runs as a child process.
import { existsSync } from 'node:fs'
import { createInterface } from 'node:readline'
import type { Readable } from 'node:stream'
import { StdioClientTransport } from '@modelcontextprotocol/client/stdio'
import type { Server } from './cli-mcp-config.ts'
import type { Launch } from './cli-mcp-config-entry.ts'

/** Past this the SDK drops the connection. An answer that is merely too large for a run should fail only its call. */
const LARGEST_MESSAGE = 256 * 2 ** 20
const LINES_KEPT = 5
const LINE_SHOWN = 300
/** Milliseconds after its input ends. The gateway's own client waits only four seconds before it kills the gateway. */
const SIGNALS = { SIGTERM: 500, SIGKILL: 1500 }

const running = new Set<number>()

function signal(pid: number, name: string): void {
  try {
    if (running.has(pid)) process.kill(pid, name)
  } catch {
    // It has just ended.
  }
}

process.on('exit', () => {
  for (const pid of running) signal(pid, 'SIGKILL')
})

export interface Child {
  transport: StdioClientTransport
  /** The end of what it wrote to standard error, which tends to say why it stopped. */
  lastWords: () => string
}

export function childOf({ command, args, env, cwd }: Launch, { log, hide }: Server): Child {
  // Node would report this as a missing command.
  if (cwd && !existsSync(cwd)) throw new Error(`Its cwd ${cwd} does not exist.`)
  const options = { command, args, env, ...(cwd && { cwd }), maxBufferSize: LARGEST_MESSAGE }
  const transport = new StdioClientTransport({ ...options, stderr: 'pipe' })
  const lines: string[] = []
  createInterface({ input: transport.stderr as Readable }).on('line', (line) => {
    log(line)
    // Stack frames and the like are indented, and would push out the message.
    if (/^[^\s}]/.test(line) && lines.push(hide(line).slice(0, LINE_SHOWN)) > LINES_KEPT) lines.shift()
  })

  const [start, close] = [transport.start.bind(transport), transport.close.bind(transport)]
  let pid = 0
  transport.onclose = () => running.delete(pid)
  transport.start = async () => {
    const started = start()
    pid = transport.pid ?? 0
    if (pid) running.add(pid)
    await started.catch((error) => {
      const cure = command.includes(' ') ? ' Its arguments belong in args.' : ''
      // A flag may be followed by a key.
      const shown = JSON.stringify(command.replace(/ -.*/s, ' …'))
      throw new Error(
        `Its command ${shown} ${error.code === 'ENOENT' ? 'was not found' : `cannot be run (${error.code})`}.${cure}`,
      )
    })
  }
  transport.close = () => {
    for (const [name, delay] of Object.entries(SIGNALS)) setTimeout(signal, delay, pid, name).unref()
    // A process of the child's own may hold its pipes open, and then no end is reported.
    return close().finally(() => running.delete(pid))
  }
  return { transport, lastWords: () => lines.join('\n') }
}
