// Brings Intl under the guest's memory limit and clock. Its objects are small handles to large ICU structures, and
// charging for those makes V8 collect the dropped ones in time.
import { meter, now } from './core.ts'

/** About what ICU allocates for one object, in bytes. */
const WEIGHTS = { DateTimeFormat: 32_768, Collator: 4096, Segmenter: 4096, RelativeTimeFormat: 4096, PluralRules: 4096 }

type Constructor = new (...args: unknown[]) => object
type Format = (date?: unknown) => string

let tamed = false

/** Given no date, these would read the system's clock and not the guest's. */
function recordFormats({ prototype }: typeof Intl.DateTimeFormat): void {
  const plainFormat = Object.getOwnPropertyDescriptor(prototype, 'format')?.get as (this: unknown) => Format
  const formats = new WeakMap<Format, Format>()
  Object.defineProperty(prototype, 'format', {
    get(): Format | undefined {
      const plain = plainFormat.call(this)
      if (!formats.has(plain)) formats.set(plain, (date) => plain(date === undefined ? now() : date))
      return formats.get(plain)
    },
  })
  const { formatToParts } = prototype
  prototype.formatToParts = function (date) {
    return formatToParts.call(this, date === undefined ? now() : date)
  }
}

export function tameIntl(intl: typeof Intl): typeof Intl {
  if (tamed) return intl
  tamed = true
  recordFormats(intl.DateTimeFormat)
  const constructors = intl as unknown as Record<string, Constructor>
  for (const [name, weight] of Object.entries(WEIGHTS)) {
    const plain = constructors[name] as Constructor
    constructors[name] = plain.prototype.constructor = new Proxy(plain, {
      apply: (target, _, args) => meter(new target(...args), weight),
      construct: (target, args, newTarget) => meter(Reflect.construct(target, args, newTarget), weight),
    })
  }
  const { segment } = intl.Segmenter.prototype
  intl.Segmenter.prototype.segment = function (input) {
    const text = `${input}`
    // ICU keeps a UTF-16 copy of the text.
    return meter(segment.call(this, text), WEIGHTS.Segmenter + 2 * text.length)
  }
  return intl
}
