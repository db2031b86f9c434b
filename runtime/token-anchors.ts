// The build puts this in place of sucrase's source-map writer, whose columns are wrong after a template such as `${x}`.
import type { Anchors } from '../src/positions.ts'

/** `mappings` holds, for each token, where it went in the output. */
export default function tokenAnchors(
  { mappings }: { mappings: (number | undefined)[] },
  _path: string,
  _options: unknown,
  _source: string,
  tokens: { start: number }[],
): Anchors {
  const anchors: Anchors = []
  let shift = 0
  tokens.forEach(({ start }, index) => {
    const generated = mappings[index]
    if (generated === undefined || start - generated === shift) return
    shift = start - generated
    anchors.push([generated, start])
  })
  return anchors
}
