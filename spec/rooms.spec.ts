import assert from 'node:assert/strict'
import { existsSync, readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, it } from 'node:test'
import ts from 'typescript'
import { deadLinks, pagesIn, vendoringTable } from '../scripts/manual.ts'

const root = join(import.meta.dirname, '..')
const read = (path) => readFileSync(join(root, path), 'utf8')
const sources = readdirSync(join(root, 'src')).map((name) => name.replace(/\.ts$/, ''))
const subpaths = Object.keys(JSON.parse(read('package.json')).exports).flatMap(
  (path) => /^\.\/(\w+)$/.exec(path)?.[1] ?? [],
)
// The scanner can take an example in a comment for an import.
const importsOf = (path) =>
  ts.preProcessFile(read(path).replace(/^ \* .*/gm, '')).importedFiles.map(({ fileName }) => fileName)

const CALLER = 'options|run|call|journal|pool|link|outbound|http'
const CORE = `(shared|${CALLER})-.*|sandbox-core|types-core`
const STORES = `${CORE}|store-.*|types`
const LAYERS = `${STORES}|(session|agent|schema|search)-.*|sandbox|index`
/** Which files are in each room, and what they may import: files of `src`, or packages. An import only points inward. */
const ROOMS = [
  // The core.
  ['shared-.*', 'shared-.*|types-core', ''],
  ['program-.*', '(shared|program)-.*', 'acorn'],
  ['advice-.*', '(shared|program|advice)-.*', 'acorn'],
  ['engine-.*|sandbox-worker', '(shared|program|advice|engine)-.*', 'node:.*|isolated-vm'],
  [`(${CALLER})-.*|sandbox-core`, CORE, 'node:.*|ipaddr.js'],
  ['types-core', 'shared-errors', ''],
  // The layers.
  ['types', 'types-core', ''],
  ['store-.*', STORES, 'node:.*'],
  ['session-.*|sandbox', `${STORES}|session-.*`, 'node:.*'],
  ['(agent|schema|search)-.*', `${STORES}|(agent|schema|search)-.*`, ''],
  ['index', LAYERS, ''],
  // The leaves. A leaf's own files share its name, and only the command imports them.
  ...subpaths.map((leaf) => [`${leaf}(-.*)?`, `${LAYERS}|${leaf}-.*`, '.*']),
  ['cli(-.*)?', `${LAYERS}|cli-.*|(${subpaths.join('|')})(-.*)?`, '.*'],
]
/** Only a link knows where an engine is. */
const DOORS = { 'link-inline': 'engine-server', 'link-process-args': 'sandbox-worker' }

const matches = (pattern, name) => new RegExp(`^(?:${pattern})$`).test(name)

