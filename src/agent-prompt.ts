// A code tool's description: how to write a program, and what it may reach.
import { catalogOf, type Providers } from './agent-catalog.ts'
import { describeWithin } from './agent-describe.ts'
import type { Setup } from './agent-options.ts'
import { clip } from './agent-render.ts'
import { quote } from './schema-read.ts'
import { searchName } from './search-tools.ts'
import { BUILT_IN_MODULES, isListed, normalizeSpecifier } from './shared-specifier.ts'
import type { Provider } from './types.ts'

/** The sentences of a description that depend on the adapter. */
export type Wording = { withoutSession?: string; howToFind?: string; images?: string }

const NAMES_SHOWN = 50
/** Characters of a provider's description. A search does not repeat it, so this is where a model reads it. */
const DESCRIPTION_SHOWN = 600

const HOW_TO_WRITE = `Runs a JavaScript or TypeScript program in a sandbox, and answers with its result and logs.
Write the body of an async function: await the tools, and return what you need to see.
Loop, filter and join in the program, and return only the answer, since long output is cut.
A tool that fails throws. A failed program's answer lists the calls that it made, whose effects stand.`

const CONTINUING =
  'To correct a failed program, send all of it again with the `// continues TOKEN` line of its answer first. A call that already ran with the same arguments then gets its earlier answer, and is not made twice.'

const IN_SESSION = `Top-level variables, functions and imports persist from one program to the next, and may be declared again.
A function that you only declare is not run, so end with a call of it.
Load data once and use it in later programs. An answer says when variables were rolled back or lost.`

const findWith = (search: string): string =>
  `Find the tools first, with a program such as \`return await ${search}('a few keywords')\`.
${search}(query: string, limit = 10) resolves to the TypeScript declarations of the best matches, or for '' to the names of all. Put commas between several needs.`

function list(names: readonly string[]): string {
  const rest = names.length - NAMES_SHOWN
  return names.slice(0, NAMES_SHOWN).join(', ') + (rest > 0 ? ` and ${rest} more` : '')
}

function nodeLine({ files }: Setup): string {
  const [modules, absent] = files ? [['fs', ...BUILT_IN_MODULES], ''] : [BUILT_IN_MODULES, 'fs, ']
  return `Of Node's modules there are only ${modules.join(', ')}. crypto has just hashes, HMACs, pbkdf2 and random values. There is no ${absent}process or child_process.`
}

function filesLine({ files, session }: Setup): string | undefined {
  if (!files) return undefined
  const names = Object.entries(files).map(([path, contents]) => {
    const size = typeof contents === 'string' ? Buffer.byteLength(contents) : contents.byteLength
    return `${JSON.stringify(normalizeSpecifier(path))} (${size} bytes)`
  })
  const start =
    names.length > 0 ? `Each program finds these there, as they were given: ${list(names)}.` : 'It starts empty.'
  const kept = `What you write ${names.length > 0 ? 'under other names ' : ''}stays for later programs. `
  return `fs works on a private file system in memory, from /, which import and fetch do not see. ${start} ${session ? kept : ''}The answer names the files that you write, which go to the user.`
}

function modulesLine({ modules }: Setup): string | undefined {
  if (!modules) return undefined
  // The packages first: there may be hundreds of files beneath them.
  const names = Object.keys(modules)
    .filter(isListed)
    .sort((a, b) => a.split('/').length - b.split('/').length)
  if (names.length === 0) return 'No package can be imported.'
  return `You can also import ${list(names.map((name) => quote(name)))}.`
}

/** Reads `hosts` alone, since the rest of `outbound` may hold credentials. */
function fetchLine({ outbound, providers }: Setup): string | undefined {
  // A provider of that name, which is the usual one for an MCP server, takes the global.
  if (outbound === undefined || providers.some(({ name }) => name === 'fetch')) return undefined
  if (outbound === 'native') return 'fetch reaches the public internet.'
  if (typeof outbound === 'function') return 'fetch is available, though a request may be refused.'
  if (!outbound?.hosts.length) return 'There is no network: fetch rejects.'
  return `fetch reaches only these hosts: ${list(outbound.hosts.map((host) => quote(host)))}.`
}

function limitsLine(setup: Setup): string {
  const { timeout, countHostWaits, callLimit, outputLimit, session, defaults } = setup
  const memoryLimit = (session && defaults?.memoryLimitOf?.(session)) || setup.memoryLimit
  const limits = [
    timeout && `${timeout / 1000} s (${countHostWaits ? 'with' : 'not counting'} the time in tools)`,
    memoryLimit && `${memoryLimit} MB of memory`,
    callLimit !== undefined && `${callLimit} tool calls and fetches`,
    `${outputLimit} characters of output`,
  ]
  return `A program has at most ${limits.filter(Boolean).join(', ')}.`
}

function approvalLine({ providers, approve, defaults }: Setup): string | undefined {
  const names = providers.flatMap((provider) =>
    catalogOf(provider).flatMap(({ alias, needsApproval }) => (needsApproval ? `${provider.name}.${alias}` : [])),
  )
  if (names.length === 0) return undefined
  const then = defaults && !approve ? 'Nobody can give it here, so such a call' : 'A call that is refused'
  return `These tools need approval, for some or all calls: ${list(names)}. ${then} throws ToolDeniedError.`
}

/** Stands in for the declarations, where they are too long. */
function listProviders(providers: Providers): string {
  const line = ({ name, description }: Provider): string =>
    description ? `- ${name}: ${quote(clip(description, DESCRIPTION_SHOWN))}` : `- ${name}`
  const isCut = providers.some(({ description = '' }) => clip(description, DESCRIPTION_SHOWN) !== description)
  return providers.map(line).join('\n') + (isCut ? "\nSearch for a global's name to read more of its description." : '')
}

/** `offersSearch` says that the text leaves the declarations to a search. */
export function writeDescription(setup: Setup, wording: Wording): { text: string; offersSearch?: boolean } {
  const { providers, continuable, session, instructions, describeLimit } = setup
  const { withoutSession = 'Nothing is kept between programs.', howToFind = findWith(searchName(providers)) } = wording
  const rules = [HOW_TO_WRITE, continuable && CONTINUING, wording.images, session ? IN_SESSION : withoutSession]
  // Each may have a sentence about the setup. None says anything of an option that is absent.
  const lines = [nodeLine, filesLine, modulesLine, fetchLine, limitsLine, approvalLine].map((line) => line(setup))
  const facts = [...rules, ...lines].filter(Boolean).join('\n')
  const head = instructions ? `${facts}\n\n${instructions}` : facts
  if (providers.length === 0) return { text: head }
  const lead = `${head}\n\nIts globals:\n\n`
  const declarations = describeWithin(providers, describeLimit - lead.length)
  if (declarations !== undefined) return { text: lead + declarations }
  const text = `${head}\n\n${howToFind}\nEach is a method of one of these globals:\n${listProviders(providers)}`
  return { text, offersSearch: true }
}
