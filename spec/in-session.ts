import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'

export const SPIN = 'for (;;) {}'
/** Run options under which a spin is soon over. */
export const BRIEFLY = { timeout: 150 }

/** Shorthands for one session, by default a new one. `grant` goes with each of its programs. */
export function sessionOn(sandbox, grant = {}, session = randomUUID()) {
  const run = (code, more = {}) => sandbox.execute({ code, session, ...grant, ...more })
  return {
    session,
    run,
    /** The result of a program that must succeed. */
    async result(code, more = {}) {
      const { result, error, state } = await run(code, more)
      assert.deepEqual([error, state], [undefined, 'kept'], `${error}\n${code}`)
      return result
    },
    /** The `code` and `state` of a program's outcome. */
    async ending(code, more = {}) {
      const { failure, state } = await run(code, more)
      return [failure?.code, state]
    },
    /** Costs the session its isolate, so that the next program has it rebuilt. */
    async rollBack() {
      const stop = new AbortController()
      const { state } = await run(`console.log(); ${SPIN}`, { signal: stop.signal, onLog: () => stop.abort() })
      assert.equal(state, 'rolled-back')
    },
    /** The same session, as another sandbox sees it. */
    on: (other) => sessionOn(other, grant, session),
  }
}
