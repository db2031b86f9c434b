// The guest's only source of the time. It notes each reading, so that a replay can be given the same ones.
import { define, Native, now as systemNow } from '../src/shared-intrinsics.ts'

/** Characters of readings that a long computation may gather before they are handed over. */
const KEPT = 16_384

const { construct } = Reflect
const Doubles = Float64Array
/** Pairs of a value and how often it is yet to be read. */
let past: Float64Array | undefined
let pastAt = 0
let handOver: ((readings: string) => void) | undefined
let gathered = ''
let latest = 0
let count = 0

/** `onReadings` is absent where nothing is recorded. */
export function startClock(replayed: ArrayBuffer | undefined, onReadings: typeof handOver): void {
  past = replayed && new Doubles(replayed)
  handOver = onReadings
  pastAt = count = 0
  gathered = ''
}

export function flushReadings(): void {
  if (count === 0) return
  // First, because it throws when the stack is nearly full; the readings then stay.
  handOver?.(`${gathered}${latest},${count}`)
  gathered = ''
  count = 0
}

function replay(readings: Float64Array): number {
  const value = readings[pastAt] as number
  if (--(readings[pastAt + 1] as number) > 0) return value
  pastAt += 2
  if (readings[pastAt] === undefined) past = undefined
  return value
}

export function now(): number {
  if (past) return replay(past)
  const read = systemNow()
  if (!handOver) return read
  if (gathered.length > KEPT) flushReadings()
  if (read !== latest && count > 0) {
    gathered += `${latest},${count},`
    count = 0
  }
  latest = read
  count++
  return read
}

/** `Date` reads the system's clock in three ways, of which `Date.now` is one. */
export function installDate(): void {
  const { Date: PlainDate } = Native
  const { toString: show } = PlainDate.prototype
  const { apply } = Reflect
  const handler: ProxyHandler<DateConstructor> = Object.create(null)
  handler.apply = () => apply(show, new PlainDate(now()), [])
  handler.construct = (target, args, newTarget) =>
    construct(target, args.length > 0 ? args : [now()], newTarget === Recorded ? target : newTarget)
  const Recorded = new Proxy(PlainDate, handler)
  define(PlainDate, 'now', { now: (): number => now() }.now, false)
  define(PlainDate.prototype, 'constructor', Recorded, false)
  define(globalThis, 'Date', Recorded, false)
}
