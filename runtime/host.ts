// The guest's only two ways out. Both are plain functions held in this closure; no global leads to them.
import { min, Native } from '../src/shared-intrinsics.ts'
import type { GuestSettings } from '../src/shared-protocol.ts'

export type Post = (
  kind: string,
  first?: unknown,
  text?: string,
  bytes?: ArrayBuffer,
  provider?: string,
  tool?: string,
) => void
/** Answers `[value]`, the text of what went wrong, or nothing if the host must be asked again later. */
export type Ask = (
  service: string,
  first?: unknown,
  second?: unknown,
  third?: unknown,
) => [unknown] | string | undefined

/** In ms. */
const LONGEST_PAUSE = 16

const { wait } = Atomics
const Cells = Int32Array
let SharedBuffer: SharedArrayBufferConstructor
let cell: Int32Array | undefined
let hostAsk: Ask

/** Sends a message and does not wait. Nothing slows it down, so every use must be bounded. */
export let post: Post

/** The run's settings; there from just before its program starts. */
export let settings: GuestSettings

export function connect(givenPost: Post, givenAsk: Ask): void {
  post = givenPost
  hostAsk = givenAsk
  SharedBuffer = globalThis.SharedArrayBuffer
}

export function configure(given: GuestSettings): void {
  settings = given
}

/** Blocks this thread without spinning. */
export function pause(ms: number): void {
  cell ??= new Cells(new SharedBuffer(4))
  wait(cell, 0, 0, ms)
}

/** Calls a service on the engine's side and waits. Arguments are copied, so measure them first. */
export function ask<Answer>(service: string, first?: unknown, second?: unknown, third?: unknown): Answer {
  let answer = hostAsk(service, first, second, third)
  for (let ms = 1; answer === undefined; ms = min(2 * ms, LONGEST_PAUSE)) {
    pause(ms)
    answer = hostAsk(service, first, second, third)
  }
  if (typeof answer === 'string') throw new Native.TypeError(answer)
  return answer[0] as Answer
}
