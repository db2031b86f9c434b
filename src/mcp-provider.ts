// An MCP server's tools as a provider, and their answers as the values and errors that a program gets.
import { isDeepStrictEqual } from 'node:util'
import { distinctKeys, providerName } from './agent-catalog.ts'
import { parseJson } from './agent-json.ts'
import type { Provider, ToolDefinition } from './index.ts'
import { callTool, type ListedTool, listTools, type McpClient, watchList } from './mcp-client.ts'
import { sessionOf } from './mcp-internals.ts'
import { outcomeUnknown } from './mcp-replies.ts'
import type { Fields } from './mcp-transport.ts'
import { isRecord } from './options-rules.ts'
import { orElse } from './shared-errors.ts'

/** By the server's own names. */
export type ServerTools = Map<string, ToolDefinition>
type Answer = { content?: Fields[] | null; structuredContent?: unknown; isError?: boolean; toolResult?: unknown }

export const ARRIVES_PARSED =
  'An answer that is JSON text arrives already parsed, with very large integers as strings. A field that is declared a string stays one.'

/** How long a list is kept that expires at once, or could not be refreshed. A loop of calls must not list for each. */
const SHORTEST_TTL_MS = 1000

function parseText(text: string): unknown {
  const value = orElse(() => parseJson(text), undefined)
  // A version such as 1.10 would not survive as a number.
  return value === undefined || (typeof value === 'number' && String(value) !== text.trim()) ? text : value
}

/** The client has already rounded a long id in structured content, but a copy in the text still has its digits. */
function withExactIntegers(structured: unknown, texts: string[]): unknown {
  const isLong = (text: string): boolean => /\d{16}/.test(text)
  if (!texts.some(isLong)) return structured
  const tryParse = (text: string): unknown => orElse(() => JSON.parse(text), undefined)
  // Python's SDK sends a list as one text for each item, and puts what is no object under `result`.
  const items = texts.map((text) => (tryParse(text) === undefined ? JSON.stringify(text) : text))
  const copies = [...texts.filter(isLong), `[${items}]`].flatMap((text) => [text, `{"result":${text}}`])
  const copy = copies.find((text) => isDeepStrictEqual(tryParse(text), structured))
  return copy === undefined ? structured : parseJson(copy)
}

/** Adds the links in an error's details that its message lacks, such as where to sign in. */
function withLinks(message: string, details: unknown): string {
  const links = new Set<string>()
  JSON.stringify(details, (_, each) => {
    if (typeof each === 'string' && /^https?:\/\/\S+$/.test(each) && !message.includes(each)) links.add(each)
    return each
  })
  return [message, ...links].join('\n')
}

function errorOf(texts: string[], media: Fields[], structured: unknown): Error {
  const embedded = media.flatMap(({ resource }) => (resource as { text?: string } | undefined)?.text ?? [])
  const message = [...texts, ...embedded].join('\n') || (structured === undefined ? '' : JSON.stringify(structured))
  return new Error(withLinks(message || 'The tool failed and gave no reason.', [media, structured]))
}

function plainValue(answer: Answer): unknown {
  const content = answer.content ?? []
  if (!Array.isArray(content) || !content.every(isRecord))
    throw outcomeUnknown(`The reply's content is no list of blocks: ${JSON.stringify(content)}.`)
  const texts = content.filter(({ type }) => type === 'text').map(({ text }) => String(text))
  const media = content.filter(({ type }) => type !== 'text')
  const given = answer.structuredContent
  // Some servers always send the field, and put the answer in the text.
  const isBlank = given === null || (given?.constructor === Object && Object.keys(given).length === 0)
  const structured = isBlank && texts.some(Boolean) ? undefined : given
  if (answer.isError) throw errorOf(texts, media, isBlank ? undefined : structured)
  if (structured !== undefined) {
    const value = withExactIntegers(structured, texts)
    const json = media.length > 0 ? JSON.stringify(value) : ''
    const _media = media.filter(({ data }) => typeof data !== 'string' || !json.includes(data))
    if (_media.length === 0) return value
    return json.startsWith('{') ? { ...(value as object), _media } : { value, _media }
  }
  if (media.length > 0) return content
  const values = texts.map(parseText)
  if (values.length <= 1) return values.length === 1 ? values[0] : answer.toolResult
  return values.every((value) => typeof value === 'object') ? values : texts.join('\n')
}

