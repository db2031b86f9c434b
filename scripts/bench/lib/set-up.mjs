import { execSync } from 'node:child_process'
import { existsSync } from 'node:fs'
import { join } from 'node:path'

/** Installs the peers, which stay out of the project's own install, and bundles what the workloads load. @returns {void} */
export function setUp() {
  const options = { cwd: join(import.meta.dirname, '..'), stdio: ['ignore', 2, 2] }
  // Not `npm ci`, which refuses a lockfile that lacks a peer's binaries for other platforms.
  if (!existsSync(join(options.cwd, 'node_modules/.package-lock.json'))) execSync('npm install --no-save', options)
  execSync('npm run --silent build', options)
}
