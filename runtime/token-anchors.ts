// The build puts this in place of sucrase's source-map writer, whose columns are wrong after a template such as `${x}`.
import type { Anchors } from '../src/program-positions.ts'

interface Token {
  start: number
  end: number
  isType: boolean
}

const DECLARES_TYPE = /^(?:type|interface|declare|export)$/

/** `mappings` holds, for each token, where it went in `stripped`. */
export default function tokenAnchors(
  { code: stripped, mappings }: { code: string; mappings: (number | undefined)[] },
  _path: string,
  _options: unknown,
  source: string,
  tokens: Token[],
): { code: string; anchors: Anchors } {
  const anchors: Anchors = []
  const pieces: string[] = []
  const textOf = ({ start, end }: Token): string => source.slice(start, end)
  let copied = 0
  let shift = 0
  tokens.forEach((token, index) => {
    const at = mappings[index]
    const previous = tokens[index - 1]
    if (at === undefined) return
    // A declaration that is erased leaves a semicolon, or the statements around it would run together.
    const next = tokens[index + 1]
    const declares = token.isType && DECLARES_TYPE.test(textOf(token)) && next && /^[\w$]/.test(textOf(next))
    if (declares && previous && !/^(?:[{,]|export|import|declare|default)$/.test(textOf(previous))) {
      pieces.push(stripped.slice(copied, at))
      copied = at
    }
    const generated = at + pieces.length
    if (token.start - generated === shift) return
    shift = token.start - generated
    anchors.push([generated, token.start])
  })
  return { code: [...pieces, stripped.slice(copied)].join(';'), anchors }
}
