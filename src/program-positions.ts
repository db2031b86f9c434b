// From a place in the source we ran back to the text the caller sent.

/** Where an offset in generated text stands in its origin, in order. Offsets in between move with the anchor before. */
export type Anchors = [generated: number, original: number][]

export interface Edit {
  start: number
  end: number
  text: string
}

/** Insertions at one place keep their order, and come before an edit that replaces what stands there. */
export function applyEdits(text: string, edits: Edit[]): { source: string; anchors: Anchors } {
  const anchors: Anchors = []
  let source = ''
  let at = 0
  for (const { start, end, text: inserted } of edits.sort((a, b) => a.start - b.start || a.end - b.end)) {
    source += text.slice(at, start) + inserted
    at = end
    if (inserted.length !== end - start) anchors.push([source.length, end])
  }
  return { source: source + text.slice(at), anchors }
}

/** Both count from 1. */
export interface Position {
  line: number
  column: number
}

function undoEdits(offset: number, anchors: Anchors): number {
  const index = anchors.findLastIndex(([from]) => from <= offset)
  const [generated, original] = anchors[index] ?? [0, 0]
  // A place inside inserted text stands where the text was inserted.
  const limit = Math.max(original, anchors[index + 1]?.[1] ?? Infinity)
  return Math.min(original + offset - generated, limit)
}

export const originalOffset = (maps: Anchors[], offset: number): number => maps.reduce(undoEdits, offset)

export function positionAt(text: string, offset: number): Position {
  let line = 1
  let start = 0
  for (let at = text.indexOf('\n'); at !== -1 && at < offset; at = text.indexOf('\n', at + 1)) {
    line++
    start = at + 1
  }
  return { line, column: offset - start + 1 }
}

/** The offset of a position as V8 counts it, which also ends lines at the two Unicode separators. */
export function offsetAt(source: string, { line, column }: Position): number | undefined {
  const breaks = /[\n\u2028\u2029]/g
  for (let at = 1; at < line; at++) if (!breaks.test(source)) return undefined
  return line < 1 ? undefined : breaks.lastIndex + column - 1
}

/** Spaces in place of text, so that what follows keeps its line and column. */
export const blank = (text: string): string => text.replace(/[^\n]+/g, (run) => ' '.repeat(run.length))

/** Drops the differences that editors make: a byte order mark and their own line endings. */
export const normalizeText = (text: string): string => text.replace(/^\uFEFF+/, '').replace(/\r\n?/g, '\n')
