import assert from 'node:assert/strict'
import { join } from 'node:path'
import { describe, it } from 'node:test'
import ts from 'typescript'
import { defineTool } from '../src/index.ts'

const HEAD = `import { z } from 'zod'
import { defineTool } from '../src/agent-define-tool.ts'
import type { Tool } from '../src/types.ts'
const inputSchema = z.object({ city: z.string(), days: z.string().transform(Number), unit: z.string().default('C') })
const outputSchema = z.object({ celsius: z.number() })`

/** Each definition, and the complaint about it. */
const DEFINITIONS = [
  ['inputSchema, outputSchema, execute: ({ days, unit }) => ({ celsius: days * unit.length })', /^$/],
  ['inputSchema, outputSchema, execute: async () => ({ celsius: 4 }), needsApproval: ({ days }) => days > 1', /^$/],
  ["outputSchema: z.object({ sky: z.enum(['clear', 'grey']) }), execute: async () => ({ sky: 'grey' })", /^$/],
  [
    'outputSchema: z.tuple([z.array(z.date()), z.json(), z.unknown()]), execute: () => [[new Date()], { a: [1] }, null]',
    /^$/,
  ],
  ['outputSchema: z.array(z.number()), execute: () => [1, "2"]', /not assignable to type 'number'/],
  ["inputSchema: { type: 'object' }, outputSchema: { type: 'string' }, execute: ({ anything }) => anything", /^$/],
  ['execute: (a: number, b: number) => a + b', /^$/],
  ['inputSchema, execute: ({ town }) => town', /'town' does not exist/],
  ['inputSchema, execute: (input: { town: string }) => input', /'town' is missing/],
  ['inputSchema, execute: () => 1, needsApproval: ({ day }) => day', /'day' does not exist/],
  ["inputSchema, outputSchema, execute: () => ({ celsius: '4' })", /'string' is not assignable to type 'number'/],
  ['inputSchema, outputSchema, execute: async () => ({ celcius: 4 })', /'celsius' is missing/],
  ['inputSchema, outputschema: outputSchema, execute: () => 1', /'outputschema' does not exist/],
]

describe('defineTool', () => {
  it('returns its argument', () => {
    const definition = { execute: () => 1 }
    assert.equal(defineTool(definition), definition)
  })

  it('compiles a tool only if its functions fit its schemas', () => {
    const path = join(import.meta.dirname, 'defined.ts')
    const lines = DEFINITIONS.map(([fields]) => `defineTool({ ${fields} }) satisfies Tool`)
    const file = ts.createSourceFile(path, [HEAD, ...lines].join('\n'), ts.ScriptTarget.ESNext)
    const options = {
      strict: true,
      exactOptionalPropertyTypes: true,
      module: ts.ModuleKind.Preserve,
      allowImportingTsExtensions: true,
      lib: ['lib.es2022.d.ts'],
      types: [],
    }
    const host = ts.createCompilerHost(options)
    const getSourceFile = (name, version) => (name === path ? file : host.getSourceFile(name, version))
    const complaints = ts.createProgram([path], options, { ...host, getSourceFile }).getSemanticDiagnostics(file)
    const about = (text) =>
      complaints
        .filter(({ start }) => file.text.split('\n')[file.getLineAndCharacterOfPosition(start).line] === text)
        .map(({ messageText }) => ts.flattenDiagnosticMessageText(messageText, ' '))
    for (const [index, [, expected]] of DEFINITIONS.entries()) assert.match(about(lines[index]).join(), expected)
  })
})
