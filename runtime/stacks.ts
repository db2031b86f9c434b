// Keeps our own frames out of the stacks that a program reads. They move with every release, so a stored run that had
// passed a stack to a tool would no longer replay.
import { define, indexOf, slice } from '../src/shared-intrinsics.ts'

/** While V8 is in here, it formats the stack as it would without us. */
function prepareStackTrace({ stack }: { stack?: unknown }): unknown {
  if (typeof stack !== 'string') return stack
  let kept = ''
  for (let start = 0, end = 0; start < stack.length; start = end) {
    end = indexOf(stack, '\n', start + 1)
    if (end === -1) end = stack.length
    const line = slice(stack, start, end)
    const isOurs = slice(line, 0, 8) === '\n    at ' && (indexOf(line, '(isolet:') > 0 || indexOf(line, ' isolet:') > 0)
    if (!isOurs) kept += line
  }
  return kept
}

export function tameStacks(): void {
  // Deep enough to get from inside a library back to the program's own line.
  define(Error, 'stackTraceLimit', 30)
  define(Error, 'prepareStackTrace', prepareStackTrace, false)
}
