// Checks a run's modules, `input` and `files`, and turns them into the text that crosses to the engine. All three travel as
// entries of the module list, so they are sent, cached and stored alike.
import { admit } from './call-payload.ts'
import { isRecord } from './options-rules.ts'
import { encode } from './shared-codec-encode.ts'
import type { Packet } from './shared-codec-format.ts'
import { asFault, invalid, tooLarge } from './shared-errors.ts'
import { bytesOf } from './shared-intrinsics.ts'
import type { GuestSettings, ModuleKind, ModuleSpec } from './shared-protocol.ts'
import { FILE_PREFIX, fileNameProblem, INPUT_NAME, isAttachment, normalizeSpecifier } from './shared-specifier.ts'
import type { ModuleEntry, RunOptions } from './types-core.ts'

/** In order of precedence, for an entry that has several. */
const KINDS: ModuleKind[] = ['js', 'cjs', 'json', 'text', 'data']

export const isBytes = (value: unknown): value is ArrayBuffer | ArrayBufferView =>
  ArrayBuffer.isView(value) || Object.prototype.toString.call(value) === '[object ArrayBuffer]'

function jsonText(value: unknown, options: { what: string; limit: number; strict?: true }): string {
  try {
    return encode(value, { ...options, inline: true }).text
  } catch (error) {
    throw asFault(error, ({ message }) => invalid(message))
  }
}

function base64Of(value: ArrayBuffer | ArrayBufferView): string {
  const { buffer, byteOffset, length } = bytesOf(value)
  return Buffer.from(buffer, byteOffset, length).toString('base64')
}

/** Throws a fault for a bad entry, or once the code and modules together pass `limit` bytes. */
export function packModules(code: string, modules: Record<string, ModuleEntry>, limit: number): ModuleSpec[] {
  const spelled = new Map<string, string>()
  let room = limit
  function charge(contents: string | Uint8Array): void {
    room -= contents.length > room ? contents.length : Buffer.byteLength(contents)
    if (room < 0) throw tooLarge('The code with its modules', limit)
  }

  charge(code)
  return Object.entries(modules).map(([key, given]) => {
    const name = normalizeSpecifier(key)
    if (!name) throw invalid(`The module key "${key}" names nothing. Give it a file or package name.`)
    const rival = spelled.get(name)
    if (rival !== undefined)
      throw invalid(`The module keys "${rival}" and "${key}" are the same name. Keep one.`, 'ModuleKeyCollisionError')
    spelled.set(name, key)

    const entry: Record<string, unknown> = typeof given === 'string' ? { js: given } : isRecord(given) ? given : {}
    const kind = KINDS.find((each) => Object.hasOwn(entry, each) && entry[each] !== undefined)
    const refuse = (message: string) => invalid(message, 'UnsupportedModuleKindError')
    if (!kind) throw refuse(`The module "${key}" must be a string, or have one of ${KINDS.join(', ')}.`)
    const value = kind === 'json' ? jsonText(entry.json, { what: `The module "${key}"`, limit }) : entry[kind]
    if (kind === 'data' && isBytes(value)) {
      charge(bytesOf(value))
      return [name, kind, base64Of(value)]
    }
    if (kind === 'data' || typeof value !== 'string')
      throw refuse(`The ${kind} of the module "${key}" must be ${kind === 'data' ? 'bytes' : 'a string'}.`)
    charge(value)
    return [name, kind, value]
  })
}

/** A program that says neither word is spared the modules' journey, unless it can call what an earlier one saved. */
export const modulesFor = (code: string, modules: ModuleSpec[], { inSession }: GuestSettings): ModuleSpec[] =>
  inSession || /import|require/.test(code) ? modules : modules.filter(isAttachment)

export const packInput = (input: unknown, limit: number): ModuleSpec[] =>
  input === undefined ? [] : [[INPUT_NAME, 'json', jsonText(input, { what: 'The input', limit, strict: true })]]

/** The first entry, which has no path, grants the file system. Throws a fault for a bad path or too many bytes. */
export function packFiles(files: RunOptions['files'], limit: number): ModuleSpec[] {
  if (!files) return []
  const keys = new Map<string, string>()
  const refuse = (key: string, problem: string) => invalid(`The file path ${JSON.stringify(key)} ${problem}.`)
  let size = 0
  const specs = Object.entries(files).map(([key, contents]): ModuleSpec => {
    const path = normalizeSpecifier(key.toWellFormed())
    const problem = path ? fileNameProblem(path) : 'is empty'
    if (problem) throw refuse(key, problem)
    if (path === 'tmp' || /\/\.{0,2}$/.test(key)) throw refuse(key, 'names a folder')
    if (keys.has(path)) throw refuse(key, `is the same as ${JSON.stringify(keys.get(path))}`)
    if (typeof contents !== 'string' && !isBytes(contents))
      throw refuse(key, 'must have a string or bytes as its value')
    keys.set(path, key)
    size += Buffer.byteLength(path) + (typeof contents === 'string' ? Buffer.byteLength(contents) : contents.byteLength)
    if (size > limit) throw tooLarge(`The files option, up to ${JSON.stringify(key)},`, limit)
    return typeof contents === 'string'
      ? [FILE_PREFIX + path, 'text', contents]
      : [FILE_PREFIX + path, 'data', base64Of(contents)]
  })
  for (const [path, key] of keys) {
    for (const { index } of path.matchAll(/\//g)) {
      const file = keys.get(path.slice(0, index))
      if (file) throw refuse(file, `names both a file and a folder of ${JSON.stringify(key)}`)
    }
  }
  return [[FILE_PREFIX, 'text', ''], ...specs]
}

/** The caller joins these paths to a folder, so the guest's word is not taken for them. */
export function readWrittenFiles(packet: Packet, limit: number): Record<string, Uint8Array | null> {
  const changes = admit(packet, 'What the program wrote to files', limit) as [string, Uint8Array | null][]
  for (const [path, bytes] of changes) {
    const isSafe = typeof path === 'string' && path && path === normalizeSpecifier(path) && !fileNameProblem(path)
    if (!isSafe || !(bytes === null || bytes instanceof Uint8Array))
      throw new TypeError('The program broke its file system.')
  }
  return Object.fromEntries(changes)
}
