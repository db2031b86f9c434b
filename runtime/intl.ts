// Intl's objects are small handles to large ICU structures. Charging for those makes V8 collect the dropped ones in time.
import { meter } from './core.ts'

/** About what ICU allocates for one object, in bytes. */
const WEIGHTS = { DateTimeFormat: 32_768, Collator: 4096, Segmenter: 4096, RelativeTimeFormat: 4096, PluralRules: 4096 }

type Constructor = new (...args: unknown[]) => object

let metered = false

export function meterIntl(intl: typeof Intl): typeof Intl {
  if (metered) return intl
  metered = true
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
