// What each server of `npm run test:services` needs: a way to be installed, a port, and an end.
import type { ChildProcess } from 'node:child_process'
import { once } from 'node:events'
import { rmSync } from 'node:fs'
import { type AddressInfo, createServer } from 'node:net'
import { prepare, run } from './commands.mjs'

/** Starts a server, and resolves to the environment variables by which specs find it. */
export type Service = (context: {
  /** Empty, and removed once the server has stopped. */
  folder: string
  /** Undone at the end, whatever happens. */
  cleanup: AsyncDisposableStack
  signal: AbortSignal
}) => Promise<Record<string, string>>

/** How long a process has to stop before it is killed, in ms. */
const STOP_TIMEOUT = 20_000

export const LOOPBACK = '127.0.0.1'
export const isRoot = process.getuid?.() === 0

const has = (command: string): boolean => run(command, ['--version'], { stdio: 'ignore' }) === 0

/** What `find` gives, after installing Debian's package or else conda-forge's into `prefix`, if need be. */
export function findOrInstall(
  find: () => string | undefined,
  { debian, conda, prefix }: { debian: string; conda: string; prefix: string },
): string {
  let found = find()
  if (!found && isRoot && has('apt-get')) {
    console.error(`Installing ${debian} with apt-get`)
    const env = { ...process.env, DEBIAN_FRONTEND: 'noninteractive' }
    prepare('apt-get', ['update'], { env })
    prepare('apt-get', ['install', '--yes', '--no-install-recommends', debian], { env })
    found = find()
  }
  if (!found && has('micromamba')) {
    console.error(`Installing ${conda} into ${prefix} with micromamba`)
    rmSync(prefix, { recursive: true, force: true })
    prepare('micromamba', [
      'create',
      '--yes',
      '--quiet',
      '--prefix',
      prefix,
      '--override-channels',
      '-c',
      'conda-forge',
      conda,
    ])
    found = find()
  }
  if (!found) throw new Error(`Could not find or install ${debian}. Put it or micromamba on PATH, and run this again.`)
  return found
}

export async function freePort(): Promise<number> {
  const server = createServer().listen(0, LOOPBACK)
  await once(server, 'listening')
  const { port } = server.address() as AddressInfo
  await once(server.close(), 'close')
  return port
}

export const isRunning = (child: ChildProcess): boolean => child.exitCode === null && child.signalCode === null

export async function stopChild(child: ChildProcess, signal: NodeJS.Signals): Promise<void> {
  if (!isRunning(child)) return
  const timer = setTimeout(() => child.kill('SIGKILL'), STOP_TIMEOUT)
  child.kill(signal)
  await once(child, 'exit')
  clearTimeout(timer)
}
