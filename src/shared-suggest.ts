/** Longer names are compared by their start, which bounds the quadratic work. */
const MAX_LENGTH = 64

const fold = (name: string): string =>
  name
    .slice(0, MAX_LENGTH)
    .toLowerCase()
    .replace(/[-_./\s]/g, '')

function distance(from: string, to: string): number {
  const row = Array.from({ length: to.length + 1 }, (_, index) => index)
  for (let i = 1; i <= from.length; i++) {
    let diagonal = i - 1
    let left = i
    for (let j = 1; j <= to.length; j++) {
      const above = row[j] as number
      left = Math.min(above + 1, left + 1, diagonal + (from[i - 1] === to[j - 1] ? 0 : 1))
      row[j] = left
      diagonal = above
    }
  }
  return row[to.length] ?? 0
}

/** The sentence that follows "no such name": the nearest known names, else the first few. */
export function suggest(name: string, known: string[], plural: string): string {
  if (known.length === 0) return `No ${plural} were granted.`
  const wanted = fold(name)
  const reach = Math.max(2, Math.floor(wanted.length / 3))
  const scored = known.map((candidate) => {
    const folded = fold(candidate)
    const contained =
      Math.min(folded.length, wanted.length) >= 3 && (folded.includes(wanted) || wanted.includes(folded))
    const gap = Math.abs(folded.length - wanted.length)
    return {
      candidate,
      score: Math.min(gap > reach ? Infinity : distance(wanted, folded), contained ? reach : Infinity),
    }
  })
  const near = scored.filter(({ score }) => score <= reach).sort((a, b) => a.score - b.score)
  const best = near.filter(({ score }) => score <= (near[0]?.score ?? 0) + 1).slice(0, 3)
  if (best.length > 0) return `Did you mean ${best.map(({ candidate }) => candidate).join(' or ')}?`
  const more = known.length > 20 ? ` and ${known.length - 20} more` : ''
  return `The ${plural} are ${known.slice(0, 20).join(', ')}${more}.`
}
