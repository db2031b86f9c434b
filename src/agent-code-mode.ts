// What the code tool and its adapters share: the description, the grant, and what a model is shown of a run.
import { describeWithin } from './agent-describe.ts'
import type { Setup } from './agent-options.ts'
import { type Granted, KEEPING, listProviders, preamble } from './agent-prompt.ts'
import { IMAGE_ROOM, render } from './agent-render.ts'
import { searchName, searchProvider } from './agent-search-global.ts'
import { sessionNote, withoutRunId } from './agent-session.ts'
import type { ExecuteRequest, ExecuteResult, Provider, ResumeRequest } from './types.ts'

/**
 * One run, for the model and for you.
 *
 * @example
 * ```ts
 * const asToolResult = ({ text, outcome }: CodeToolResult) => ({ content: text, isError: outcome.failure !== undefined })
 * ```
 */
export interface CodeToolResult {
  /** What to show the model: JSON of at most `outputLimit` characters, with no id of a run or a call. */
  text: string
  /** The image blocks in the result, which `text` names by number. `data` is base64. */
  images: { type: 'image'; data: string; mimeType: string }[]
  /** What the sandbox answered, uncut. It is for you, and not for the model. */
  outcome: ExecuteResult
}

/** A code tool as an adapter holds it, which adds guards and observers of its own to each request. */
export interface CodeMode {
  providers: () => readonly Provider[]
  describe: () => string
  execute: (request: ExecuteRequest) => Promise<ExecuteResult>
  resume: (request: ResumeRequest) => Promise<ExecuteResult>
  /** `program` is only for quoting a line that failed. */
  show: (outcome: ExecuteResult, program?: string, imageRoom?: number) => CodeToolResult
}

/** The sentences of a description that depend on the adapter. */
interface Wording {
  withoutSession?: string
  /** Given the name of the program's search function. */
  howToFind?: (search: string) => string
  images?: string
}

export const SEND_CODE = 'Send { code }, with the program as a string.'

const findWith = (search: string): string =>
  `Find the tools first, with a program such as \`return await ${search}('a few keywords')\`.
${search}(query: string, limit = 10) resolves to the TypeScript declarations of the best matches, or for '' to the names of all.`

export function openCodeMode(setup: Setup, wording: Wording = {}): CodeMode {
  const { withoutSession = KEEPING.never, howToFind = findWith, images } = wording
  const { sandbox, defaults, runOptions, instructions, outputLimit, describeLimit, session, retainHandles } = setup
  const given = Object.fromEntries(Object.entries(runOptions).filter(([, value]) => value !== undefined))
  const providers = runOptions.providers ?? defaults?.providers ?? []
  const guarded = runOptions.approve ? true : defaults && Boolean(defaults.approve)
  const granted: Granted = { ...defaults, ...given, providers, guarded }
  /** Once offered it stays, since a model may still hold that description. */
  let searchable = false

  function describe(): string {
    const head = preamble(granted, [images, session ? KEEPING.always : withoutSession], outputLimit, instructions)
    if (providers.length === 0) return head
    const lead = `${head}\n\nIts globals:\n\n`
    const declarations = describeWithin(providers, describeLimit - lead.length)
    if (declarations !== undefined) return lead + declarations
    searchable = true
    return `${head}\n\n${howToFind(searchName(providers))}\nEach is a method of one of these globals:\n${listProviders(providers)}`
  }
  describe()

  const grant = (withSearch: boolean) =>
    withSearch && providers.length > 0
      ? { ...runOptions, providers: [...providers, searchProvider(providers, outputLimit)] }
      : runOptions

  return {
    providers: () => providers,
    describe,
    execute: (request) =>
      sandbox.execute({
        ...grant(searchable),
        ...(retainHandles && { retainHandles }),
        ...(session && { session }),
        ...request,
      }),
    // The run may have begun under another describeLimit. Its journal says whether it has the global.
    resume: (request) => sandbox.resume({ ...grant(true), ...request }),
    show(outcome, program, imageRoom = IMAGE_ROOM) {
      const note = sessionNote(outcome, session !== undefined)
      return { ...render(withoutRunId(outcome), { program, limit: outputLimit, imageRoom, note }), outcome }
    },
  }
}
