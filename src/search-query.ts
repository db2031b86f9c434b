// Reads a query: the needs that it lists, and of each the words, their synonyms and the action that it leaves unsaid.
// Words are stemmed, those of tools too, so that the forms of one word are equal.

const STOP_WORDS = new Set(
  `a about all am an and any anyone are as at be been being but by can could did do does each every for from given had has
  have how i if in into is it its many much need new of on onto or please s should so some someone something specific than that
  the their them then there these they this those to us using via want was we were what when where whether which who whose
  will with would you your`.split(/\s+/),
)

/** Each is read as the word or words after its colon. */
const SHORT_FORMS = `addr:address admin:administrator app:application arg:argument auth:authentication calc:calculate
  cert:certificate cfg:configuration cmd:command config:configuration db:database del:delete dep:dependency dir:directory
  dm:direct+message doc:document env:environment img:image info:information k8s:kubernetes lang:language lib:library
  mr:merge+request msg:message org:organization organisation:organization param:parameter perm:permission pkg:package
  pr:pull+request ref:reference repo:repository stat:statistic txn:transaction var:variable vuln:vulnerability`

/** Scripts with no spaces between words, or whose words take particles, are read in pairs of characters. */
const UNSPACED = /([\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{sc=Hangul}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}]+)/u

const singular = (word: string): string => word.replace(/(?<=..)ies$/, 'y').replace(/(?<=.[^su])s$/, '')

/** Not always a word: `merge`, `merges`, `merged` and `merging` are all `merg`. */
const stem = (word: string): string =>
  singular(word)
    .replace(/(?<=..)ied$/, 'y')
    .replace(/(?<=...)(?:([bgmnprt])\1(?:ed|ing)|(?<!e)ed|(?<!set)ing|e)$/, '$1')

const SPELLINGS = SHORT_FORMS.split(/\s+/).map((pair) => pair.split(/[:+]/))
const LONG_FORMS = new Map(SPELLINGS.map(([short, ...long]) => [short, long.map(stem)]))

function pairsOf(run: string): string[] {
  const characters = [...run]
  return characters.length === 1 ? characters : characters.slice(1).map((each, at) => characters[at] + each)
}

/** Splits a text into stems, without stop words. A catalog repeats its words, so one reader stems each only once. */
export function wordReader(): (text: string) => string[] {
  const known = new Map<string, string[]>()

  function read(token: string): string[] {
    const words = token
      .normalize('NFKD')
      .replace(/[\u0300-\u036f]/g, '')
      .normalize()
      // Between the parts of getHTTPStatus2, but not inside PRs or k8s.
      .split(/(?<=\p{Ll})(?=\p{Lu})|(?<=\p{Lu})(?=\p{Lu}\p{Ll}{2})|(?<=\p{L}{3})(?=\d)|(?<=\d)(?=\p{Lu}\p{Ll})/u)
    // Whole as well, so that "github" finds GitHub.
    if (words.length === 2 && /^\p{Lu}\p{Ll}/u.test(token)) words.push(words.join(''))
    return words
      .flatMap((word) => word.toLowerCase().split(UNSPACED))
      .flatMap((word) => {
        if (!word || STOP_WORDS.has(word)) return []
        return UNSPACED.test(word) ? pairsOf(word) : (LONG_FORMS.get(singular(word)) ?? stem(word))
      })
  }

  return (text) =>
    (text.match(/[\p{L}\p{M}\p{N}]+/gu) ?? []).flatMap((token) => {
      const words = known.get(token) ?? read(token)
      known.set(token, words)
      return words
    })
}

export type Query = ReturnType<typeof readQuery>

const MAX_WORDS = 32
const TEXT_READ = 2000

const groupsOf = (table: string): string[][] => table.split('\n').map(wordReader())

const READ_VERBS = groupsOf(`get list fetch read retrieve show view see look lookup load download
  search find query lookup look list get`)

