// Reads the files that a config consists of. No message quotes one, since it may hold secrets.
import { readFileSync } from 'node:fs'
import { homedir } from 'node:os'
import { getBOMEncoding } from '@exodus/bytes/encoding-lite.js'
import { type Node, type ParseError, parseTree, printParseErrorCode } from 'jsonc-parser'
import { parse as parseToml, TomlError } from 'smol-toml'
import { parse as parseYaml } from 'yaml'

const CAUSES: Record<string, string> = {
  ENOENT: 'there is no such file',
  EISDIR: 'it is a folder',
  EACCES: 'permission is denied',
  ERR_ENCODING_INVALID_ENCODED_DATA: 'it is not UTF-8. Save it as that',
}

const unreadable = (path: string, reason: string | undefined): Error => new Error(`Could not read ${path}: ${reason}.`)

/** No shell comes between a client and its config, or the command that it starts. */
export const expandHome = (text: string): string => text.replace(/^~(?=$|[\\/])/, homedir)

export function readText(path: string): string {
  try {
    const bytes = readFileSync(path)
    return new TextDecoder(getBOMEncoding(bytes) ?? 'utf-8', { fatal: true }).decode(bytes).replace(/\r\n?/g, '\n')
  } catch (error) {
    const { code = '', message } = error as NodeJS.ErrnoException
    throw unreadable(path, CAUSES[code] ?? message)
  }
}

/** JSON with comments and trailing commas. */
export function readJson(path: string): unknown {
  const text = readText(path)
  function refuse(offset: number, problem: string): never {
    const lines = text.slice(0, offset).split('\n')
    throw unreadable(path, `line ${lines.length}, column ${(lines.at(-1)?.length ?? 0) + 1}: ${problem}`)
  }
  const errors: ParseError[] = []
  const tree = parseTree(text, errors, { allowTrailingComma: true, allowEmptyContent: true })
  for (const { error, offset } of errors) {
    const problem = printParseErrorCode(error).replace(/(?<=.)[A-Z]/g, ' $&')
    const advice = problem.includes('Escape') ? '. Write each backslash twice' : ''
    refuse(offset, `this is not JSON (${problem.toLowerCase()})${advice}`)
  }
  if (!tree) throw unreadable(path, 'it is empty')

  function read({ type, value, children = [], offset, length }: Node): unknown {
    // All that is used of a number is its text, which must stay as it was written: `1.10`, or a long id.
    if (type === 'number') return text.slice(offset, offset + length)
    if (type !== 'object') return type === 'array' ? children.map(read) : value
    const fields = Object.create(null)
    for (const [key, each] of children.map((property) => property.children as [Node, Node])) {
      // Of two equal keys only the last would count, and the first may be the one that withholds a tool.
      if (key.value in fields) refuse(key.offset, `${JSON.stringify(key.value)} is given twice`)
      fields[key.value] = read(each)
    }
    return fields
  }
  return read(tree)
}

export function readToml(path: string): unknown {
  try {
    return parseToml(readText(path))
  } catch (error) {
    if (!(error instanceof TomlError)) throw error
    // The rest of the message quotes the file.
    throw unreadable(path, `line ${error.line}, column ${error.column}: ${error.message.split('\n')[0]}`)
  }
}

/** An OpenAPI document. */
export function readDocument(path: string): object {
  const text = readText(path)
  try {
    // YAML would read JSON too, but takes many seconds over a large API.
    return /\.json$/i.test(path) ? JSON.parse(text) : parseYaml(text, { merge: true, maxAliasCount: -1 })
  } catch (error) {
    throw unreadable(path, (error as Error).message.split(/:?\n/)[0])
  }
}
