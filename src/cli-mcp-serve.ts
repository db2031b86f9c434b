// The serving half of `isolet mcp`.
import { StdioServerTransport } from '@modelcontextprotocol/server/stdio'
import type { Provider, Sandbox } from './index.ts'
import { createCodeServer } from './mcp-server.ts'

export interface ServeOptions {
  sandbox: Sandbox
  providers: Provider[]
  /** Read afresh for each list of tools. */
  instructions?: (() => string | undefined) | undefined
  version: string
  /** Serves HTTP in place of stdio. 0 picks a free port. */
  port?: number | undefined
  confirm?: 'destructive' | 'writes' | undefined
  session?: boolean | undefined
  log: (line: string) => void
}

export interface Serving {
  /** Resolves when the stdio client goes away, or after `close`. */
  closed: Promise<void>
  close: () => Promise<void>
  /** Tells clients that the descriptions of the tools changed. */
  changed: () => void
}

export async function serve(options: ServeOptions): Promise<Serving> {
  const { sandbox, providers, instructions, port, confirm, session } = options
  if (port !== undefined || confirm) throw new Error('Only stdio without --confirm is served.')
  const server = createCodeServer({ sandbox, providers, instructions: instructions?.(), session })
  const transport = new StdioServerTransport()
  const closed = new Promise<void>((resolve) => {
    transport.onclose = resolve
  })
  await server.connect(transport)
  return { closed, close: server.close, changed: () => {} }
}
