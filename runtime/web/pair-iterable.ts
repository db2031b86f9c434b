import { declareInterface, INSPECT, type Inspect } from './interface.ts'

export type Pair<Value> = [name: string, value: Value]

/** Gives a class Web IDL's `iterable<name, value>`. Its iterators read by index, so they see changes as they go. */
export function declarePairIterable<Owner extends object, Value>(
  type: { name: string; prototype: Owner },
  pairsOf: (owner: Owner) => Pair<Value>[],
): void {
  class PairIterator extends Iterator<unknown> {
    #owner: Owner
    #pick: (pair: Pair<Value>) => unknown
    #index = 0

    constructor(owner: Owner, pick: (pair: Pair<Value>) => unknown) {
      super()
      // Throws for a receiver of another class.
      pairsOf(owner)
      this.#owner = owner
      this.#pick = pick
    }

    next(): IteratorResult<unknown, undefined> {
      const pair = pairsOf(this.#owner)[this.#index]
      if (!pair) return { value: undefined, done: true }
      this.#index++
      return { value: this.#pick(pair), done: false }
    }
  }
  declareInterface({ name: `${type.name} Iterator`, prototype: PairIterator.prototype })

  const members = {
    entries(this: Owner) {
      return new PairIterator(this, ([name, value]) => [name, value])
    },
    keys(this: Owner) {
      return new PairIterator(this, ([name]) => name)
    },
    values(this: Owner) {
      return new PairIterator(this, ([, value]) => value)
    },
    forEach(this: Owner, callback: unknown, receiver: unknown = undefined): void {
      if (typeof callback !== 'function') throw new TypeError('The callback must be a function.')
      for (const pair of new PairIterator(this, (each) => each) as Iterable<Pair<Value>>)
        Reflect.apply(callback, receiver, [pair[1], pair[0], this])
    },
  }
  function describe(this: Owner, _depth: number, _options: unknown, inspect: Inspect): string {
    const pairs = pairsOf(this).map(([name, value]) => `${inspect(name)} => ${inspect(value)}`)
    return `${type.name} {${pairs.length > 0 ? ` ${pairs.join(', ')} ` : ''}}`
  }
  Object.defineProperties(Object.assign(type.prototype, members), {
    [Symbol.iterator]: { value: members.entries, writable: true, configurable: true },
    [INSPECT]: { value: describe, writable: true, configurable: true },
  })
}
