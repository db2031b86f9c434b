// What both halves of `isolet/mcp` need of a transport.

/**
 * A transport of `@modelcontextprotocol/sdk` 1.x, or of the 2.x packages.
 *
 * @example
 * ```ts
 * import { StdioServerTransport } from '@modelcontextprotocol/sdk/server/stdio.js'
 *
 * const transport: McpTransport = new StdioServerTransport()
 * ```
 */
export interface McpTransport {
  /** Starts to deliver messages. */
  start(): Promise<void>
  /** Sends one JSON-RPC message. */
  send(message: object, options?: object): Promise<void>
  /** Ends the connection. */
  close(): Promise<void>
  /** Hears each message. */
  onmessage?: ((message: never, extra?: never) => void) | undefined
  /** Hears the connection end. */
  onclose?: (() => void) | undefined
  /** Hears what could not be delivered. */
  onerror?: ((error: Error) => void) | undefined
}

export type Fields = Record<string, unknown>
export type Message = { id?: string | number; method?: string; params?: Fields }
