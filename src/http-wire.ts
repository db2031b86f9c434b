// Requests and responses as data, on the caller's side.
import type { RequestWire } from './protocol.ts'

/** Reads the body, and throws a `tooLarge` fault as soon as it passes `limit`. `signal` gives the read up. */
export async function requestToWire(_request: Request, _limit: number, _signal: AbortSignal): Promise<RequestWire> {
  throw new TypeError('Not built yet.')
}

/** Validates what a guest's handler answered. Throws a `TypeError` that names what is wrong. */
export function responseFromWire(_wire: unknown): Response {
  throw new TypeError('Not built yet.')
}
