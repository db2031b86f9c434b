// The one way into a running guest. The addon runs an isolate's tasks in the order they were queued, each with its
// microtasks, so the order in which inputs pass through here is the order in which the program meets them. That order
// is traced, and a replay holds each input back until its place comes.
import type { Guest } from './engine-isolate.ts'
import type { Entry, Trace } from './engine-trace.ts'
import { flatten, gather, TELLS, type Tells } from './shared-bridge.ts'

export interface Inbox {
  tell: Guest['tell']
  /** For guest code whose end is awaited: the program's entry, or a module's body. `entry` must be unique. */
  run: <Result>(entry: Entry, start: () => Promise<Result>) => Promise<Result>
  /** Marks work of the engine's that will end in an input. */
  expect: <Result>(work: Promise<Result>) => Promise<Result>
  /** Starts on the inputs that were traced before. */
  replay: (inputs: Entry[], onReplayed: () => void) => void
  isReplaying: () => boolean
  /** Calls back if the guest turns out to wait for nothing but a reply or a timer. No input passes meanwhile. */
  checkIdle: (onIdle: () => void) => void
}

interface Input {
  entry: Entry
  deliver: () => void
}

const recordedOf = (kind: string): string | undefined =>
  Object.hasOwn(TELLS, kind) ? TELLS[kind as keyof Tells].recorded : undefined

/** `onInput` is called before each input that is not a replayed one. */
export function createInbox(guest: Guest, trace: Trace, onInput: () => void): Inbox {
  const held = new Set<Input>()
  let open = true
  let expected = 0
  let replaying: { inputs: Entry[]; next: number; offered: Map<string, Input[]>; onReplayed: () => void } | undefined

  function admit({ entry, deliver }: Input): void {
    onInput()
    trace.note(entry)
    deliver()
  }

  function offer(input: Input): void {
    if (open) {
      admit(input)
      return
    }
    held.add(input)
    if (!replaying || replaying.next > replaying.inputs.length) return
    const key = JSON.stringify(input.entry)
    replaying.offered.set(key, [...(replaying.offered.get(key) ?? []), input])
    advance(replaying)
  }

  /** Holds inputs back until the guest has done everything that it was told. */
  function settle(onSettled: () => void): void {
    open = false
    const reopen = (): void => {
      onSettled()
      open = true
      for (const input of held) if (held.delete(input)) admit(input)
    }
    // It fails only when the isolate is gone.
    guest.query('settle', {}).then(reopen, () => {})
  }

  function advance(replay: NonNullable<typeof replaying>): void {
    for (let entry = replay.inputs[replay.next]; entry; entry = replay.inputs[++replay.next]) {
      if (recordedOf(entry[0]) === 'value') {
        guest.tell(entry[0] as keyof Tells, gather(TELLS, entry))
        continue
      }
      const input = replay.offered.get(JSON.stringify(entry))?.shift()
      if (!input) return
      held.delete(input)
      input.deliver()
    }
    replay.next++
    settle(() => {
      replaying = undefined
      replay.onReplayed()
    })
  }

  async function count<Result>(change: number, work: Promise<Result>): Promise<Result> {
    expected += change
    try {
      return await work
    } finally {
      expected -= change
    }
  }

  return {
    tell(kind, fields) {
      const list = flatten(TELLS, kind, fields) as Entry
      // The first field is enough to know an input by, when its source gives it again.
      const entry = TELLS[kind].recorded === 'value' ? list : ([kind, list[1]] as Entry)
      offer({ entry, deliver: () => guest.tell(kind, fields) })
    },
    run(entry, start) {
      // Once guest code has started, whatever the engine was doing waits on the guest, and perhaps on its calls.
      const begin = async (): ReturnType<typeof start> => count(-1, start())
      return new Promise((resolve) => offer({ entry, deliver: () => resolve(begin()) }))
    },
    expect: (work) => count(1, work),
    replay(inputs, onReplayed) {
      open = false
      replaying = { inputs, next: 0, offered: new Map(), onReplayed }
      advance(replaying)
    },
    isReplaying: () => replaying !== undefined,
    checkIdle(onIdle) {
      if (!open || expected > 0) return
      settle(() => {
        if (expected <= 0 && [...held].every(({ entry }) => entry[0] === 'tick')) onIdle()
      })
    },
  }
}
