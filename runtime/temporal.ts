// Has `Temporal.Now` read the guest's clock, on a V8 that has Temporal.
import { now } from './core.ts'

interface Zoned {
  toPlainDateTime: () => unknown
  toPlainDate: () => unknown
  toPlainTime: () => unknown
}

export interface TemporalNamespace {
  Instant: { fromEpochMilliseconds: (ms: number) => { toZonedDateTimeISO: (zone: unknown) => Zoned } }
  Now: Record<string, unknown>
}

export function recordTemporal(temporal: TemporalNamespace): TemporalNamespace {
  const { Instant, Now } = temporal
  const instant = (): ReturnType<typeof Instant.fromEpochMilliseconds> => Instant.fromEpochMilliseconds(now())
  const zoned = (zone: unknown = new Intl.DateTimeFormat().resolvedOptions().timeZone): Zoned =>
    instant().toZonedDateTimeISO(zone)
  Object.assign(Now, {
    instant,
    zonedDateTimeISO: zoned,
    plainDateTimeISO: (zone?: unknown) => zoned(zone).toPlainDateTime(),
    plainDateISO: (zone?: unknown) => zoned(zone).toPlainDate(),
    plainTimeISO: (zone?: unknown) => zoned(zone).toPlainTime(),
  })
  return temporal
}
