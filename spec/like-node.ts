import assert from 'node:assert/strict'
import { useSandbox } from './support.ts'

/** What `action` gives, or the name of what it throws. Programs passed to `likeNode` receive it as their argument. */
function attempt(action) {
  const named = (error) => `${error instanceof DOMException ? 'DOMException ' : ''}${error.name}`
  try {
    const value = action()
    return value instanceof Promise ? value.catch(named) : value
  } catch (error) {
    return named(error)
  }
}

/** A sandbox for the enclosing suite, and the means to run a function in it and in this process. */
export function useNodeAsReference(options = {}) {
  const guest = useSandbox(options)
  const inGuest = (program, input = undefined, more = {}) =>
    guest.result(`async () => (${program})(${attempt}, ${JSON.stringify(input)})`, more)
  return {
    ...guest,
    inGuest,
    /** Asserts that both give the same, and returns it. */
    async likeNode(program, input = undefined) {
      const actual = await inGuest(program, input)
      assert.deepEqual(actual, await program(attempt, input))
      return actual
    },
  }
}
