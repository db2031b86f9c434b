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
  /** Whether it asks something, and not for a change. Absent if that cannot be told. */
  reads: boolean | undefined
  /** The actions that it probably wants and does not name, each with how probably. */
  implied: Map<string, number>
}

const MAX_WORDS = 32
const TEXT_READ = 2000

const groupsOf = (table: string): string[][] => table.split('\n').map(wordReader())

const READS = groupsOf(`get list fetch read retrieve show view see look lookup load download
  search find query lookup look list get`)

const CHANGES = groupsOf(`create add make open publish post insert put submit write save store register set
  update edit change modify set patch put write replace rename close reopen mark make configure
  delete remove erase drop destroy discard revoke forget clear
  run trigger start execute launch invoke dispatch restart resume
  cancel stop abort kill
  send
  copy duplicate clone fork
  move rename transfer
  enable activate
  disable deactivate
  restore undelete recover
  decline reject refuse
  block ban`)

/** A query that starts with a word of a line may mean any other of that line. */
const ACTIONS = [...READS, ...CHANGES]

/** The first verb of a line is often done by a tool that is named for another. */
const DONE_BY = groupsOf(`send create
  move add
  enable create set update
  disable delete`)

const ALIKE = groupsOf(`my mine me myself current authenticated
  user person people
  folder directory
  latest newest last recent
  get detail information metadata
  access permission
  child sub nested
  alert finding warning
  limit restriction
  top most popular`)

/** As in "fork a repository" and "comment on an issue", but not "comments on an issue". */
const NOUN_AS_VERB = /^\W*\w*[^\Ws] (?:(?:on|to|with) )?(?:an?|the|my|this|some\w*) /i

const YES_OR_NO = /^\W*(?:am|are|can|did|do|does|has|have|is|was) /i
const QUESTION = /^\W*(?:who|whose|what|when|where|which|why|how)\b/i
/** "How do I delete it" is a wish, though it is put as a question. */
const HOW_TO = /^\W*how (?:to|(?:can|do) (?:i|we|you)) /i

/** Phrases whose meaning is in their stop words. */
const reworded = (text: string): string =>
  text
    .replace(/\bwho am i\b/i, 'my user whoami')
    .replace(/\b(?:am|can|did|do|have) i\b/i, '$& my')
    .replace(/^\W*(?:take (?:away|off|out)|get rid of)\b/i, 'remove')
    .replace(/^\W*turn down\b/i, 'decline')
    .replace(/^\W*stop (\w+ing)\b/i, 'un$1 $1')
    .replace(/^\W*(?:turn|switch) (on|off)\b/i, (all, state) => `${state.length === 2 ? 'enable' : 'disable'} ${all}`)

const each = (words: string, weight: number): [string, number][] => wordReader()(words).map((word) => [word, weight])

function impliedBy(text: string, verb: string, commands: boolean, acts: boolean): [string, number][] {
  if (commands) return (DONE_BY.find(([first]) => first === verb) ?? []).map((word) => [word, 1])
  if (acts)
    return verb.startsWith('un')
      ? each('delete remove', 1)
      : [...each('create add post', 1), ...each('update set', 0.7)]
  if (YES_OR_NO.test(text)) return each('check get', 1)
  const plural = /^\W*who |\w\w[^\Wsu]s\b/i.test(text)
  return [...each('list', plural ? 1 : 0.5), ...each('get', plural ? 0.5 : 1)]
}

export function readQuery(query: string): Query {
  const text = reworded(query.slice(0, TEXT_READ).replace(HOW_TO, ''))
  const words = [...new Set(wordReader()(text))].slice(0, MAX_WORDS)
  const terms = words.map((word, at) => {
    // Later on, "open" or "run" is no verb.
    const groups = [...(at === 0 ? ACTIONS : []), ...ALIKE].filter((group) => group.includes(word))
    return { word, synonyms: groups.flat().filter((other) => !words.includes(other)) }
  })
  const [verb = ''] = words
  const startsWith = (groups: string[][]): boolean => groups.some((group) => group.includes(verb))
  const asks = QUESTION.test(text) || YES_OR_NO.test(text)
  const commands = startsWith(ACTIONS)
  const acts = NOUN_AS_VERB.test(text) && !asks
  const reads = asks || startsWith(READS) ? true : commands || acts ? false : undefined
  return { terms, commands, acts, reads, implied: new Map(impliedBy(text, verb, commands, acts)) }
}
