// The core's types. `types.ts` exports them all, and adds what stores and sessions bring.
/// <reference lib="esnext.disposable" preserve="true" />
import type { ErrorCode } from './shared-errors.ts'

/**
 * A tool with a description and schemas. With an `inputSchema`, it gets exactly one argument.
 *
 * @example
 * ```ts
 * const weather: ToolDefinition = {
 *   description: 'The temperature in a city',
 *   inputSchema: { type: 'object', properties: { city: { type: 'string' } }, required: ['city'] },
 *   execute: ({ city }) => ({ city, celsius: 4 }),
 * }
 * ```
 */
export interface ToolDefinition {
  /** Serves the call. */
  // biome-ignore lint/suspicious/noExplicitAny: a tool declares its own parameters
  execute: (...args: any[]) => unknown
  /** What a model is told the tool does. */
  description?: string | undefined
  /** A Standard Schema validates the argument. A JSON Schema only describes it. */
  inputSchema?: object | undefined
  /** Describes the answer, which is not validated. */
  outputSchema?: object | undefined
  /** Whether a call wants a person's approval, or a function of the validated input that says so. With no `approve` at all, such a call is denied. */
  // biome-ignore lint/suspicious/noExplicitAny: a tool declares its own parameters
  needsApproval?: boolean | ((...args: any[]) => boolean | PromiseLike<boolean>) | undefined
  /** Hints for `approve`. The sandbox itself does not act on them. */
  annotations?: ToolAnnotations | undefined
}

/**
 * MCP's hints about what a tool does.
 *
 * @example
 * ```ts
 * const lookup: ToolAnnotations = { readOnlyHint: true }
 * ```
 */
export interface ToolAnnotations {
  /** A name for people to read. */
  title?: string | undefined
  /** It changes nothing. */
  readOnlyHint?: boolean | undefined
  /** It may destroy something. */
  destructiveHint?: boolean | undefined
  /** Repeating a call has no further effect. */
  idempotentHint?: boolean | undefined
  /** It reaches beyond a closed set of things, as a web search does. */
  openWorldHint?: boolean | undefined
}

/**
 * A function, which gets every argument the program sends, or a {@link ToolDefinition}.
 *
 * @example
 * ```ts
 * const add: Tool = (a: number, b: number) => a + b
 * ```
 */
export type Tool = ToolDefinition['execute'] | ToolDefinition

/**
 * A namespace of tools, which the program sees as a global.
 *
 * @example
 * ```ts
 * const clock: Provider = { name: 'clock', tools: { now: () => new Date() } }
 * ```
 */
export interface Provider {
  /** A unique identifier that is no reserved word and no ECMAScript global. */
  name: string
  /** What a model is told the provider is for. */
  description?: string | undefined
  /** Own properties are granted. Without `tools`, `dispatch` serves the provider. */
  tools?: Record<string, Tool> | undefined
  /** `false` sends a call's first argument alone, or `{}`, in place of the list of arguments. */
  positionalArgs?: boolean | undefined
  /** Trusted source that runs before the program, once every provider exists. */
  prelude?: string | undefined
  /** Trusted source that declares the namespace, in place of the generated one. */
  proxySource?: string | undefined
}

/**
 * One entry of the module map. A string is an ES module.
 *
 * @example
 * ```ts
 * const modules: Record<string, ModuleEntry> = {
 *   greeter: 'export const greet = (name) => "Hello, " + name',
 *   './rates.json': { json: { EUR: 1.08 } },
 * }
 * ```
 */
export type ModuleEntry =
  | string
  | { js: string }
  | { cjs: string }
  | { json: unknown }
  | { text: string }
  | { data: ArrayBuffer | ArrayBufferView }

/**
 * A call that a program has asked for.
 *
 * @example
 * ```ts
 * const readOnly = ({ tool }: ToolCall) => tool.startsWith('read')
 * ```
 */
export interface ToolCall {
  /** Names the run in every guard, observer and tool. */
  runId: string
  /** Unique everywhere and the same in every replay, so it serves as an idempotency key. */
  callId: string
  /** The provider's name. */
  provider: string
  /** The tool's name as it was granted, whichever spelling the program used. */
  tool: string
  /** The arguments, after validation. */
  args: unknown[]
  /** What the tool's `needsApproval` says of this call. */
  needsApproval: boolean
  /** Why it needs approval all the same: it may repeat a call of the run that this one continues. */
  reason?: string
  /** The tool's, if it has any. */
  annotations?: ToolAnnotations | undefined
}

