// The source that actually runs: the program as a function, then the providers' own source, in one scope.

import { IMPORT_CALL } from './program-body.ts'
import type { Program } from './program-prepare.ts'
import type { ProviderSpec } from './shared-request.ts'

/** Our first line comes before the program's, and the offset hides it. A session's programs count from 1. */
export const entryOrigin = (number: number): { filename: string; lineOffset: number } => ({
  filename: number === 1 ? 'program.js' : `program-${number}.js`,
  lineOffset: -1,
})

export const importCall = (importer: string): string =>
  `function ${IMPORT_CALL}(specifier){return __isolet.import(specifier,${JSON.stringify(importer)})}`

/** `offered` is given in a session: the names that the providers' source declares. */
function providersSource(providers: ProviderSpec[], offered: string[] | undefined): string {
  // Every namespace exists before any prelude runs, since a prelude may use any of them.
  const parts = [
    ...providers.map(
      ({ name, proxySource }) =>
        proxySource && `${proxySource}\n;if(typeof ${name}!=="undefined")globalThis.${name}=${name}`,
    ),
    ...providers.map(({ prelude }) => prelude),
  ]
  const source = parts.filter(Boolean).join('\n;')
  if (!source || !offered) return source
  const accessors = offered.map((name) => `get ${name}(){return ${name}},set ${name}($__value){${name}=$__value}`)
  return `await __isolet.setUp(async function(){${source}\n;return{${accessors}}})`
}

export function entrySource(
  program: Program,
  providers: ProviderSpec[],
  mayHandleLate: boolean,
  offered: string[] | undefined,
): string {
  const extras = [
    providersSource(providers, offered),
    program.callsRequire && '__isolet.provideRequire()',
    program.importsDynamically && importCall(''),
  ]
  const setUp = extras.filter(Boolean).join('\n;')
  const [open, close] = setUp
    ? ['const $__program=(async function(){', `});${setUp}\n;return await $__program()`]
    : ['', '']
  const meta = program.isModule ? '__isolet.markMain(import.meta);' : ''
  // V8 compiles a function in parentheses at once, and so parses it once. Imports are hoisted, so they can stand
  // last, where they move no line.
  return `"use strict";${meta}void __isolet.main((async function(){${open}
${program.source}
${close}}),${mayHandleLate});${program.imports.map(({ declaration }) => declaration).join('\n;')}`
}
