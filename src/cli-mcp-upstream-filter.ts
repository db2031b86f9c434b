// Which of a server's tools its entry lets through.
import { providerName } from './agent-names.ts'
import type { Entry } from './cli-mcp-config-entry.ts'

/** The tools that a name in a list stands for: the server's own spelling, else a program's. `*` stands for any text. */
function meantBy(pattern: string, names: string[]): string[] {
  if (names.includes(pattern)) return [pattern]
  const parts = pattern.split('*').map((part) => part.replace(/[\\^$.+?()[\]{}|]/g, '\\$&'))
  const whole = new RegExp(`^${parts.join('.*')}$`, 's')
  return names.filter((name) => whole.test(name) || whole.test(providerName(name)))
}

export function filterTools<Tool>(
  tools: Map<string, Tool>,
  { include, exclude }: Entry,
  warn: (message: string) => void,
): Map<string, Tool> {
  const names = [...tools.keys()]
  function matches(pattern: string): string[] {
    const meant = meantBy(pattern, names)
    if (meant.length === 0) warn(`Its entry names the tool ${JSON.stringify(pattern)}, which it does not have.`)
    return meant
  }
  const [included, excluded] = [new Set(include?.flatMap(matches) ?? names), new Set(exclude.flatMap(matches))]
  return new Map([...tools].filter(([name]) => included.has(name) && !excluded.has(name)))
}
