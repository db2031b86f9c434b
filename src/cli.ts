#!/usr/bin/env node
// The `isolet` command. Standard output may carry a protocol, so logs go to standard error.
import { readFileSync } from 'node:fs'

// Not `console.error`, which would colour the line and read a server's `%s` as its own.
const log = (line: string): void => void process.stderr.write(`isolet: ${line}\n`)
// Whoever read the log may be gone, and a command must still stop its servers or keep its workers.
process.stderr.on('error', () => {})

/** Each exports `HELP` and `main`, which throws an error whose message is meant for the person at the terminal. */
const COMMANDS = {
  mcp: { summary: 'Serves the servers of an MCP config file in code mode', load: () => import('./cli-mcp.ts') },
  login: { summary: 'Signs in to the remote servers of an MCP config file', load: () => import('./cli-login.ts') },
  worker: { summary: "Lends this machine's workers to sandboxes elsewhere", load: () => import('./cli-worker.ts') },
}

const HELP = `Usage: isolet <command> [options]

${Object.entries(COMMANDS)
  .map(([name, { summary }]) => `  ${name.padEnd(8)}${summary}`)
  .join('\n')}

isolet <command> --help lists a command's options. isolet --version prints the version.`

async function main(words: string[]): Promise<void> {
  const [name = '', ...args] = words
  const { version, engines } = JSON.parse(readFileSync(new URL('../package.json', import.meta.url), 'utf8'))
  // Clients often start a command with another Node than the terminal has.
  if (Number.parseInt(process.versions.node, 10) < Number(engines.node.replace('>=', '')))
    throw new Error(
      `It needs Node ${engines.node}, but ${process.execPath} is ${process.version}. Start it with a newer one: /path/to/node ${process.argv[1]} …`,
    )
  const command = Object.hasOwn(COMMANDS, name) ? await COMMANDS[name as keyof typeof COMMANDS].load() : undefined
  if (words.includes('--help') || words.includes('-h')) console.log(command?.HELP ?? HELP)
  else if (words.includes('--version') || words.includes('-v')) console.log(version)
  else if (command) await command.main(args, log, version)
  else throw new Error(`${name ? `There is no command "${name}".` : 'Name a command.'}\n\n${HELP}`)
}

main(process.argv.slice(2)).catch((error: Error) => {
  log(error.message)
  process.exit(1)
})
