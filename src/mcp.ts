/**
 * MCP servers as providers, and code mode as an MCP server. Neither imports an SDK, so both work with either line of it.
 *
 * @module isolet/mcp
 */
export { type McpClient, mcpProvider } from './mcp-provider.ts'
export { type CodeServer, type CodeServerOptions, createCodeServer } from './mcp-server.ts'
export type { McpTransport } from './mcp-transport.ts'
