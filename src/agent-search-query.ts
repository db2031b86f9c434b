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
  /** If not, the actions that it probably wants, each with how probably. */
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
  delete remove erase drop destroy forget clear
  run trigger start execute launch invoke dispatch
  cancel stop abort kill
  send
  copy duplicate clone
  move rename`)

const ALIKE = groupsOf(`my mine me current authenticated
  folder directory
  latest newest last recent
  get detail information metadata`)

/** As in "fork a repository" and "comment on an issue", but not "comments on an issue". */
const NOUN_AS_VERB = /^\W*\w*[^\Ws] (?:(?:on|to|with) )?(?:an?|the|my|this|some\w*) /i

function impliedBy(text: string): [string, number][] {
  if (NOUN_AS_VERB.test(text) && !/^\W*(?:wh\w+|how) /i.test(text))
    return ['creat', 'add', 'post'].map((word) => [word, 1])
  const plural = /^\W*who |\w\w[^\Wsu]s\b/i.test(text)
  return [
    ['list', plural ? 1 : 0.5],
    ['get', plural ? 0.5 : 1],
  ]
}

export function readQuery(query: string): Query {
  const text = query.slice(0, TEXT_READ)
  const words = [...new Set(wordReader()(text))].slice(0, MAX_WORDS)
  const terms = words.map((word, at) => {
    // Later on, "open" or "run" is no verb.
    const groups = [...(at === 0 ? ACTIONS : []), ...ALIKE].filter((group) => group.includes(word))
    return { word, synonyms: groups.flat().filter((other) => !words.includes(other)) }
  })
  const commands = ACTIONS.some((group) => group.includes(words[0] as string))
  return { terms, commands, implied: new Map(commands ? [] : impliedBy(text)) }
}
