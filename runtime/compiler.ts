// Parsing that is too large or too risky for the worker's own thread. It runs in the run's isolate, in a context of
// its own, so it spends the run's time and memory and stops with it.
import { decode } from '@jridgewell/sourcemap-codec'
import { transform } from 'sucrase'
import { findDynamicImports } from '../src/parser.ts'
import type { Anchors } from '../src/positions.ts'
import { prepareProgram, type StripTypes } from '../src/program.ts'

function lineStarts(text: string): number[] {
  const starts = [0]
  for (let at = text.indexOf('\n'); at !== -1; at = text.indexOf('\n', at + 1)) starts.push(at + 1)
  return starts
}

const stripTypes: StripTypes = (text) => {
  const { code, sourceMap } = transform(text, {
    transforms: ['typescript'],
    disableESTransforms: true,
    filePath: 'program.ts',
    sourceMapOptions: { compiledFilename: 'program.js' },
  })
  const generated = lineStarts(code)
  const original = lineStarts(text)
  const anchors: Anchors = []
  decode(sourceMap?.mappings ?? '').forEach((segments, line) => {
    for (const [column, , originalLine = 0, originalColumn = 0] of segments) {
      const from = (generated[line] ?? code.length) + column
      const to = (original[originalLine] ?? text.length) + originalColumn
      const [lastFrom, lastTo] = anchors.at(-1) ?? [0, 0]
      if (to - from !== lastTo - lastFrom) anchors.push([from, to])
    }
  })
  return { code, anchors }
}

export const work = (job: 'program' | 'imports', text: string): unknown =>
  job === 'program' ? prepareProgram(text, stripTypes) : findDynamicImports(text)
