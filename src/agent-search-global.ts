// The `searchTools` of a program. It is a tool like any other, so a journal holds its answers.
import { searchTools } from './agent-search.ts'
import { UNGUARDED } from './options-private.ts'
import type { Provider } from './types.ts'

/** The providers keep their names, and ours give way. */
function freeName(wanted: string, providers: readonly Provider[]): string {
  return providers.some((provider) => provider?.name === wanted) ? freeName(`${wanted}_`, providers) : wanted
}

export const searchName = (providers: readonly Provider[]): string => freeName('searchTools', providers)

/** Whether these are arguments for a search, as a model sent them. */
export const isSearch = (query: unknown, limit: unknown): query is string =>
  typeof query === 'string' && Number.isInteger(limit) && Number(limit) > 0

export function searchProvider(providers: readonly Provider[], outputLimit: number): Provider {
  const [name, global] = [freeName('__codeTool', providers), searchName(providers)]
  function execute(query: unknown = '', limit: unknown = 10): string {
    if (!isSearch(query, limit)) throw new TypeError(`${global} takes a string, and if you like a limit of at least 1.`)
    // Room to spare, since the answer is then escaped as a program's result.
    return searchTools(providers, query, Number(limit), Math.floor(outputLimit * 0.8))
  }
  const tool = { execute, [UNGUARDED]: true }
  return {
    name,
    tools: { searchTools: tool },
    // A session may have a variable of that name.
    prelude: `if(!("${global}" in globalThis))globalThis.${global}=(...args)=>${name}.searchTools(...args)`,
  }
}
