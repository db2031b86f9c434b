// Writes src/engine-runtime.generated.ts, then dist/. `--runtime` stops after the first, which is all the specs read.
import { readdir, rm } from 'node:fs/promises'
import { builtinModules } from 'node:module'
import { join } from 'node:path'
import { $ } from 'bun'
import { build, type Plugin } from 'esbuild'
import { bundleRuntime } from './bundle-runtime.ts'
import { licenceNotices } from './licences.ts'

const ENTRIES = [
  'index',
  'ai',
  'mcp',
  'codemode',
  'tanstack',
  'sqlite',
  'postgres',
  'openapi',
  'nats',
  'packages',
  'cli',
]
/** What the caller installs. Any other package that `src` imports is bundled. */
const EXTERNAL = [
  'acorn',
  'ipaddr.js',
  'isolated-vm',
  'esbuild',
  'ai',
  '@cloudflare/codemode',
  '@tanstack/ai-code-mode',
]

const BUILT_IN = new Set(builtinModules)

/** Importing one of Node's modules as an ES module loads all of its lazy parts, which adds to every start. */
const quickBuiltins: Plugin = {
  name: 'quick-builtins',
  setup({ onResolve, onLoad }) {
    onResolve({ filter: /^node:/ }, ({ path }) => ({ path, namespace: 'builtin' }))
    // A bundled CommonJS package has no `require` in an ES module.
    onResolve({ filter: /^[\w:/]+$/ }, ({ path, kind }) =>
      kind === 'require-call' && BUILT_IN.has(path.replace('node:', '')) ? { path, namespace: 'builtin' } : undefined,
    )
    onLoad({ filter: /./, namespace: 'builtin' }, ({ path }) => ({
      contents: `module.exports = process.getBuiltinModule('${path}')`,
    }))
  },
}

/**
 * esbuild makes a file for each set of entries that share some code. With every entry importing the main one, that is one
 * file where it would be a dozen, each of which adds to the start.
 */
const oneMainFile: Plugin = {
  name: 'one-main-file',
  setup({ onLoad }) {
    onLoad(
      { filter: new RegExp(`src[\\\\/](?:${ENTRIES.join('|')}|engine-server|outbound-native)\\.ts$`) },
      async ({ path }) => ({
        contents: `${await Bun.file(path).text()}\nimport './index.ts'`,
        loader: 'ts',
      }),
    )
  },
}

/** The worker has `require` already, and `node:module` would load all of Node's loader for ES modules. */
const ownRequire: Plugin = {
  name: 'own-require',
  setup({ onResolve, onLoad }) {
    onResolve({ filter: /^node:module$/ }, ({ path }) => ({ path, namespace: 'own' }))
    onLoad({ filter: /./, namespace: 'own' }, () => ({ contents: 'export const createRequire = () => require' }))
  },
}

process.chdir(join(import.meta.dir, '..'))
await Bun.write('src/engine-runtime.generated.ts', await bundleRuntime())

if (!Bun.argv.includes('--runtime')) {
  await rm('dist', { recursive: true, force: true })
  // The caller's side loads on an older Node too, if only to say what to install.
  const common = { outdir: 'dist', bundle: true, platform: 'node', format: 'esm', target: 'node20' } as const
  const library = await build({
    ...common,
    entryPoints: ENTRIES.map((name) => `src/${name}.ts`),
    splitting: true,
    external: EXTERNAL,
    // Its `main` hides its `require` calls from a bundler.
    alias: { 'jsonc-parser': 'jsonc-parser/lib/esm/main.js' },
    metafile: true,
    plugins: [quickBuiltins, oneMainFile],
  })
  // One file, acorn included, and CommonJS, since every file and loader that a worker needs adds to its start.
  const worker = await build({
    ...common,
    entryPoints: ['src/sandbox-worker.ts'],
    format: 'cjs',
    outExtension: { '.js': '.cjs' },
    define: { 'import.meta.url': '__filename' },
    banner: { js: '"use strict";' },
    minify: true,
    plugins: [ownRequire],
    metafile: true,
  })
  const inputs = [library, worker].flatMap(({ metafile }) => Object.keys(metafile.inputs))
  await Bun.write('dist/LICENSES.txt', await licenceNotices(inputs))
  await $`tsc --noEmit false --noCheck --declaration --emitDeclarationOnly --rootDir src --outDir dist`
  // tsc leaves `.ts` specifiers in declarations, and dist has no such files.
  for (const name of await readdir('dist')) {
    const file = Bun.file(join('dist', name))
    if (name.endsWith('.d.ts')) await file.write((await file.text()).replace(/(['"]\.\/[\w.-]+)\.ts(['"])/g, '$1.js$2'))
  }
}
