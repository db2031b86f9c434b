// Answers one execution's calls of `crypto.subtle`, which the guest sends one at a time.
import { createCryptoBridge } from './engine-crypto.ts'
import type { Inbox } from './engine-inbox.ts'
import type { Posts, Takes } from './shared-bridge.ts'
import { decode } from './shared-codec-decode.ts'
import { encode } from './shared-codec-encode.ts'
import { describeError } from './shared-errors.ts'

interface CryptoCalls {
  serve: (request: Takes<Posts['crypto']>) => void
  /** Resolves when the operation under way has ended, since nothing can interrupt it. */
  stop: () => Promise<void> | undefined
}

export function createCryptoCalls(inbox: Inbox, limit: number): CryptoCalls {
  let bridge: ReturnType<typeof createCryptoBridge> | undefined
  let work: Promise<void> | undefined
  let stopped = false

  async function answer({ call, ...packet }: Takes<Posts['crypto']>): Promise<void> {
    // Even a refusal waits for the event loop, so that a loop of them cannot hold it.
    await new Promise((resolve) => setImmediate(resolve))
    if (stopped) return
    bridge ??= createCryptoBridge(limit)
    try {
      const { text, bytes } = encode(await bridge(decode(packet)), { what: 'The result', limit })
      inbox.tell('reply', { call, form: 'value', text, bytes })
    } catch (error) {
      inbox.tell('reply', { call, form: 'thrown', text: JSON.stringify(describeError(error)), bytes: undefined })
    }
  }

  return {
    serve(request) {
      work = answer(request)
    },
    stop() {
      stopped = true
      return work
    },
  }
}
