// Runs a command on a Node the engine supports, after installing and building whatever is missing.
//
//   node scripts/launch.mjs <command> [args...]
//   node scripts/launch.mjs --build
//
// Plain JavaScript, because it has to start on Node 20. ISOLET_NODE=24 asks for that major version.
import { spawnSync } from 'node:child_process'
import { existsSync, readdirSync, rmSync, statSync } from 'node:fs'
import { delimiter, dirname, join } from 'node:path'
import { fileURLToPath } from 'node:url'

const OLDEST_NODE = 24
const DEFAULT_NODE = 26
const root = join(dirname(fileURLToPath(import.meta.url)), '..')
const windows = process.platform === 'win32'

/** @type {(command: string, args: string[], options?: import('node:child_process').SpawnSyncOptions) => number} */
function run(command, args, options) {
  const { status, error } = spawnSync(command, args, { cwd: root, stdio: 'inherit', shell: windows, ...options })
  if (error && options?.stdio !== 'ignore') console.error(`Could not run ${command}: ${error.message}`)
  return status ?? 1
}

/** Set-up writes to stderr, so that stdout belongs to the command. @type {typeof run} */
const prepare = (command, args, options) => run(command, args, { stdio: ['ignore', 2, 2], ...options })

/** @type {(message: string) => never} */
function quit(message) {
  console.error(message)
  process.exit(1)
}

/** When a file, or the newest file under a folder, last changed. @type {(path: string) => number} */
function changedAt(path) {
  const stats = statSync(join(root, path), { throwIfNoEntry: false })
  if (!stats?.isDirectory()) return stats?.mtimeMs ?? 0
  const names = readdirSync(join(root, path)).filter((name) => name !== 'node_modules')
  return Math.max(0, ...names.map((name) => changedAt(join(path, name))))
}

/** The folder of a Node binary of this major version, installed under .node if need be. @type {(major: number) => string} */
function provisionNode(major) {
  const home = join(root, '.node', String(major))
  const find = () =>
    [join(home, 'bin'), home, join(home, 'node_modules/node/bin')].find(
      (folder) => run(join(folder, windows ? 'node.exe' : 'node'), ['--version'], { stdio: 'ignore' }) === 0,
    )
  const conda = ['create', '--yes', '--quiet', '--prefix', home, '--override-channels', '-c', 'conda-forge']
  /** @type {[string, string[]][]} */
  const installers = [
    ['micromamba', [...conda, `nodejs=${major}`]],
    ['mamba', [...conda, `nodejs=${major}`]],
    ['conda', [...conda, `nodejs=${major}`]],
    ['npm', ['install', '--prefix', home, '--no-save', '--allow-scripts=node', `node@${major}`]],
  ]
  for (const [command, args] of installers) {
    const found = find()
    if (found) return found
    if (run(command, ['--version'], { stdio: 'ignore' }) !== 0) continue
    console.error(`Installing Node ${major} into .node with ${command}`)
    rmSync(home, { recursive: true, force: true })
    prepare(command, args)
  }
  return find() ?? quit(`Could not install Node ${major}. Install Node ${OLDEST_NODE} or later and run this again.`)
}

/** @type {() => string} */
function chooseNode() {
  const current = Number.parseInt(process.versions.node, 10)
  const wanted = Number(process.env.ISOLET_NODE) || (current >= OLDEST_NODE ? current : DEFAULT_NODE)
  return wanted === current ? dirname(process.execPath) : provisionNode(wanted)
}

/** @type {(...folders: string[]) => NodeJS.ProcessEnv} */
const withPath = (...folders) => ({
  ...process.env,
  PATH: [...folders, join(root, 'node_modules/.bin'), process.env.PATH].join(delimiter),
})

const [command, ...args] = process.argv.slice(2)
if (!command) quit('Usage: node scripts/launch.mjs <command> [args...] | --build')

const installed = changedAt('node_modules/.package-lock.json')
if (installed < changedAt('package-lock.json') || !existsSync(join(root, 'node_modules/bun'))) {
  if (prepare('npm', ['ci', '--include=dev', '--include=optional']) !== 0) quit('Could not install the dependencies.')
}

const sources = Math.max(...['src', 'runtime', 'scripts', 'package-lock.json'].map(changedAt))
if (command === '--build' || changedAt('dist/index.d.ts') < sources) {
  if (prepare('bun', ['scripts/build.ts'], { env: withPath() }) !== 0) quit('The build failed.')
}

if (command !== '--build') process.exit(run(command, args, { env: withPath(chooseNode()) }))
