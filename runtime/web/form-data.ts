import { File, isBlob } from './blob.ts'
import { declareInterface, requireArguments, toScalars } from './interface.ts'
import { declarePairIterable, type Pair } from './pair-iterable.ts'

type Entry = Pair<string | File>

function toEntry(operation: string, args: unknown[]): Entry {
  requireArguments(operation, args.length, 2)
  const [given, value, filename] = args
  const name = toScalars(given)
  if (!isBlob(value)) {
    if (args.length > 2) throw new TypeError('Only a Blob can be given a file name.')
    return [name, toScalars(value)]
  }
  if (value instanceof File && filename === undefined) return [name, value]
  const { type, lastModified } = value as File
  return [name, new File([value], filename === undefined ? 'blob' : filename, { type, lastModified })]
}

function named(operation: string, args: unknown[]): (entry: Entry) => boolean {
  requireArguments(operation, args.length, 1)
  const name = toScalars(args[0])
  return (entry) => entry[0] === name
}

export let entriesOf: (form: FormData) => Entry[]

export class FormData {
  #entries: Entry[] = []

  static {
    entriesOf = (form) => form.#entries
  }

  constructor(form: unknown = undefined) {
    if (form !== undefined) throw new TypeError('FormData takes no argument here. Add its entries with append.')
  }

  append(...args: [name: unknown, value: unknown, filename?: unknown]): void {
    const entry = toEntry('append', args)
    this.#entries.push(entry)
  }

  delete(...args: [name: unknown]): void {
    const matches = named('delete', args)
    this.#entries = this.#entries.filter((entry) => !matches(entry))
  }

  get(...args: [name: unknown]): string | File | null {
    return this.#entries.find(named('get', args))?.[1] ?? null
  }

  getAll(...args: [name: unknown]): (string | File)[] {
    return this.#entries.filter(named('getAll', args)).map(([, value]) => value)
  }

  has(...args: [name: unknown]): boolean {
    return this.#entries.some(named('has', args))
  }

  set(...args: [name: unknown, value: unknown, filename?: unknown]): void {
    const entry = toEntry('set', args)
    const first = this.#entries.findIndex(([name]) => name === entry[0])
    this.#entries = this.#entries.filter(([name]) => name !== entry[0])
    this.#entries.splice(first === -1 ? this.#entries.length : first, 0, entry)
  }
}

declareInterface(FormData)
declarePairIterable(FormData, entriesOf)
