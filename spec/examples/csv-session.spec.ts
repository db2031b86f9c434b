import assert from 'node:assert/strict'
import { execFile } from 'node:child_process'
import { join } from 'node:path'
import { it } from 'node:test'
import { promisify } from 'node:util'

it('has an example that reads a large file once, across a spin and a restart', async () => {
  const example = join(import.meta.dirname, '../../docs-site/examples/csv-session.ts')
  const { stdout } = await promisify(execFile)(process.execPath, ['--no-warnings', example], { timeout: 90_000 })
  function total(first, stride) {
    let sum = 0
    for (let id = first; id < 273_000; id += stride) sum += 100 + (id % 997)
    return sum
  }
  assert.deepEqual(stdout.trimEnd().split('\n'), [
    'Reading the file',
    'kept: 273000',
    'rolled-back: TIMEOUT',
    `kept: ${JSON.stringify(['North', 'South', 'East', 'West'].map((name, first) => [name, total(first, 4)]))}`,
    'Restarting',
    `kept: ${total(7, 9000)}`,
  ])
})
