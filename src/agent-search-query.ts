// What a query asks for: its words, others that mean the same, and the action that it leaves unsaid.
import { wordReader } from './agent-search-words.ts'

export interface Term {
  word: string
  synonyms: string[]
}

export interface Query {
  terms: Term[]
  /** Whether the first term is one of the actions that tools commonly have. */
  commands: boolean
  /** Whether the first term stands where a verb does, be it known or not. */
  acts: boolean
  /** The actions that it probably wants and does not name, each with how probably. */
  implied: Map<string, number>
}

const MAX_WORDS = 32
const TEXT_READ = 2000

const groupsOf = (table: string): string[][] => table.split('\n').map(wordReader())

/** A query that starts with a word of a line may mean any other of that line. */
const ACTIONS = groupsOf(`get list fetch read retrieve show view see look lookup load download
  search find query lookup look list get
  create add make open publish post insert submit write save store register set
  update edit change modify set patch write replace rename close reopen
  delete remove erase drop destroy revoke forget clear
  run trigger start execute launch invoke dispatch
  cancel stop abort kill
  send
  copy duplicate clone
  move rename`)

const ALIKE = groupsOf(`my mine me myself current authenticated
  user person people
  folder directory
  latest newest last recent
  get detail information metadata`)

/** As in "fork a repository" and "comment on an issue", but not "comments on an issue". */
const NOUN_AS_VERB = /^\W*\w*[^\Ws] (?:(?:on|to|with) )?(?:an?|the|my|this|some\w*) /i

/** Phrases whose meaning is in their stop words. */
const reworded = (text: string): string =>
  text
    .replace(/\bwho am i\b/i, 'my user whoami')
    .replace(/^\W*(?:turn|switch) (on|off)\b/i, (all, state) => `${state.length === 2 ? 'enable' : 'disable'} ${all}`)

const each = (words: string, weight: number): [string, number][] => wordReader()(words).map((word) => [word, weight])

function impliedBy(text: string, verb: string, commands: boolean, acts: boolean): [string, number][] {
  // What is sent is often said to be created.
  if (commands) return verb === 'send' ? each('create', 1) : []
  if (acts)
    return verb.startsWith('un')
      ? each('delete remove', 1)
      : [...each('create add post', 1), ...each('update set', 0.7)]
  const plural = /^\W*who |\w\w[^\Wsu]s\b/i.test(text)
  return [...each('list', plural ? 1 : 0.5), ...each('get', plural ? 0.5 : 1)]
}

export function readQuery(query: string): Query {
  const text = reworded(query.slice(0, TEXT_READ))
  const words = [...new Set(wordReader()(text))].slice(0, MAX_WORDS)
  const terms = words.map((word, at) => {
    // Later on, "open" or "run" is no verb.
    const groups = [...(at === 0 ? ACTIONS : []), ...ALIKE].filter((group) => group.includes(word))
    return { word, synonyms: groups.flat().filter((other) => !words.includes(other)) }
  })
  const [verb = ''] = words
  const commands = ACTIONS.some((group) => group.includes(verb))
  const acts = NOUN_AS_VERB.test(text) && !/^\W*(?:wh\w+|how) /i.test(text)
  return { terms, commands, acts, implied: new Map(impliedBy(text, verb, commands, acts)) }
}
