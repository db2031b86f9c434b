// Finds the worker's file and works out the little that it may read.
import { existsSync, realpathSync } from 'node:fs'
import { createRequire } from 'node:module'
import { dirname, extname, join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { unavailable } from './errors.ts'
// Nothing is imported. This makes a project's tsc emit the worker along with a vendored copy.
import type {} from './sandbox-worker.ts'

/** Every place a package is looked for from `file`, and where it really is, which differs under pnpm and npm link. */
function foldersOf(name: string, file: string): { searched: string[]; found: string | undefined } {
  const searched = (createRequire(file).resolve.paths(name) ?? []).map((folder) => join(folder, name))
  const first = searched.find((folder) => existsSync(folder))
  // Where it is missing, the worker must be able to learn that, and not merely that it may not look.
  return { searched: first ? [first] : searched.map((folder) => dirname(folder)), found: first && realpathSync(first) }
}

/** Node's arguments, up to and including the worker's file. Throws a fault where a bundler has left that file behind. */
export function workerArguments(): string[] {
  const here = import.meta.url?.startsWith('file:') ? fileURLToPath(import.meta.url) : ''
  const file = join(dirname(here), `sandbox-worker${extname(here)}`)
  if (!here || !existsSync(file)) {
    throw unavailable(
      "isolet's worker file is missing, most likely because isolet was bundled; mark the package as external in your bundler.",
    )
  }
  const addon = foldersOf('isolated-vm', file)
  const loader = addon.found ? [foldersOf('node-gyp-build', join(addon.found, 'package.json'))] : []
  const packages = [addon, foldersOf('acorn', file), ...loader].flatMap(({ searched, found }) => [
    ...searched,
    ...(found ? [found] : []),
  ])
  // The addon's loader looks for this file to tell musl from glibc.
  const readable = new Set([dirname(file), join(dirname(file), '../package.json'), ...packages, '/etc/alpine-release'])
  return [
    '--no-node-snapshot',
    '--no-warnings',
    '--permission',
    '--allow-addons',
    ...[...readable].map((path) => `--allow-fs-read=${path}`),
    file,
  ]
}
