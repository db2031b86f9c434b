// Parsing that is too large or too risky for the worker's own thread. It runs in the run's isolate, in a context of
// its own, so it spends the run's time and memory and stops with it.
import { transform } from 'sucrase'
import { findDynamicImports } from '../src/program-parser.ts'
import { prepareProgram, type StripTypes } from '../src/program-prepare.ts'
import type { Scope } from '../src/program-variables.ts'

const stripTypes: StripTypes = (text, keepUnusedImports) => {
  const { sourceMap } = transform(text, {
    transforms: ['typescript'],
    disableESTransforms: true,
    keepUnusedImports,
    filePath: 'program.ts',
    sourceMapOptions: { compiledFilename: 'program.js' },
  })
  // See token-anchors.ts.
  return sourceMap as unknown as ReturnType<StripTypes>
}

export const work = (job: 'program' | 'imports', text: string, scope: Scope | undefined): unknown =>
  job === 'program' ? prepareProgram(text, { stripTypes, scope }) : findDynamicImports(text)
