// Which Node a worker runs on, and the environment that it gets.
import { spawnSync } from 'node:child_process'
import { existsSync, statSync } from 'node:fs'
import { delimiter, join } from 'node:path'
import { needsNewerNode } from './shared-errors.ts'

/** In bytes. A file this large is Node itself, so nothing need be run to find out. */
const LARGER_THAN_ANY_SHIM = 60 * 1024 * 1024
/** In ms. */
const SHIM_TIMEOUT = 5000
/**
 * On Windows, libuv copies these from the caller unless they are given. It also copies SYSTEMROOT, SYSTEMDRIVE and
 * WINDIR, which Windows' own libraries need and which say nothing of the user.
 */
const COPIED_ON_WINDOWS = 'HOMEDRIVE HOMEPATH LOGONSERVER PATH TEMP USERDOMAIN USERNAME USERPROFILE'.split(' ')

const resolved = new Map<string, string>()

export function workerEnvironment(platform: string = process.platform): NodeJS.ProcessEnv {
  const blanks = platform === 'win32' ? COPIED_ON_WINDOWS.map((name) => [name, '']) : []
  // Node hands its coverage setting down unless the key is present.
  return { NODE_V8_COVERAGE: undefined, ...Object.fromEntries(blanks) }
}

function binaryStartedBy(file: string, env: NodeJS.ProcessEnv): string | undefined {
  const options = { env, encoding: 'utf8', timeout: SHIM_TIMEOUT, killSignal: 'SIGKILL', windowsHide: true } as const
  const { status, stdout } = spawnSync(file, ['-p', 'process.execPath'], options)
  return status === 0 ? stdout.trim().split('\n').at(-1) : undefined
}

/** A version manager's `node` chooses a binary by the environment, which a worker does not have. */
function pastShim(file: string): string {
  const isSmall = (): boolean => existsSync(file) && statSync(file).size < LARGER_THAN_ANY_SHIM
  if (file === process.execPath || !/[\\/]node(?:\.exe)?$/i.test(file) || !isSmall()) return file
  const known = resolved.get(file)
  if (known && existsSync(known)) return known
  const binary = binaryStartedBy(file, { ...process.env, NODE_OPTIONS: undefined, NODE_V8_COVERAGE: undefined })
  if (!binary || !existsSync(binary)) return file
  // A wrapper that needs no environment stays, since it may be there to confine the worker.
  const chosen = binary === file || binaryStartedBy(file, workerEnvironment()) === binary ? file : binary
  resolved.set(file, chosen)
  return chosen
}

/** The worker gets no environment, so a bare name is looked up here. */
export function findNode(nodePath: string | undefined): string {
  if (!nodePath && !process.versions.bun) {
    if (Number.parseInt(process.versions.node, 10) < 24) throw needsNewerNode(`Node ${process.versions.node}`)
    return process.execPath
  }
  const name = nodePath ?? 'node'
  if (/[\\/]/.test(name)) return pastShim(name)
  const candidates = (process.env.PATH ?? '')
    .split(delimiter)
    .flatMap((folder) => [join(folder, name), join(folder, `${name}.exe`)])
  return pastShim(candidates.find((path) => existsSync(path)) ?? name)
}