/**
 * The answer to a call that waits: `true` lets it run, and anything else denies it, with a reason that the program reads.
 *
 * @example
 * ```ts
 * const decision: Decision = { deny: 'Refunds over 500 need a manager.' }
 * ```
 */
export type Decision = boolean | { deny: string }

/**
 * A run that waits for decisions, which `resume` brings.
 *
 * @example
 * ```ts
 * const approveAll = ({ runId, pending }: Suspended): ResumeRequest => ({
 *   runId,
 *   decisions: Object.fromEntries(pending.map(({ callId }) => [callId, true])),
 * })
 * ```
 */
export interface Suspended {
  /** Names the run in its store. */
  runId: string
  /** The calls that wait, in the order the program made them. */
  pending: Pick<ToolCall, 'callId' | 'provider' | 'tool' | 'args' | 'reason'>[]
}

/**
 * What {@link toolContext} tells a tool.
 *
 * @example
 * ```ts
 * const label = ({ provider, tool }: ToolContext) => `${provider}.${tool}`
 * ```
 */
export interface ToolContext extends Pick<ToolCall, 'runId' | 'callId' | 'provider' | 'tool'> {
  /** Aborts when the run or invocation ends, however it ends. */
  readonly signal: AbortSignal
}

/**
 * One line that the program wrote.
 *
 * @example
 * ```ts
 * const line: LogLine = { level: 'warn', text: 'No rows matched' }
 * ```
 */
export interface LogLine {
  /** `info`, `debug` and the rest write at `log`. */
  level: 'log' | 'warn' | 'error'
  /** The formatted arguments. */
  text: string
}

/** @inline */
type Added = Record<string, string> | (() => Record<string, string> | PromiseLike<Record<string, string>>)

/** Given to `createSandbox` as defaults, or to `execute`. */
export interface RunOptions {
  /** The tools the program may call. Default: none. */
  providers?: readonly Provider[] | undefined
  /** Serves the providers that have no `tools`. Answers the JSON of `{ result }` or `{ error }`. */
  dispatch?: ((provider: string, tool: string, argsJson: string) => string | Promise<string>) | undefined
  /**
   * Asked before each tool call. `true` lets it run and `'suspend'` has it wait for `resume`. Anything else
   * denies it, as a catchable `ToolDeniedError`.
   */
  approve?: ((call: ToolCall) => Decision | 'suspend' | Promise<Decision | 'suspend'>) | undefined
  /** What the program may import or require, by name. Default: nothing. */
  modules?: Record<string, ModuleEntry> | undefined
  /** Text or bytes by path. Grants `node:fs` over a copy of them in the isolate's memory; `{}` grants it empty. */
  files?: Record<string, string | ArrayBuffer | ArrayBufferView> | undefined
  /** What `fetch` reaches: nothing (the default), public addresses, these hosts, or your own function. */
  outbound?:
    | null
    | 'native'
    | {
        hosts: readonly string[]
        /**
         * By entry of `hosts`: headers for each request to it, which replace the program's own and are kept from it.
         * A function is asked for each request, so it can renew a token.
         */
        headers?: Record<string, Added> | undefined
        /** The same for query parameters. */
        query?: Record<string, Added> | undefined
      }
    | ((request: Request) => Response | Promise<Response>)
    | undefined
  /** Milliseconds on the run clock. Default: 60,000. */
  timeout?: number | undefined
  /** Milliseconds past `timeout` after which the caller's side answers without the worker. Default: 500. */
  grace?: number | undefined
  /** Whether time in `tools`, `dispatch`, `approve` or an `outbound` function counts. Default: `false`. */
  countHostWaits?: boolean | undefined
  /** Milliseconds however they are spent, or `Infinity`. Default: 600,000, or `timeout + grace` if larger. */
  wallTimeout?: number | undefined
  /** Megabytes for the isolate, at least 8. Default: 128. */
  memoryLimit?: number | undefined
  /** Bytes for each of: code plus modules, arguments, an answer, a request, a response, the result. Default: 16 MiB. */
  payloadLimit?: number | undefined
  /** Bytes of console output. Default: 1 MiB. */
  consoleLimit?: number | undefined
  /** Tool calls plus fetches in one run or invocation. Default: 100,000. */
  callLimit?: number | undefined
  /**
   * Bytes of the run's or session's journal, from which it is recovered or resumed. Past it the run goes on without one, and
   * `0` keeps none. A sandbox holds four times its own value in all. Default: 64 MiB.
   */
  journalLimit?: number | undefined
  /** `'string'` joins `String(argument)`s, and only `log`, `warn` and `error` write. Default: `'inspect'`. */
  consoleFormat?: 'inspect' | 'string' | undefined
  /** Hears each line as it is written. */
  onLog?: ((event: LogLine & { runId: string }) => unknown) | undefined
  /** Hears each tool call as it settles. `error` is the message of a failure or a refusal, and `cause` what your tool or guard threw. */
  onToolCall?: ((event: ToolCall & { durationMs: number; error?: string; cause?: unknown }) => unknown) | undefined
  /** Hears when the run starts waiting on the caller, and when its last such wait ends. */
  onHostWaitChanged?: ((event: { runId: string; waiting: boolean }) => unknown) | undefined
  /** Hears once for each call of `execute` or `resume`. `code` is that of a failure. */
  onExecutionSettled?:
    | ((event: {
        runId: string
        durationMs: number
        outcome: 'success' | 'error'
        code?: ErrorCode
        usage: Usage
      }) => unknown)
    | undefined
  /** Makes a span of each run and invocation, and a child of each call. No code, argument or result is recorded. */
  tracer?: Tracer | undefined
}

