// Hints for text that was put in a template as it is, so that part of it was read as code.

const BACKTICK = 'A backtick in the text ends the template early. Escape each one as \\`, or use a quoted string.'
const PLACEHOLDER = 'In a template, ${ starts JavaScript. Where it is meant as text, escape it as \\${.'
const BACKSLASH = 'In a template, a backslash starts an escape. Write each one that is meant as text as \\\\.'
/** What the shell and other template languages put after `${`. */
const FOREIGN = /^(?:[{#!@*]|\d+[:}]|[\w.]+(?:\[[@*]\]|[:#%^]|,,|\/\/?[^\s\w]|\/[^\s/]*\/|-\}))/
/** The wrapper that a model may put around its whole program. */
const OPENING_FENCE = /^[^`]*?(?:^|\n) *`{3,}/

/** Where the unescaped backticks are. Those of a fence around the program do not count. */
function backticksIn(text: string): number[] {
  const start = OPENING_FENCE.exec(text)?.[0].length ?? 0
  return [...text.matchAll(/\\[\s\S]|`/g)].flatMap(({ 0: token, index }) =>
    token === '`' && index >= start ? index : [],
  )
}

/** Whether the place lies between a backtick that ended a template in mid-sentence and the one that was to match it. */
function isInInlineCode(text: string, at: number, ticks: number[]): boolean {
  const index = ticks.findLastIndex((tick, nth) => nth % 2 === 1 && tick <= at)
  const [closed, reopened] = [ticks[index], ticks[index + 1]]
  if (closed === undefined || reopened === undefined || at > reopened + 1) return false
  if (text.slice(closed - 2, closed + 3).includes('```')) return true
  return /^[\s(]`[^\s;,)\]}][^\n]*$/.test(text.slice(closed - 1, reopened))
}

/** The text from the `${` that is open at this place. */
function placeholderAt(text: string, at: number, ticks: number[]): string | undefined {
  const opens = text.lastIndexOf('${', at)
  const inTemplate = ticks.filter((tick) => tick < opens).length % 2 === 1
  return inTemplate && !/[}\n]/.test(text.slice(opens, at)) ? text.slice(opens + 2, opens + 200) : undefined
}

/** `at` is where the program failed, in `text`. */
export function templateHint(name: string, message: string, text: string, at: number): string | undefined {
  const ticks = backticksIn(text)
  if (ticks.length === 0) return undefined
  const placeholder = placeholderAt(text, at, ticks)
  if (name === 'SyntaxError') {
    const inTemplate = ticks.filter((tick) => tick < at).length % 2 === 1
    if (inTemplate && /escape|octal/i.test(message)) return BACKSLASH
    if (placeholder !== undefined && FOREIGN.test(placeholder)) return PLACEHOLDER
    if (message.includes('Unterminated template'))
      return 'A template is never closed. Close it, and escape each backtick in its text as \\`.'
  } else if (name === 'ReferenceError' && placeholder !== undefined) {
    const opened = ticks.findLast((tick) => tick < at)
    const template = text.slice(
      opened,
      ticks.find((tick) => tick > at),
    )
    // A variable of the shell's, or of a script that the template holds.
    const isScript = /#!\/|\\`|\$[A-Z(]/.test(template)
    const interpolates = /\$\{[a-z]/.test(template)
    if (isScript || placeholder[0] === '{' || (!interpolates && /^[A-Z][A-Z\d_]*[}\-/%]/.test(placeholder)))
      return PLACEHOLDER
  }
  return isInInlineCode(text, at, ticks) ? BACKTICK : undefined
}
