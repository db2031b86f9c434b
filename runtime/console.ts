import { bareRecord, define, Native, slice, stringify } from '../src/shared-intrinsics.ts'
import { LINE_COST } from '../src/shared-limits.ts'
import type { LogLevel } from '../src/shared-protocol.ts'
import { ask, pause, settings } from './bridge.ts'
import { now } from './clock.ts'
import { load } from './loader.ts'

const formatter = (): typeof import('./inspect.ts') => load('inspect')

let room = 0
let full = false
let indent = ''
let emptied = false

/** Starts a run or an invocation, each with a limit of its own. */
export function openConsole(): void {
  room = settings.consoleLimit
  full = emptied = false
}

export function closeConsole(): void {
  full = true
  indent = ''
}

/** Returns once the line has left the worker, so that no kill can lose it. */
function send(level: LogLevel, text: string): void {
  for (let backlog = ask('log', { level, line: text }); backlog; backlog = ask('backlog', {})) pause(1)
}

/** Only the first is told, and the program is not charged for it. */
export function warnOfEmptied(warning: string): void {
  if (!emptied) send('warn', slice(warning, 0, 1000))
  emptied = true
}

function format(args: unknown[]): string {
  const plain = settings.consoleFormat === 'string'
  if (!plain && !(args.length === 1 && typeof args[0] === 'string')) return formatter().format(args, room)
  let text = ''
  for (let i = 0; i < args.length; i++) text += (i ? ' ' : '') + Native.String(args[i])
  return text
}

export function writeLog(level: LogLevel, args: unknown[]): void {
  if (full) return
  const body = format(args)
  const text = indent && body.length <= room ? indent + body.replaceAll('\n', `\n${indent}`) : body
  const cost = text.length > room ? Infinity : LINE_COST + stringify(text).length
  if (full) return
  room -= cost
  full = room < 0
  if (!full) send(level, text)
  else
    send('warn', `Console output reached its consoleLimit of ${settings.consoleLimit} bytes; later lines were dropped.`)
}

/** Under the `string` format, only `log`, `warn` and `error` write. */
const speaks = (): boolean => settings.consoleFormat !== 'string' && !full

function say(level: LogLevel, args: unknown[]): void {
  if (speaks()) writeLog(level, args)
}

function group(...args: unknown[]): void {
  if (args.length > 0) say('log', args)
  if (speaks()) indent += '  '
}

export function installConsole(): void {
  const counts = bareRecord<number>()
  const starts = bareRecord<number>()
  const elapsed = (label: string, args: unknown[]): void => {
    const start = starts[label]
    if (start === undefined) say('warn', [`No timer is named '${label}'.`])
    else say('log', ['%s', `${label}: ${now() - start}ms`, ...args])
  }
  const silent = (): void => {}
  const methods = {
    log: (...args: unknown[]) => writeLog('log', args),
    warn: (...args: unknown[]) => writeLog('warn', args),
    error: (...args: unknown[]) => writeLog('error', args),
    info: (...args: unknown[]) => say('log', args),
    debug: (...args: unknown[]) => say('log', args),
    dirxml: (...args: unknown[]) => say('log', args),
    trace: (...args: unknown[]) => say('log', ['Trace:', ...args]),
    dir: (item?: unknown) => say('log', ['%O', item]),
    table(rows?: unknown, columns?: unknown) {
      if (speaks()) writeLog('log', [formatter().table(rows, columns, room)])
    },
    assert(condition?: unknown, ...args: unknown[]) {
      if (!condition && speaks())
        writeLog('error', [args.length > 0 ? `Assertion failed: ${format(args)}` : 'Assertion failed'])
    },
    count(label: unknown = 'default') {
      const name = `${label}`
      counts[name] = (counts[name] ?? 0) + 1
      say('log', [`${name}: ${counts[name]}`])
    },
    countReset(label: unknown = 'default') {
      delete counts[`${label}`]
    },
    time(label: unknown = 'default') {
      starts[`${label}`] ??= now()
    },
    timeLog: (label: unknown = 'default', ...args: unknown[]) => elapsed(`${label}`, args),
    timeEnd(label: unknown = 'default') {
      const name = `${label}`
      elapsed(name, [])
      delete starts[name]
    },
    group,
    groupCollapsed: group,
    groupEnd() {
      indent = indent.slice(2)
    },
    clear: silent,
    profile: silent,
    profileEnd: silent,
    timeStamp: silent,
  }
  // The standard gives the namespace an empty prototype of its own.
  const namespace = Object.assign(Object.create({}), methods)
  Object.defineProperty(namespace, Symbol.toStringTag, { value: 'console', configurable: true })
  define(globalThis, 'console', namespace, false)
}
