// Running commands from the project's root.
import { spawnSync } from 'node:child_process'
import { dirname, join } from 'node:path'
import { fileURLToPath } from 'node:url'

export const root = join(dirname(fileURLToPath(import.meta.url)), '..')
export const windows = process.platform === 'win32'

/** @type {(command: string, args: string[], options?: import('node:child_process').SpawnSyncOptions) => number} */
export function run(command, args, options) {
  const { status, error } = spawnSync(command, args, { cwd: root, stdio: 'inherit', shell: windows, ...options })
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