const WRITE_VERBS = groupsOf(`create add make open publish post insert put submit write save store register set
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
const ACTIONS = [...READ_VERBS, ...WRITE_VERBS]

/** The first verb of a line is often done by a tool that is named for another. */
const DONE_BY = groupsOf(`send create
  move add
  enable create set update
  disable delete`)

const SYNONYMS = groupsOf(`my mine me myself current authenticated
  user person people
  folder directory
  latest newest last recent
  get detail information metadata
  access permission
  child sub nested
  alert finding warning
  limit restriction
  add sum
  top most popular`)

/** As in "fork a repository" and "comment on an issue", but not "comments on an issue". */
const NOUN_AS_VERB = /^\W*\w*[^\Ws] (?:(?:on|to|with) )?(?:an?|the|my|this|some\w*) /i

const YES_OR_NO = /^\W*(?:am|are|can|did|do|does|has|have|is|was) /i
const QUESTION = /^\W*(?:who|whose|what|when|where|which|why|how)\b/i
/** "How do I delete it" asks for a change, though it is put as a question. */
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

const weighted = (words: string, weight: number): [string, number][] =>
  wordReader()(words).map((word) => [word, weight])

/** The actions that a query probably wants and does not name, each with how probably. */
function impliedBy(text: string, verb: string, hasKnownVerb: boolean, startsWithVerb: boolean): [string, number][] {
  if (hasKnownVerb) return (DONE_BY.find(([first]) => first === verb) ?? []).map((word) => [word, 1])
  if (startsWithVerb && verb.startsWith('un')) return weighted('delete remove', 1)
  if (startsWithVerb) return [...weighted('create add post', 1), ...weighted('update set', 0.7)]
  if (YES_OR_NO.test(text)) return weighted('check get', 1)
  const plural = /^\W*who |\w\w[^\Wsu]s\b/i.test(text)
  return [...weighted('list', plural ? 1 : 0.5), ...weighted('get', plural ? 0.5 : 1)]
}

export function readQuery(query: string) {
  const text = reworded(query.slice(0, TEXT_READ).replace(HOW_TO, ''))
  const words = [...new Set(wordReader()(text))].slice(0, MAX_WORDS)
  const terms = words.map((word, at) => {
    // Later on, "open" or "run" is no verb.
    const groups = [...(at === 0 ? ACTIONS : []), ...SYNONYMS].filter((group) => group.includes(word))
    return { word, synonyms: groups.flat().filter((other) => !words.includes(other)) }
  })
  const [verb = ''] = words
  const startsWith = (groups: string[][]): boolean => groups.some((group) => group.includes(verb))
  const asks = QUESTION.test(text) || YES_OR_NO.test(text)
  /** Whether the first term is one of the actions that tools commonly have. */
  const hasKnownVerb = startsWith(ACTIONS)
  /** Whether the first term stands where a verb does, whether or not it is a known one. */
  const startsWithVerb = NOUN_AS_VERB.test(text) && !asks
  /** Whether it asks something, and not for a change. Absent if that cannot be told. */
  const onlyReads = asks || startsWith(READ_VERBS) || (hasKnownVerb || startsWithVerb ? false : undefined)
  const implied = new Map(impliedBy(text, verb, hasKnownVerb, startsWithVerb))
  return { terms, hasKnownVerb, startsWithVerb, onlyReads, implied }
}

const MAX_NEEDS = 16
const VERB = '(?:add|create|delete|edit|fetch|find|get|list|move|read|remove|search|send|update|write)'
const LIST_SEPARATOR = /[,;|\n，；、]|\s(?:and|or|then)\s/i
/** As in "read file write file". */
const BEFORE_VERB = new RegExp(`(?<=\\w \\w+) (?=${VERB} \\w)`, 'i')

/** The needs that a query lists, as "read file, list directory" does. Where that is in doubt, the whole comes first. */
export function needsIn(query: string): string[] {
  const listed = query.slice(0, TEXT_READ).split(LIST_SEPARATOR)
  const pieces = listed
    .flatMap((piece) => piece.trim().split(BEFORE_VERB))
    .filter((piece) => wordReader()(piece).length)
  if (pieces.length < 2) return [query]
  const needs = pieces.slice(0, MAX_NEEDS).map((piece, at) => {
    const { terms, hasKnownVerb } = readQuery(piece)
    // In "create, update and delete issues", each verb takes the last one's object.
    const object = pieces.slice(at + 1).find((later) => later.includes(' '))
    return hasKnownVerb && terms.length === 1 && object ? piece + object.slice(object.indexOf(' ')) : piece
  })
  const isPlain = pieces.length <= listed.length && needs.every((need) => readQuery(need).terms.length > 1)
  return isPlain ? needs : [query, ...needs]
}