/**
 * What one call of `execute` or `resume` used.
 *
 * @example
 * ```ts
 * const cents = ({ cpuMs, calls }: Usage) => cpuMs / 1000 + calls / 100
 * ```
 */
export interface Usage {
  /** Time that the program spent computing, and not waiting. */
  cpuMs: number
  /** The most that its isolate was seen to hold. */
  heapBytes: number
  /** Time before it had an isolate. */
  queuedMs: number
  /** Tool calls that it made, refused ones included. */
  calls: number
  /** Requests that it made with `fetch`. */
  fetches: number
  /** How often it went on after losing its worker. */
  recoveries: number
}

/**
 * The part of an OpenTelemetry `Tracer` that a sandbox uses.
 *
 * @example
 * ```ts
 * import { trace } from '@opentelemetry/api'
 *
 * const tracer: Tracer = trace.getTracer('my-app')
 * ```
 */
export interface Tracer {
  /** Starts a span, and makes it the active one within `work`. */
  startActiveSpan(
    name: string,
    options: { kind?: number; attributes: Record<string, string | number> },
    work: (span: {
      setAttributes(attributes: Record<string, string | number>): unknown
      setStatus(status: { code: number }): unknown
      end(): void
    }) => void,
  ): unknown
}

/** The options of `createSandbox`. */
export interface SandboxOptions extends RunOptions {
  /** `'inline'` calls tools faster, but cannot survive a crash, stop native work or bound resident memory. Default: `'process'`. */
  isolation?: 'process' | 'inline' | undefined
  /**
   * The most worker processes that take runs. Default: the number of cores, and at least 4, of which those beyond the
   * cores start only when the others are crowded or silent.
   */
  workers?: number | undefined
  /** The most runs on one worker. They share only when none is free and no other would start. Default: 64. */
  runsPerWorker?: number | undefined
  /** Runs that may wait for room before one fails as `BUSY`. Default: 1,000. */
  queueLimit?: number | undefined
  /** Milliseconds after which a retained execution that nobody invokes is ended, and an idle session frees its isolate. Default: 60,000. */
  handlesIdleTimeout?: number | undefined
  /** The Node 24+ binary for the workers. Default: this Node, or under Bun the `node` on PATH. */
  nodePath?: string | undefined
  /** Where workers come from, in place of child processes. Not with `nodePath` or `'inline'`. Default: none. */
  remote?: RemoteWorkers | undefined
}

declare const opaque: unique symbol

/**
 * Workers on other machines, as `natsWorkers` from `isolet/nats` gives them. It has no members to use.
 *
 * @example
 * ```ts
 * const sandboxOn = (remote: RemoteWorkers) => createSandbox({ remote, workers: 8 })
 * ```
 */
export interface RemoteWorkers {
  /** @hidden */
  readonly [opaque]: true
}

