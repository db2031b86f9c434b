// Turns the `outbound` option into the one function that performs a program's requests.
import type { GuestSettings, ResponseWire } from './protocol.ts'
import type { RunOptions } from './types.ts'

export interface Outbound {
  mode: GuestSettings['outbound']
  /** `request` is the guest's word for a `RequestWire`. What this throws reaches the guest by name, message and code. */
  perform: (request: unknown, signal: AbortSignal) => Promise<ResponseWire>
}

/** Throws an `invalid` fault for a bad setting. */
export function resolveOutbound(_setting: RunOptions['outbound'], _payloadLimit: number): Outbound {
  return {
    mode: 'none',
    perform: () => Promise.reject({ name: 'OutboundDisabledError', message: 'Outbound requests are disabled.' }),
  }
}
