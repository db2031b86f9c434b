// The guest's only two ways out. Both are plain functions held in this closure; no global leads to them.
import { Native } from '../src/intrinsics.ts'
import type { GuestSettings } from '../src/protocol.ts'

export type Post = (
  kind: string,
  first?: unknown,
  text?: string,
  bytes?: ArrayBuffer,
  provider?: string,
  tool?: string,
) => void
/** Answers `[value]`, or the text of what went wrong. */
export type Ask = (service: string, first?: unknown, second?: unknown, third?: unknown) => [unknown] | string

let hostAsk: Ask

/** Sends a message and does not wait. Nothing slows it down, so every use must be bounded. */
export let post: Post

/** The run's settings; there from just before its program starts. */
export let settings: GuestSettings

export function connect(givenPost: Post, givenAsk: Ask): void {
  post = givenPost
  hostAsk = givenAsk
}

export function configure(given: GuestSettings): void {
  settings = given
}

/** Calls a service on the engine's side and waits. Arguments are copied, so measure them first. */
export function ask<Answer>(service: string, first?: unknown, second?: unknown, third?: unknown): Answer {
  const answer = hostAsk(service, first, second, third)
  if (typeof answer === 'string') throw new Native.TypeError(answer)
  return answer[0] as Answer
}