/** One program, and what it is granted. */
export interface ExecuteRequest extends RunOptions {
  /** JavaScript or TypeScript: a function, or statements, with or without a Markdown fence. */
  code: string
  /** Any value that can cross. It is the program's global `input`, and the argument of a program that is a function. */
  input?: unknown
  /** Ends the run as `ABORTED`. */
  signal?: AbortSignal | undefined
  /** Keeps the isolate alive if the program returns a fetch handler. */
  retainHandles?: boolean | undefined
}

/**
 * Why a run failed, and where.
 *
 * @example
 * ```ts
 * const failure: Failure = { code: 'THROWN', name: 'TypeError', line: 2, column: 14 }
 * ```
 */
export interface Failure {
  /** The kind of failure. */
  code: ErrorCode
  /** The error's name, such as `TypeError` or `ToolNotFoundError`. */
  name: string
  /** In the text that was sent, from 1. */
  line?: number
  /** In the text that was sent, from 1. */
  column?: number
  /** Frames of the program and its modules alone. */
  stack?: string
  /** What to change in the program, where it has made a known mistake. */
  hint?: string
  /** The messages of the error's causes, one a line, nearest first. */
  cause?: string
  /** It is this attempt that failed, and not the run: `resume` can still go on with it, once the cause is gone. */
  resumable?: true
}

/**
 * What became of a session's variables. They are `'kept'` after success or a throw. They are `'rolled-back'` to what
 * they were before a program that was refused, or that a bound, an abort or a crash ended, whose tool calls still stand.
 * When they are `'lost'`, the next program starts afresh.
 *
 * @example
 * ```ts
 * const mustReload = (state: SessionState) => state === 'lost'
 * ```
 */
export type SessionState = 'kept' | 'rolled-back' | 'lost'

/**
 * How a run ended. It failed exactly when `error` and `failure` are present, and a suspended run counts as failed.
 * A run with `files` that returns or throws has in `files` those that it made or changed, and `null` for those it removed.
 *
 * @example
 * ```ts
 * const summary = (outcome: ExecuteResult) => (outcome.failure ? outcome.failure.code : outcome.result)
 * ```
 */
export type ExecuteResult =
  | {
      result: unknown
      logs: LogLine[]
      executionId?: string
      error?: undefined
      failure?: undefined
      suspended?: undefined
      state?: SessionState
      files?: Record<string, Uint8Array | null>
    }
  | {
      result: undefined
      logs: LogLine[]
      executionId?: undefined
      error: string
      failure: Failure
      suspended?: Suspended
      state?: SessionState
      files?: Record<string, Uint8Array | null>
    }

/**
 * One call of a retained handler.
 *
 * @example
 * ```ts
 * const call = (executionId: string): InvokeRequest => ({ executionId, request: new Request('http://app/') })
 * ```
 */
export interface InvokeRequest {
  /** From the result of the run that retained the handler. */
  executionId: string
  /** What the handler is called with. */
  request: Request
  /** `'fetch'`, the default and the only one granted. */
  handle?: string | undefined
  /** Rejects the invocation as `ABORTED`. If the handler has started, that ends the execution too. */
  signal?: AbortSignal | undefined
}

/** A moment in a sandbox's life, for diagnostics. */
export interface SandboxStats {
  /** Each worker process, and the executions it holds. Empty when `isolation` is `'inline'`. With `remote`, a `pid` is of another machine. */
  workers: { pid: number; runs: number }[]
  /** Runs and invocations under way. */
  running: number
  /** Runs that wait for a worker. */
  queued: number
  /** Executions kept for their handler. */
  retained: number
}

/** What `createSandbox` returns. */
export interface Sandbox extends AsyncDisposable {
  /** Runs one program in an isolate that no other run has touched. Never rejects. */
  execute: (request: ExecuteRequest) => Promise<ExecuteResult>
  /** Calls a retained handler. Rejects with an error that has a `code`. */
  invoke: (request: InvokeRequest) => Promise<Response>
  /** Ends one retained execution. An unknown id is no error. */
  closeHandles: (executionId: string) => Promise<void>
  /**
   * Ends every run and worker, and resolves when they are gone. With `drain`, new runs are refused and those under way first
   * get that many ms to finish. Any other argument is ignored, so it can be a listener. A later call can only shorten the wait.
   */
  close: { (options: { drain?: number | undefined }): Promise<void>; (): Promise<void> }
  /** Resolves once a worker has passed the engine probes, or rejects with the reason none can. */
  ready: () => Promise<void>
  /** Counts of workers and runs. */
  stats: () => SandboxStats
}