export function toolsOf(tools: ServerTools): Record<string, ToolDefinition> {
  const keys = distinctKeys([...tools.keys()])
  return Object.fromEntries([...tools].map(([name, tool]) => [keys.get(name), tool]))
}

/**
 * Gives `onTools` the server's tools before it resolves, and again whenever they differ. Resolves to a function that
 * lists them again if their `ttlMs` has passed or their session has ended, as each call also does.
 */
export async function followTools(client: McpClient, onTools: (tools: ServerTools) => void) {
  const offered = client.getServerCapabilities?.() as { tools?: { listChanged?: boolean } } | undefined
  const announces = offered?.tools?.listChanged === true
  let refreshed: Promise<void> = Promise.resolve()
  /** The refresh for the last change that the server announced. */
  let announced = refreshed
  let queued = false
  let expiresAt = Infinity
  let listedIn = sessionOf(client.transport)
  let known = ''

  function define(tool: ListedTool): ToolDefinition {
    async function execute(input: unknown): Promise<unknown> {
      const answer = await callTool(client, tool, input)
        .catch((error) => {
          // The server's own errors have a number.
          if (typeof error?.code === 'number' && error.data) error.message = withLinks(error.message, error.data)
          throw error
        })
        .finally(() => void refreshIfStale())
      // If this call changed the list, the next run must see the change.
      await announced
      return plainValue(answer as Answer)
    }
    return {
      description: [tool.description, tool.title].find((text): text is string => typeof text === 'string'),
      inputSchema: { type: 'object', ...tool.inputSchema },
      outputSchema: tool.outputSchema ?? undefined,
      annotations: tool.annotations ?? undefined,
      execute,
    }
  }

  async function refresh(): Promise<void> {
    queued = false
    expiresAt = Infinity
    listedIn = sessionOf(client.transport)
    const { tools: listed, ttlMs } = await listTools(client)
    // The SDK's servers say 0 unless told otherwise, even those that announce every change.
    expiresAt = Date.now() + (ttlMs > 0 ? ttlMs : announces ? Infinity : SHORTEST_TTL_MS)
    const text = JSON.stringify([listed, client.getInstructions?.()])
    if (text !== known) onTools(new Map(listed.map((tool) => [tool.name, define(tool)])))
    known = text
  }

  function queueRefresh(): Promise<void> {
    if (queued) return refreshed
    queued = true
    refreshed = refreshed.then(refresh).catch((error) => {
      expiresAt = Date.now() + SHORTEST_TTL_MS
      client.onerror?.(error)
    })
    return refreshed
  }

  async function refreshIfStale(): Promise<void> {
    if (Date.now() >= expiresAt || listedIn !== sessionOf(client.transport)) await queueRefresh()
  }

  if (offered && !offered.tools) onTools(new Map())
  else {
    await watchList(client, announces, () => (announced = queueRefresh()))
    const first = refreshed.then(refresh)
    refreshed = first.catch(() => {})
    await first
  }
  return refreshIfStale
}

/**
 * An MCP server's tools as a provider, whose `tools` follow the server's list as it changes. Structured content and
 * JSON text arrive as plain values, and `isError` as a throw. A call lasts as long as its run, and is cancelled with it.
 * The server's instructions are in the `description`, and each tool has its `annotations`.
 * A `name` that cannot be a global is respelled: `my-files` as `my_files`, `default` as `default_`.
 *
 * @example
 * ```ts
 * import type { Client } from '@modelcontextprotocol/sdk/client/index.js'
 * import type { Sandbox } from 'isolet'
 * import { mcpProvider } from 'isolet/mcp'
 *
 * const folders = async (sandbox: Sandbox, client: Client) =>
 *   sandbox.execute({ code: 'files.list_allowed_directories()', providers: [await mcpProvider('files', client)] })
 * ```
 */
export async function mcpProvider(name: string, client: McpClient): Promise<Provider> {
  const provider: Provider = { name: providerName(name), tools: {} }
  let ownDescription: string | undefined
  await followTools(client, (tools) => {
    provider.tools = toolsOf(tools)
    const description = [client.getInstructions?.(), tools.size > 0 && ARRIVES_PARSED].filter(Boolean).join('\n\n')
    // A description that the caller wrote is kept.
    if (description && provider.description === ownDescription) provider.description = description
    ownDescription = description || ownDescription
  })
  return provider
}
