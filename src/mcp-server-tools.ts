// The two tools of the MCP server, apart from any protocol.
import { openCodeMode, PROGRAM_SCHEMA, SEND_CODE, withoutSuspension } from './agent-code-tool.ts'
import type { Setup } from './agent-options.ts'
import { IMAGE_ROOM, imageTypeOf, someOf } from './agent-render.ts'
import type { CodeToolResult, ExecuteRequest, ExecuteResult } from './index.ts'
import type { Fields } from './mcp-transport.ts'
import { isSearch, searchTools } from './search-tools.ts'
import { CANNOT_WAIT } from './shared-private.ts'

type Block =
  | { type: 'text'; text: string }
  | { type: 'resource'; resource: { uri: string; mimeType: string } & ({ text: string } | { blob: string }) }
  | CodeToolResult['images'][number]

export type ToolAnswer = { content: Block[]; isError?: boolean }

/** One call of `execute`. */
export type Program = Pick<ExecuteRequest, 'code' | 'signal' | 'onToolCall' | 'session'>
export type CodeTools = ReturnType<typeof openCodeTools>

const SEARCH = {
  name: 'search',
  description: `Finds the tools that a program can call, and gives their TypeScript declarations. Use it before execute.
Without a query, it lists the names of all.`,
  inputSchema: {
    type: 'object',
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

const WORDING = {
  howToFind: 'Find the tools with search, which gives their declarations.',
  images: 'Return an image block to see the image.',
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

function toResource(path: string, bytes: Uint8Array): Block {
  const buffer = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length)
  const isText = !buffer.includes(0) && process.getBuiltinModule('node:buffer').isUtf8(buffer)
  const uri = `file:///${path.toWellFormed().split('/').map(encodeURIComponent).join('/')}`
  const known = MIME_TYPES.get(path.slice(path.lastIndexOf('.') + 1).toLowerCase())
  const mimeType = known ?? (isText ? 'text/plain' : 'application/octet-stream')
  const contents = isText ? { text: buffer.toString() } : { blob: buffer.toString('base64') }
  return { type: 'resource', resource: { uri, mimeType, ...contents } }
}

/** The images, and then the other files that a program wrote. A last block names those that one answer cannot hold. */
function attachments({ images, outcome }: CodeToolResult): Block[] {
  const blocks: Block[] = [...images]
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
  const text = `These files were too large for one answer, and are not attached: ${someOf(omitted)}.`
  return omitted.length > 0 ? [...blocks, { type: 'text', text }] : blocks
}

export const textAnswer = (text: string, isError = false, more: Block[] = []): ToolAnswer => ({
  content: [{ type: 'text', text }, ...more],
  ...(isError && { isError }),
})

/** `instructions` replaces those of the setup, and is read for each list. */
export function openCodeTools(setup: Setup, instructions?: () => string | undefined) {
  const mode = openCodeMode(setup, WORDING)
  const list = () => [
    SEARCH,
    { name: 'execute', description: mode.describe(instructions?.()), inputSchema: PROGRAM_SCHEMA },
  ]

  /** Answers any call but one of `execute` with a program, whose text it returns. */
  function answerOrCode(name: string, { code, query = '', limit = 10 }: Fields = {}): ToolAnswer | string {
    if (name === 'execute') return typeof code === 'string' ? code : textAnswer(SEND_CODE, true)
    if (name !== 'search') return textAnswer('The only tools are search and execute.', true)
    if (!isSearch(query, limit))
      return textAnswer('Send { query }, a string, and if you like a limit of at least 1.', true)
    return textAnswer(searchTools(setup.providers, query, Number(limit), setup.outputLimit))
  }

  function show(outcome: ExecuteResult, code: string): ToolAnswer {
    const shown = mode.show(withoutSuspension(outcome), code)
    return textAnswer(shown.text, outcome.failure !== undefined, attachments(shown))
  }

  /** Runs a program whose calls cannot wait for approval. */
  async function execute({ session, ...request }: Program): Promise<ToolAnswer> {
    // A suspended run would hold its session, and nothing here can resume it.
    const denial = 'it needs approval, which cannot be given here. Go on without it.'
    const outcome = await mode.execute({ ...request, ...(session && { session, [CANNOT_WAIT]: denial }) })
    // Only behind a wrapper that rebuilds the request.
    if (session && outcome.suspended) {
      await setup.sandbox.closeSession(session)
      outcome.state = 'lost'
    }
    return show(outcome, request.code)
  }

  return { setup, mode, list, answerOrCode, execute, show }
}
