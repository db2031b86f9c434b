// Runs the program, and keeps the handler it may return.
import { decode } from '../src/shared-codec-decode.ts'
import type { Packet } from '../src/shared-codec-format.ts'
import type { RequestWire } from '../src/shared-http.ts'
import { apply } from '../src/shared-intrinsics.ts'
import { settings } from './bridge.ts'
import { begin, endOfRun, fail, succeed, succeedWith } from './completion.ts'
import { load } from './loader.ts'

type Program = () => Promise<unknown>
type Handler = (request: unknown) => unknown

const global = globalThis as { __invokeHandle?: unknown }
let started = false
let handler: Handler | undefined

function handlerIn(result: unknown): Handler | undefined {
  // The grant is this closure's alone. The name is cleared all the same, and a plant that resists fails the run.
  delete global.__invokeHandle
  if (typeof result === 'function') return result as Handler
  const fetch = typeof result === 'object' ? (result as { fetch?: unknown } | null)?.fetch : undefined
  return typeof fetch === 'function' ? (request) => apply(fetch, result, [request]) : undefined
}

export async function main(program: Program): Promise<void> {
  if (started) return
  started = true
  try {
    const result = await program()
    if (!endOfRun()) return
    handler = settings.retainHandles ? handlerIn(result) : undefined
    if (handler) succeed(undefined, '', true)
    else succeedWith(result)
  } catch (error) {
    endOfRun()
    fail(error)
  }
}

/** A function that the program ends with, or exports, is the program. */
export const callIfFunction = (value: unknown): unknown => (typeof value === 'function' ? value() : value)

export async function invoke(request: Packet): Promise<void> {
  begin()
  try {
    const { serve } = load<typeof import('./web/serve.ts')>('web/serve')
    succeed(await serve(handler as Handler, decode(request) as RequestWire), "The handler's response", true)
  } catch (error) {
    fail(error, true)
  }
}
