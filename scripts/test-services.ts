// Runs the specs that need a server, against throwaway servers on loopback.
//
//   node scripts/test-services.ts [spec files...]
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { root } from './commands.mjs'
import { startNats } from './service-nats.ts'
import { startPostgres } from './service-postgres.ts'
import { type Service, stopChild } from './service-support.ts'

const SERVICES: Record<string, Service> = { postgres: startPostgres, nats: startNats }

// Left to their default, these would end this process before it had cleaned up.
const interruption = new AbortController()
for (const name of ['SIGINT', 'SIGTERM', 'SIGHUP']) {
  process.on(name, () => interruption.abort(new Error(`Stopped by ${name}.`)))
}

async function runSpecs(files: string[]): Promise<number> {
  const { signal } = interruption
  await using cleanup = new AsyncDisposableStack()
  const env = { ...process.env }
  for (const [name, start] of Object.entries(SERVICES)) {
    const folder = mkdtempSync(join(tmpdir(), `isolet-${name}-`))
    cleanup.defer(() => rmSync(folder, { recursive: true, force: true }))
    Object.assign(env, await start({ folder, cleanup, signal }))
  }
  signal.throwIfAborted()
  const specs = spawn(process.execPath, ['--test', '--test-concurrency=1', ...files], {
    cwd: root,
    env,
    stdio: 'inherit',
  })
  cleanup.defer(() => stopChild(specs, 'SIGTERM'))
  const [status] = await once(specs, 'exit', { signal })
  return status ?? 1
}

const files = process.argv.slice(2)
process.exitCode = await runSpecs(files.length > 0 ? files : ['spec/services/*.spec.ts']).catch((error: Error) => {
  console.error((interruption.signal.reason ?? error).message)
  return 1
})
