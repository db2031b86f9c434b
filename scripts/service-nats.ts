// Throwaway NATS servers and lenders on loopback. Specs find a shared server by ISOLET_NATS_URL, and start their own
// where they restart or configure one.
import { type ChildProcess, spawn } from 'node:child_process'
import { randomUUID } from 'node:crypto'
import { delimiter, join, resolve } from 'node:path'
import { root, run } from './commands.mjs'
import { findOrInstall, LOOPBACK, type Service, stopChild } from './service-support.ts'

/** In ms. */
const START_TIMEOUT = 60_000

let program: string | undefined

function findProgram(): string {
  const prefix = join(root, '.services/nats')
  // Debian's folder for it is on root's PATH alone.
  const folders = [...(process.env.PATH ?? '').split(delimiter), '/usr/sbin', join(prefix, 'bin')]
  const find = (): string | undefined =>
    folders
      .map((folder) => resolve(folder, 'nats-server'))
      .find((file) => run(file, ['--version'], { stdio: 'ignore' }) === 0)
  program ??= findOrInstall(find, { debian: 'nats-server', conda: 'nats-server', prefix })
  return program
}

/** Resolves to the child's standard error so far, once that matches. */
function hear(child: ChildProcess, pattern: RegExp): Promise<string> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => child.kill('SIGKILL'), START_TIMEOUT)
    let log = ''
    child.stderr?.on('data', (chunk) => {
      log = (log + chunk).slice(-10_000)
      if (!pattern.test(log)) return
      clearTimeout(timer)
      resolve(log)
    })
    child.on('error', reject).on('close', () => {
      clearTimeout(timer)
      reject(new Error(`${child.spawnfile} did not start:\n${log}`))
    })
  })
}

export interface Broker extends AsyncDisposable {
  /** `host:port` */
  address: string
  /** Kills it without warning. */
  stop: () => Promise<void>
  /** Starts it again on the same port. */
  start: () => Promise<void>
}

export async function startBroker(...args: string[]): Promise<Broker> {
  let server: ChildProcess
  let port = '-1'
  async function start(): Promise<void> {
    server = spawn(findProgram(), ['--addr', LOOPBACK, '--port', port, ...args], {
      stdio: ['ignore', 'ignore', 'pipe'],
    })
    port = /client connections on .*:(\d+)/.exec(await hear(server, /Server is ready/))?.[1] ?? port
  }
  await start()
  const stop = (): Promise<void> => stopChild(server, 'SIGKILL')
  return { address: `${LOOPBACK}:${port}`, start, stop, [Symbol.asyncDispose]: stop }
}

/** The built `isolet worker`, once it lends. */
export async function startLender(url: string, ...args: string[]): Promise<ChildProcess & AsyncDisposable> {
  const command = [join(root, 'dist/cli.js'), 'worker', '--nats', url, ...args]
  const lender = spawn(process.execPath, command, { stdio: ['ignore', 'ignore', 'pipe'] })
  await hear(lender, /Lending/)
  return Object.assign(lender, { [Symbol.asyncDispose]: () => stopChild(lender, 'SIGKILL') })
}

export const startNats: Service = async ({ cleanup }) => {
  // Every user of the machine can reach loopback.
  const token = randomUUID()
  const { address } = cleanup.use(await startBroker('--auth', token))
  return { ISOLET_NATS_URL: `nats://${token}@${address}` }
}
