/**
 * A Node executor for `@cloudflare/codemode`.
 *
 * @module isolet/codemode
 */
import { withoutSuspension } from './agent-code-tool.ts'
import { logLines } from './agent-render.ts'
import { type Provider, parseForDispatch, type Sandbox, stringifyForDispatch } from './index.ts'

/**
 * The `Executor` of `@cloudflare/codemode`, declared here because that package's own types need Workers.
 *
 * @example
 * ```ts
 * const answer = async (executor: Executor) => (await executor.execute('async () => 6 * 7', [])).result
 * ```
 */
export interface Executor {
  /** Runs one program, and never rejects. Bare functions in place of providers are granted as `codemode`. */
  execute: (
    code: string,
    providersOrFns:
      | {
          /** The global that holds the functions. */
          name: string
          /** Each gets every argument that the program sends. */
          fns: Record<string, (...args: never[]) => unknown>
          /** Trusted source that runs before the program. */
          prelude?: string | undefined
        }[]
      | Record<string, (...args: never[]) => unknown>,
    options?: {
      /** Globals whose every method is served by one function. */
      connectors?:
        | {
            /** The global's name. */
            name: string
            /** What serves it. */
            binding: {
              /** Gets the method's name and first argument. */
              callTool(method: string, args: unknown): Promise<unknown>
            }
          }[]
        | undefined
    },
  ) => Promise<{
    /** What the program returned. */
    result: unknown
    /** The message, if it failed. */
    error?: string
    /** Its console output, with `[warn] ` and `[error] ` prefixes. */
    logs?: string[]
  }>
}

type Arguments = Parameters<Executor['execute']>
type ResolvedProvider = Extract<Arguments[1], unknown[]>[number]
type Connector = NonNullable<NonNullable<Arguments[2]>['connectors']>[number]

const CONTROL_KEY = '__codemode_control__'
const PAUSED = '__CODEMODE_PAUSE__'

/** The names under which Cloudflare's declarations may show a tool. They give a keyword a trailing underscore. */
function spellings(name: string): string[] {
  const spelled = name
    .replace(/[^\w$]/g, (character) => (/[\s.-]/.test(character) ? '_' : ''))
    .replace(/^(?=\d|$)/, '_')
  return /^[a-z]+$/.test(spelled) ? [spelled, `${spelled}_`] : [spelled]
}

/** Cloudflare passes a function's arguments and answer as JSON, in which only bytes stay bytes. */
function throughJson<Value>(value: Value): Value {
  const binaries: unknown[] = []
  // No data can pass for one of the places where bytes were.
  const tag = crypto.randomUUID()
  const text = JSON.stringify({ value }, function (this: Record<string, unknown>, key, member) {
    // Not `member`, which for a Buffer is already the work of its `toJSON`.
    const given = this[key]
    if (given instanceof ArrayBuffer) return { [tag]: binaries.push(given) - 1 }
    if (!ArrayBuffer.isView(given)) return member
    return { [tag]: binaries.push(new Uint8Array(given.buffer, given.byteOffset, given.byteLength)) - 1 }
  })
  const revive = (_: string, member: Record<string, number> | null): unknown =>
    member?.[tag] === undefined ? member : binaries[member[tag]]
  return JSON.parse(text, binaries.length > 0 ? revive : undefined).value
}

function toTool(fn: unknown, fns: object): unknown {
  if (typeof fn !== 'function') return fn
  return async (...args: never[]) => throughJson(await fn.apply(fns, throughJson(args)))
}

function toProvider({ name, fns, prelude = '' }: ResolvedProvider): Provider {
  // Aliases and not more tools, so that `approve` and the observers see one name for each function.
  const aliases = Object.keys(fns).flatMap((tool) =>
    spellings(tool).flatMap((alias) => (Object.hasOwn(fns, alias) ? [] : [[alias, tool]])),
  )
  const aliasing = `((tools) => { for (const [alias, tool] of ${JSON.stringify(aliases)}) Object.hasOwn(tools, alias) ||
    Object.defineProperty(tools, alias, { value: tools[tool], writable: true, configurable: true }) })(${name})`
  const tools = Object.fromEntries(Object.entries(fns).map(([tool, fn]) => [tool, toTool(fn, fns)]))
  return { name, tools: tools as Provider['tools'], prelude: `${aliasing}\n;${prelude}` }
}

/** A connector reports a pause or a failure in its answer. The program gets either as a throw. */
async function callConnector({ binding }: Connector, method: string, argsJson: string): Promise<string> {
  const [input] = parseForDispatch(argsJson) as unknown[]
  const result = await binding.callTool(method, input)
  const { [CONTROL_KEY]: control, message } = (result ?? {}) as Record<string, unknown>
  if (control === 'pause') return stringifyForDispatch({ error: PAUSED })
  return stringifyForDispatch(control === 'error' ? { error: String(message) } : { result })
}

/**
 * An executor for `@cloudflare/codemode` that runs on Node. Limits, modules, `outbound` and `approve` are the
 * sandbox's own.
 *
 * @example
 * ```ts
 * import { createSandbox } from 'isolet'
 * import { createExecutor } from 'isolet/codemode'
 *
 * const sandbox = createSandbox()
 * const fns = { double: async (n: number) => n * 2 }
 * const outcome = await createExecutor(sandbox).execute('async () => codemode.double(21)', [{ name: 'codemode', fns }])
 * console.log(outcome) // { result: 42, logs: [] }
 * await sandbox.close()
 * ```
 */
export function createExecutor(sandbox: Sandbox): Executor {
  async function run(...[code, given, options]: Arguments): ReturnType<Executor['execute']> {
    const connectors = options?.connectors ?? []
    const providers = Array.isArray(given) ? given : [{ name: 'codemode', fns: given }]
    const outcome = await sandbox.execute({
      code,
      providers: [...providers.map(toProvider), ...connectors.map(({ name }) => ({ name }))],
      dispatch: (provider, method, argsJson) =>
        callConnector(connectors.find(({ name }) => name === provider) as Connector, method, argsJson),
      consoleFormat: 'string',
    })
    const { result, error } = withoutSuspension(outcome)
    return { result, ...(error !== undefined && { error }), logs: logLines(outcome) }
  }
  const refuse = (error: unknown) => ({ result: undefined, error: `The providers could not be read: ${error}` })
  return { execute: (...args) => run(...args).catch(refuse) }
}
