// A throwaway PostgreSQL cluster, which specs find by ISOLET_POSTGRES_URL.
import { execFileSync, spawn } from 'node:child_process'
import { randomUUID } from 'node:crypto'
import { chownSync, closeSync, existsSync, openSync, readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { delimiter, join, resolve } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { root, run } from './commands.mjs'
import { findOrInstall, freePort, isRoot, isRunning, LOOPBACK, type Service, stopChild } from './service-support.ts'

/** Debian keeps the server's programs off PATH, in a folder for each version. */
const DEBIAN_HOME = '/usr/lib/postgresql'
const START_TIMEOUT = 60_000
/** Another process may take a free port before the server does. */
const MAX_STARTS = 3

type User = { uid: number; gid: number }

/** PostgreSQL refuses to run as root. */
function unprivilegedUser(): User {
  const id = (flag: string): number => Number(execFileSync('id', [flag, 'nobody'], { encoding: 'utf8' }))
  return { uid: id('-u'), gid: id('-g') }
}

/** The folder of a server that this user can run. */
function findPrograms(folder: string, user: User | undefined): string {
  // Root's checkout may be closed to the server's user, so root's copy goes with the cluster.
  const prefix = user ? join(folder, 'programs') : join(root, '.services/postgres')
  const find = (): string | undefined => {
    const versions = existsSync(DEBIAN_HOME) ? readdirSync(DEBIAN_HOME).sort((a, b) => Number(b) - Number(a)) : []
    return [
      ...(process.env.PATH ?? '').split(delimiter).map((path) => resolve(path)),
      ...versions.map((version) => join(DEBIAN_HOME, version, 'bin')),
      join(prefix, 'bin'),
    ].find((path) =>
      ['postgres', 'initdb'].every(
        (name) => run(join(path, name), ['--version'], { ...user, cwd: folder, stdio: 'ignore' }) === 0,
      ),
    )
  }
  return findOrInstall(find, { debian: 'postgresql', conda: 'postgresql', prefix })
}

/** The server's own word, since an answer on the port could be another's. */
function isReady(data: string): boolean {
  try {
    return /^ready\b/m.test(readFileSync(join(data, 'postmaster.pid'), 'utf8'))
  } catch {
    return false
  }
}

export const startPostgres: Service = async ({ folder, cleanup, signal }) => {
  const user = isRoot ? unprivilegedUser() : undefined
  const data = join(folder, 'data')
  const logFile = join(folder, 'log')
  // Every user of the machine can reach loopback, and a superuser can run commands.
  const password = randomUUID()
  const passwordFile = join(folder, 'password')
  writeFileSync(passwordFile, password)
  if (user) for (const path of [passwordFile, folder]) chownSync(path, user.uid, user.gid)

  const programs = findPrograms(folder, user)
  // None of the caller's PG variables, which are meant for another server.
  const options = { ...user, cwd: folder, env: { PATH: process.env.PATH, LC_ALL: 'C' } }
  const access = ['--username=postgres', '--auth=scram-sha-256', `--pwfile=${passwordFile}`]
  execFileSync(join(programs, 'initdb'), ['-D', data, '--encoding=UTF8', '--no-sync', ...access], {
    ...options,
    stdio: 'pipe',
  })

  for (let attempt = 0; attempt < MAX_STARTS; attempt++) {
    const port = await freePort()
    const log = openSync(logFile, 'w')
    const args = ['-D', data, '-h', LOOPBACK, '-p', String(port), '-c', 'unix_socket_directories=']
    const server = spawn(join(programs, 'postgres'), args, { ...options, stdio: ['ignore', log, log] })
    closeSync(log)
    // The immediate shutdown, since the data is not wanted.
    cleanup.defer(() => stopChild(server, 'SIGQUIT'))
    const end = Date.now() + START_TIMEOUT
    for (; isRunning(server) && Date.now() < end; await sleep(50, undefined, { signal })) {
      if (isReady(data)) return { ISOLET_POSTGRES_URL: `postgres://postgres:${password}@${LOOPBACK}:${port}/postgres` }
    }
    if (isRunning(server)) break
  }
  throw new Error(`PostgreSQL did not start:\n${readFileSync(logFile, 'utf8')}`)
}
