// Runs a command on a Node the engine supports, after installing and building whatever is missing.
//
//   node scripts/launch.mjs <command> [args...]
//   node scripts/launch.mjs --build
//
// Plain JavaScript, because it has to start on Node 20. ISOLET_NODE=24 asks for that major version.
import { existsSync, readdirSync, statSync } from 'node:fs'
import { delimiter, join } from 'node:path'
import { prepare, quit, root, run } from './commands.mjs'
import { provisionNode } from './provision.mjs'

const OLDEST_NODE = 24
const DEFAULT_NODE = 26

/** When a file, or the newest file under a folder, last changed. @type {(path: string) => number} */
function changedAt(path) {
  const stats = statSync(join(root, path), { throwIfNoEntry: false })
  if (!stats?.isDirectory()) return stats?.mtimeMs ?? 0
  const names = readdirSync(join(root, path)).filter((name) => name !== 'node_modules')
  return Math.max(0, ...names.map((name) => changedAt(join(path, name))))
}

/** @type {() => string} */
function chooseNode() {
  const current = Number.parseInt(process.versions.node, 10)
  return provisionNode(Number(process.env.ISOLET_NODE) || (current >= OLDEST_NODE ? current : DEFAULT_NODE))
}

/** @type {(...folders: string[]) => NodeJS.ProcessEnv} */
const withPath = (...folders) => ({
  ...process.env,
  PATH: [...folders, join(root, 'node_modules/.bin'), process.env.PATH].join(delimiter),
})

const [command, ...args] = process.argv.slice(2)
if (!command) quit('Usage: node scripts/launch.mjs <command> [args...] | --build')

// An install runs `prepare`, which must not start another.
const preparing = process.env.npm_lifecycle_event === 'prepare'
const outdated = !preparing && changedAt('node_modules/.package-lock.json') < changedAt('package-lock.json')
if (outdated || !existsSync(join(root, 'node_modules/bun'))) {
  const flags = ['--include=dev', '--include=optional', '--ignore-scripts']
  if (prepare('npm', ['ci', ...flags]) !== 0) quit('Could not install the dependencies.')
}

const sources = Math.max(
  ...['src', 'runtime', 'scripts/build.ts', 'scripts/bundle-runtime.ts', 'package-lock.json'].map(changedAt),
)
if (command === '--build' || changedAt('dist/index.d.ts') < sources) {
  const env = withPath()
  // Bun's own install script puts its binary in place, and is the only one the project needs.
  if (run(join(root, 'node_modules/.bin/bun'), ['--version'], { stdio: 'ignore' }) !== 0) {
    prepare('node', ['install.js'], { cwd: join(root, 'node_modules/bun') })
  }
  if (prepare('bun', ['scripts/build.ts'], { env }) !== 0) quit('The build failed.')
}

if (command !== '--build') process.exit(run(command, args, { env: withPath(chooseNode()) }))
