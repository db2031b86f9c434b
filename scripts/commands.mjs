// Running commands from the project's root.
import { spawnSync } from 'node:child_process'
import { dirname, join } from 'node:path'
import { fileURLToPath } from 'node:url'

export const root = join(dirname(fileURLToPath(import.meta.url)), '..')
export const windows = process.platform === 'win32'

/**
 * One word for cmd.exe. A plain word stays bare, since a batch file that is found by a quoted name mistakes its own folder.
 * @type {(word: string) => string}
 */
export function quoteForWindows(word) {
  if (/^[\w@+:./\\-]+$/.test(word)) return word
  // Backslashes are special only before a quote, and a % is special even inside quotes.
  const quoted = word.split('%').map((part) => `"${part.replace(/(\\*)("|$)/g, '$1$1$2$2')}"`)
  return quoted.join('^%')
}

/** @type {(command: string, args: string[], options?: import('node:child_process').SpawnSyncOptions) => number} */
export function run(command, args, options) {
  const settings = { cwd: root, stdio: /** @type {const} */ ('inherit'), ...options }
  // There npm and its kind are batch files, which only a shell runs, and Node quotes nothing for a shell.
  const { status, error } = windows
    ? spawnSync([command, ...args].map(quoteForWindows).join(' '), { ...settings, shell: true })
    : spawnSync(command, args, settings)
  if (error && options?.stdio !== 'ignore') console.error(`Could not run ${command}: ${error.message}`)
  return status ?? 1
}

/** Set-up writes to stderr, so that stdout belongs to the command. @type {typeof run} */
export const prepare = (command, args, options) => run(command, args, { stdio: ['ignore', 2, 2], ...options })

/** @type {(message: string) => never} */
export function quit(message) {
  console.error(message)
  process.exit(1)
}