describe('The source', () => {
  it('has each file in one room, importing only what that room may', () => {
    const breaches = sources.flatMap((name) => {
      const rooms = ROOMS.filter(([members]) => matches(members, name))
      if (rooms.length !== 1) return `${name} is in ${rooms.length} rooms`
      const [[, files, packages]] = rooms
      const allowed = (specifier) => {
        const file = /^\.\/(.*)\.ts$/.exec(specifier)?.[1]
        return file ? matches(files, file) || DOORS[name] === file : matches(packages, specifier)
      }
      return importsOf(`src/${name}.ts`).flatMap((specifier) =>
        allowed(specifier) ? [] : `${name} imports ${specifier}`,
      )
    })
    assert.deepEqual(breaches, [])
    assert.ok(importsOf('src/link-inline.ts').includes('./engine-server.ts'), 'a dynamic import is seen too')
  })

  it('loads no leaf, no engine and no package with the built `isolet`', () => {
    const files = new Set(['./index.js'])
    const parts = []
    for (const file of files) {
      const text = read(`dist/${file}`)
      for (const [, path] of text.matchAll(/^(?:import|\} from|import .* from) "(?!node:)(.*)";$/gm)) files.add(path)
      // The bundler names each file that it has included.
      parts.push(...[...text.matchAll(/^\/\/ (?:src\/|.*(?=node_modules))(\w+)/gm)].map(([, room]) => room))
    }
    const core = `shared|${CALLER}|store|session|agent|schema|search|sandbox|index`
    assert.deepEqual([parts.includes('sandbox'), parts.filter((room) => !matches(core, room))], [true, []])
  })

  it('gives the guest only shared and program files', () => {
    const files = readdirSync(join(root, 'runtime'), { recursive: true }).filter((name) => name.endsWith('.ts'))
    const rooms = files.flatMap((name) =>
      importsOf(`runtime/${name}`).flatMap((path) => /\/src\/([a-z]+)/.exec(path)?.[1] ?? []),
    )
    assert.deepEqual(new Set(rooms), new Set(['shared', 'program']))
  })

  it("uses nothing that Node 20 lacks in a caller's files", () => {
    // The engine, the command and its lender need Node 24, and Node 20 has no SQLite.
    const files = sources
      .filter((name) => !/^(?:engine|program|advice|sandbox-worker|cli|sqlite)/.test(name))
      .map((name) => `src/${name}.ts`)
    // Any file can refer to newer declarations, so they are emptied. Node 20 has `isWellFormed` and `Symbol.dispose`.
    const newer = /\/@types\/node\/|\/lib\.(?!es2024\.string|esnext\.disposable)es(?:202[4-9]|next)\.\w+\.d\.ts$/
    const { options } = ts.convertCompilerOptionsFromJson(JSON.parse(read('tsconfig.json')).compilerOptions, root)
    const host = { ...ts.createCompilerHost(options), getCurrentDirectory: () => root }
    const { getSourceFile } = host
    host.getSourceFile = (path, version) =>
      newer.test(path) ? ts.createSourceFile(path, '', version) : getSourceFile(path, version)
    const program = ts.createProgram([...files, 'node_modules/types-node-20/index.d.ts'], options, host)
    const errors = files.flatMap((path) => program.getSemanticDiagnostics(program.getSourceFile(path)))
    assert.equal(ts.formatDiagnostics(errors, host), '')
    const globals = program
      .getTypeChecker()
      .getSymbolsInScope(program.getSourceFile('src/index.ts'), ts.SymbolFlags.Value)
    assert.ok(!globals.some(({ name }) => name === 'Float16Array'), 'newer declarations are hidden')
  })
})

describe('The manual', () => {
  it('has no dead link', () => assert.deepEqual(deadLinks(root), []))

  it('names only files that exist', () => {
    const FILE = /`((?:src|runtime|scripts|spec|docs-site|\.ci)\/[\w./-]+|[\w.-]+\.ts)`/g
    const named = pagesIn(root).flatMap((page) => [...read(page).matchAll(FILE)].map(([, path]) => [page, path]))
    const exists = (path) => ['.', 'src', 'docs-site/examples'].some((folder) => existsSync(join(root, folder, path)))
    assert.ok(named.some(([, path]) => path === 'sandbox-core.ts'))
    assert.deepEqual(
      // The site is there only once it has been built.
      named.filter(([, path]) => !exists(path) && path !== 'docs-site/public'),
      [],
    )
  })

  it("lists every file but the command's under Vendoring, with all that it imports", () => {
    const names = sources.map((name) => `${name}.ts`)
    const rows = vendoringTable(names)
    assert.deepEqual(rows.flatMap(({ files }) => files).sort(), names.filter((name) => !name.startsWith('cli')).sort())
    const missing = rows.flatMap((row, index) => {
      const kept = [row, ...rows.slice(0, index).filter(({ isLeaf }) => !isLeaf)]
      const has = (specifier) =>
        kept.some(
          ({ files, packages }) =>
            files.includes(specifier.slice(2)) || packages.some((name) => `${specifier}/`.startsWith(`${name}/`)),
        )
      return row.files.flatMap((name) =>
        importsOf(`src/${name}`).flatMap((path) =>
          path.startsWith('node:') || has(path) ? [] : `${name} imports ${path}`,
        ),
      )
    })
    assert.deepEqual(missing, [])
  })
})
