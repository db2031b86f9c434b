// The spans of one turn's calls, named by OpenTelemetry's conventions: GenAI's for a tool, and HTTP's for a fetch.
import { openSpan, type Span, type SpanOptions } from './run-spans.ts'
import type { RequestWire } from './shared-http.ts'
import type { ToolCall, Tracer } from './types.ts'

/** OpenTelemetry's `SpanKind.CLIENT`. */
const CLIENT = 2
const KNOWN_METHODS = ['GET', 'HEAD', 'POST', 'PUT', 'PATCH', 'DELETE', 'OPTIONS']
const LONGEST_NAME = 200

export interface CallSpans {
  /** A name that leads to no tool is the program's own text, and so is left out. */
  ofTool: (call: ToolCall, found: boolean) => Span
  /** The request is the guest's, and has not been checked. */
  ofFetch: (request: unknown) => Span
  /** Ends those that are open, and any that come later. */
  close: () => void
}

export function createCallSpans(tracer: Tracer): CallSpans {
  const open = new Set<Span>()
  let closed = false

  function close(): void {
    closed = true
    for (const span of open) span.end('unfinished')
    open.clear()
  }

  function start(name: string, options: SpanOptions): Span {
    const span = openSpan(tracer, name, options)
    open.add(span)
    if (closed) close()
    return { within: span.within, end: (...ending) => void (open.delete(span) && span.end(...ending)) }
  }

  return {
    ofTool({ provider, tool, callId }, found) {
      const name = `${provider}.${tool}`.slice(0, LONGEST_NAME)
      const attributes = {
        'gen_ai.operation.name': 'execute_tool',
        'gen_ai.tool.call.id': callId,
        'gen_ai.tool.type': 'function',
        ...(found && { 'gen_ai.tool.name': name }),
      }
      return start(found ? `execute_tool ${name}` : 'execute_tool', { attributes })
    },
    ofFetch(request) {
      const { method, url } = Object(request) as RequestWire
      const known = KNOWN_METHODS.includes(method)
      const { hostname, port, protocol } = URL.canParse(url) ? new URL(url) : ({} as Partial<URL>)
      const attributes = {
        'http.request.method': known ? method : '_OTHER',
        ...(hostname && {
          'server.address': hostname.slice(0, LONGEST_NAME),
          'server.port': Number(port) || (protocol === 'http:' ? 80 : 443),
        }),
      }
      return start(known ? method : 'HTTP', { kind: CLIENT, attributes })
    },
    close,
  }
}
