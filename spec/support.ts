import assert from 'node:assert/strict'
import { execFile, spawnSync } from 'node:child_process'
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { after, describe } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { promisify } from 'node:util'
import { createSandbox } from '../src/index.ts'

/** A sandbox for the enclosing suite, with shorthands for the two usual outcomes. */
export function useSandbox(options = {}) {
  const sandbox = createSandbox({ timeout: 20_000, ...options })
  after(sandbox.close)
  const run = (code, more = {}) => sandbox.execute({ code, ...more })
  return {
    sandbox,
    run,
    /** The result of a run that must succeed. */
    async result(code, more = {}) {
      const outcome = await run(code, more)
      assert.equal(outcome.error, undefined, outcome.failure?.stack)
      return outcome.result
    },
    /** The failure of a run that must fail, with its `error` and `logs`. */
    async failure(code, more = {}) {
      const { failure, error, logs, result } = await run(code, more)
      assert.ok(failure, `expected a failure, got ${String(result)}`)
      return { ...failure, error, logs }
    },
  }
}

/** Declares a suite once for each isolation mode. It is for behaviour that depends on the pipe, or on a kill. */
export function inBothModes(title, declare, options = {}) {
  for (const isolation of ['process', 'inline']) {
    describe(`${title} (${isolation})`, () => declare({ isolation, ...useSandbox({ isolation, ...options }) }))
  }
}

/** Run options that grant `tools` under the name `tools`. */
export const withTools = (tools, more = {}) => ({ providers: [{ name: 'tools', tools }], ...more })

/** Waits for something that another process brings about. */
export async function until(condition, limit = 15_000) {
  for (const end = Date.now() + limit; !(await condition()); await sleep(5)) {
    assert.ok(Date.now() < end, `still waiting for ${condition}`)
  }
}

/** Whether a process exists and is more than a zombie. */
export function isAlive(pid) {
  const { stdout } = spawnSync('ps', ['-o', 'stat=', '-p', String(pid)], { encoding: 'utf8' })
  return /^\s*[^Z\s]/.test(stdout)
}

/** Runs a module in a Node of its own, with `createSandbox` in scope. */
export function runScript(body, { node = process.execPath, entry = '../dist/index.js', ...options } = {}) {
  const source = `import { createSandbox } from ${JSON.stringify(new URL(entry, import.meta.url))}\n${body}`
  return promisify(execFile)(node, ['--input-type=module', '-e', source], { timeout: 60_000, ...options })
}

/** A tool that waits until the spec lets it answer. */
export function gate() {
  const entered = Promise.withResolvers()
  const opened = Promise.withResolvers()
  const tool = () => {
    entered.resolve()
    return opened.promise
  }
  return { tool, entered: entered.promise, open: opened.resolve }
}

let scratch: string

/** A folder that lasts as long as the process. */
export function scratchFolder() {
  if (!scratch) {
    scratch = mkdtempSync(join(tmpdir(), 'isolet-'))
    process.on('exit', () => rmSync(scratch, { recursive: true }))
  }
  return scratch
}

/** A shell script to use as `nodePath`. */
export function fakeNode(name, body) {
  const path = join(scratchFolder(), name)
  writeFileSync(path, `#!/bin/sh\n${body}\n`, { mode: 0o755 })
  return path
}

/** A line for `runScript` that makes V8 collect garbage after Node has unloaded its addons. */
export const COLLECT_AT_EXIT =
  "process.on('exit', () => (globalThis.kept = Array.from({ length: 80 }, () => new ArrayBuffer(1e6))))"
