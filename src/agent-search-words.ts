// The words of a query or a tool, spelled so that the forms of one word are equal.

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

const LONG_FORMS = new Map(
  SHORT_FORMS.split(/\s+/).map((pair) => {
    const [short, ...long] = pair.split(/[:+]/)
    return [short, long.map(stem)]
  }),
)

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
