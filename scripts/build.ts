// Writes src/runtime.generated.ts, then dist/. `--runtime` stops after the first, which is all the specs read.
import { existsSync } from 'node:fs'
import { readdir, rm } from 'node:fs/promises'
import { join } from 'node:path'
import { $ } from 'bun'
import { build } from 'esbuild'
import { bundleRuntime } from './bundle-runtime.ts'

const ENTRIES = ['index', 'sandbox-worker', 'ai', 'mcp', 'codemode', 'tanstack']

process.chdir(join(import.meta.dir, '..'))
await Bun.write('src/runtime.generated.ts', await bundleRuntime())

if (!Bun.argv.includes('--runtime')) {
  await rm('dist', { recursive: true, force: true })
  await build({
    entryPoints: ENTRIES.map((name) => `src/${name}.ts`).filter(existsSync),
    outdir: 'dist',
    bundle: true,
    splitting: true,
    packages: 'external',
    platform: 'node',
    format: 'esm',
    // The caller's side loads on an older Node too, if only to say what to install.
    target: 'node20',
  })
  await $`tsc --noEmit false --noCheck --declaration --emitDeclarationOnly --rootDir src --outDir dist`
  // tsc leaves `.ts` specifiers in declarations, and dist has no such files.
  for (const name of await readdir('dist')) {
    const file = Bun.file(join('dist', name))
    if (name.endsWith('.d.ts')) await file.write((await file.text()).replace(/(['"]\.\/[\w.-]+)\.ts(['"])/g, '$1.js$2'))
  }
}
