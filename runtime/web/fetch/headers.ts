// As on other servers, no name is forbidden here. The caller's side drops those that are not the program's to send.
import { isToken, trimHttp } from '../http-syntax.ts'
import { declareInterface, isObject, requireArguments, toSequence } from '../interface.ts'
import { declarePairIterable, type Pair } from '../pair-iterable.ts'

function toByteString(value: unknown): string {
  const text = `${value}`
  if (/[\u0100-\uffff]/.test(text))
    throw new TypeError('HTTP text can hold only Latin-1 characters. Encode it first, as with encodeURIComponent.')
  return text
}

function toName(given: unknown): string {
  const name = `${given}`
  if (!isToken(name)) throw new TypeError(`${JSON.stringify(name.slice(0, 80))} is not a valid header name.`)
  return name.toLowerCase()
}

function toValue(given: unknown): string {
  const value = trimHttp(toByteString(given))
  if (/[\0\r\n]/.test(value)) throw new TypeError('A header value cannot hold a line break or a null character.')
  return value
}

function toPair(value: unknown): Pair<string> {
  const pair = toSequence(value, 'Each header')
  if (pair.length !== 2) throw new TypeError('Each header must be a pair of a name and a value.')
  return pair.map(toByteString) as Pair<string>
}

function toPairs(init: unknown): Pair<string>[] {
  if (!isObject(init)) throw new TypeError('Headers must be given as an object or as pairs.')
  if ((init[Symbol.iterator] ?? undefined) !== undefined) return toSequence(init, 'The headers').map(toPair)
  const pairs: Pair<string>[] = []
  for (const key of Reflect.ownKeys(init)) {
    if (Reflect.getOwnPropertyDescriptor(init, key)?.enumerable)
      pairs.push([toByteString(key), toByteString(init[key])])
  }
  return pairs
}

/** Sorted by name and combined, as iteration gives them. The list must not be changed. */
export let pairsOf: (headers: Headers) => Pair<string>[]
/** From pairs that are known to be valid. */
export let headersFrom: (pairs: Pair<string>[], immutable?: boolean) => Headers
export let copyHeaders: (headers: Headers) => Headers

export class Headers {
  #values = new Map<string, string[]>()
  #sorted: Pair<string>[] | undefined
  #immutable = false
  declare [Symbol.iterator]: () => Iterator<Pair<string>>

  static {
    pairsOf = (headers) => {
      headers.#sorted ??= [...headers.#values.keys()].sort().flatMap((name) => {
        const values = name === 'set-cookie' ? headers.#values.get(name) : [headers.#get(name)]
        return (values as string[]).map((value): Pair<string> => [name, value])
      })
      return headers.#sorted
    }
    headersFrom = (pairs, immutable = false) => {
      const headers = new Headers()
      for (const [name, value] of pairs) headers.#append(name, value)
      headers.#immutable = immutable
      return headers
    }
    copyHeaders = (headers) => headersFrom(pairsOf(headers), headers.#immutable)
  }

  constructor(init: unknown = undefined) {
    if (init !== undefined) for (const [name, value] of toPairs(init)) this.#append(toName(name), toValue(value))
  }

  #change(): Map<string, string[]> {
    if (this.#immutable)
      throw new TypeError(
        'These headers are immutable. Copy the response first: new Response(response.body, response).',
      )
    this.#sorted = undefined
    return this.#values
  }

  #append(name: string, value: string): void {
    const values = this.#change().get(name)
    if (values) values.push(value)
    else this.#values.set(name, [value])
  }

  #get(name: string): string | null {
    return this.#values.get(name)?.join(name === 'cookie' ? '; ' : ', ') ?? null
  }

  append(...args: [name: unknown, value: unknown]): void {
    requireArguments('append', args.length, 2)
    this.#append(toName(args[0]), toValue(args[1]))
  }

  delete(...args: [name: unknown]): void {
    requireArguments('delete', args.length, 1)
    const name = toName(args[0])
    this.#change().delete(name)
  }

  get(...args: [name: unknown]): string | null {
    requireArguments('get', args.length, 1)
    return this.#get(toName(args[0]))
  }

  getSetCookie(): string[] {
    return [...(this.#values.get('set-cookie') ?? [])]
  }

  has(...args: [name: unknown]): boolean {
    requireArguments('has', args.length, 1)
    return this.#values.has(toName(args[0]))
  }

  set(...args: [name: unknown, value: unknown]): void {
    requireArguments('set', args.length, 2)
    const name = toName(args[0])
    const value = toValue(args[1])
    this.#change().set(name, [value])
  }
}

declareInterface(Headers)
declarePairIterable(Headers, pairsOf)
