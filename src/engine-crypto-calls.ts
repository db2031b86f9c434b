// Answers one execution's calls of `crypto.subtle`, which the guest sends one at a time.

import { createCryptoBridge } from './engine-crypto.ts'
import { repeatableSubtle } from './engine-crypto-replay.ts'
import { now } from './engine-event-loop.ts'
import type { Inbox } from './engine-inbox.ts'
import type { Trace } from './engine-trace.ts'
import type { Posts, Takes } from './shared-bridge.ts'
import { decode } from './shared-codec-decode.ts'
import { encode } from './shared-codec-encode.ts'
import type { Packet } from './shared-codec-format.ts'
import { describeError } from './shared-errors.ts'

export interface CryptoCalls {
  serve: (request: Takes<Posts['crypto']>, limit: number) => void
  /** How long its operations have taken so far, in ms. */
  worked: () => number
  /** Resolves when the operation under way has ended, since nothing can interrupt it. */
  stop: () => Promise<void> | undefined
}

function digest({ text, bytes = new ArrayBuffer(0) }: Packet): string {
  const { createHash } = process.getBuiltinModule('node:crypto')
  return createHash('sha256').update(text).update(new Uint8Array(bytes)).digest('base64')
}

export function createCryptoCalls(inbox: Inbox, trace: Trace): CryptoCalls {
  let bridge: ReturnType<typeof createCryptoBridge> | undefined
  let work: Promise<void> | undefined
  let stopped = false
  let worked = 0

  async function answer({ call, ...packet }: Takes<Posts['crypto']>, limit: number): Promise<void> {
    // Even a refusal waits for the event loop, so that a loop of them cannot hold it.
    await new Promise((resolve) => setImmediate(resolve))
    if (stopped) return
    bridge ??= createCryptoBridge()
    const began = now()
    // A program that asks something else in a replay must not be given the old answer.
    const question = (): string => `crypto ${call} ${digest(packet)}`
    try {
      const { text, bytes } = encode(await bridge(decode(packet), limit, repeatableSubtle(trace, question)), {
        what: 'The result',
        limit,
      })
      inbox.tell('reply', { call, form: 'value', text, bytes })
    } catch (error) {
      inbox.tell('reply', { call, form: 'thrown', text: JSON.stringify(describeError(error)), bytes: undefined })
    }
    worked += now() - began
  }

  return {
    serve(request, limit) {
      work = inbox.expect(answer(request, limit))
    },
    worked: () => worked,
    stop() {
      stopped = true
      return work
    },
  }
}
