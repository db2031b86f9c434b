// The one way into a running guest. The addon runs an isolate's tasks in the order they were queued, each with its
// microtasks, so the order in which inputs pass through here is the order in which the program meets them. That order
// is traced, and a replay holds each input back until its place comes.
import type { Guest } from './engine-isolate.ts'
import type { PastTrace, Trace, TraceEntry } from './engine-trace.ts'
import { type Asks, flatten, gather, type Serves, type Takes, TELLS, type Tells } from './shared-bridge.ts'

/** Inputs that a replay may queue ahead of the guest. Each takes memory that no limit sees. */
const BATCH = 1024

export type Inbox = ReturnType<typeof createInbox>

interface Input {
  entry: TraceEntry
  deliver: () => void
}

interface Replaying {
  inputs: PastTrace['inputs']
  /** Absent once all of them have been delivered. */
  next: TraceEntry | undefined
  /** How many have been delivered since the guest was last seen to keep up. */
  queued: number
  offered: Map<string, Input[]>
  /** The input that `skipMissing` is checking on. */
  doubted?: TraceEntry | undefined
  onReplayed: () => void
}

/** `onInput` is called before each input that is not a replayed one. */
export function createInbox(guest: Guest, trace: Trace, onInput: () => void) {
  const held = new Set<Input>()
  let open = true
  /** How much of the engine's own work will yet end in an input. */
  let expected = 0
  let replaying: Replaying | undefined
  /** The answer to an idle check that was asked early. */
  let ahead: Promise<unknown> | undefined

  function admit({ entry, deliver }: Input): void {
    ahead = undefined
    onInput()
    deliver()
    trace.note(entry)
  }

  function offer(input: Input): void {
    if (open) admit(input)
    else held.add(input)
    if (open || !replaying?.next) return
    const key = JSON.stringify(input.entry)
    replaying.offered.set(key, [...(replaying.offered.get(key) ?? []), input])
    if (replaying.queued < BATCH) advance(replaying)
  }

  function afterGuest(task: () => void): void {
    // It fails only when the isolate is gone.
    ;(ahead ?? guest.query('settle', {})).then(task, () => {})
    ahead = undefined
  }

  /** Holds inputs back until the guest has done everything that it was told. */
  function settle(onSettled: () => void): void {
    open = false
    afterGuest(() => {
      onSettled()
      open = true
      for (const input of held) if (held.delete(input)) admit(input)
    })
  }

  /** Returns false if its source has yet to give it again. */
  function redeliver(entry: TraceEntry, { offered }: Replaying): boolean {
    const kind = entry[0] as keyof Tells
    if (TELLS[kind]?.recorded === 'value') {
      guest.tell(kind, gather(TELLS, entry))
      return true
    }
    const input = offered.get(JSON.stringify(entry))?.shift()
    if (!input) return false
    held.delete(input)
    input.deliver()
    return true
  }

  function advance(replay: Replaying): void {
    while (replay.next) {
      if (!redeliver(replay.next, replay)) return
      replay.next = replay.inputs.next().value
      if (++replay.queued < BATCH) continue
      afterGuest(() => {
        replay.queued = 0
        advance(replay)
      })
      return
    }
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
    tell<Kind extends keyof Tells>(kind: Kind, fields: Takes<Tells[Kind]>): void {
      const list = flatten(TELLS, kind, fields) as TraceEntry
      // The first field is enough to know an input by, when its source gives it again.
      const entry = TELLS[kind].recorded === 'value' ? list : ([kind, list[1]] as TraceEntry)
      offer({ entry, deliver: () => guest.tell(kind, fields) })
    },
    /** For guest code whose end is awaited: the program's entry, or a module's body. `entry` must be unique. */
    run<Result>(entry: TraceEntry, start: () => Promise<Result>): Promise<Result> {
      // Once guest code has started, whatever the engine was doing waits on the guest, and perhaps on its calls.
      const begin = async (): ReturnType<typeof start> => count(-1, start())
      return new Promise((resolve) => offer({ entry, deliver: () => resolve(begin()) }))
    },
    /** Asks now what `checkIdle` would, which saves it waking the guest again if no input comes first. */
    askAhead(): void {
      ahead = open ? guest.query('settle', {}) : undefined
      ahead?.catch(() => {})
    },
    /** Marks work of the engine's that will end in an input. */
    expect: <Result>(work: Promise<Result>): Promise<Result> => count(1, work),
    replay(inputs: PastTrace['inputs'], onReplayed: () => void): void {
      open = false
      ahead = undefined
      replaying = { inputs, next: inputs.next().value, queued: 0, offered: new Map(), onReplayed }
      advance(replaying)
    },
    /** Skips the input that a replay waits for, unless the guest or the engine's own work may yet give it. */
    skipMissing(): void {
      const replay = replaying
      const missing = replay?.next
      if (!missing || expected > 0 || replay.queued >= BATCH || replay.doubted === missing) return
      replay.doubted = missing
      afterGuest(() => {
        replay.doubted = undefined
        if (replay.next !== missing || expected > 0) return
        replay.next = replay.inputs.next().value
        advance(replay)
      })
    },
    isReplaying: (): boolean => replaying !== undefined,
    /** Calls back if the guest turns out to wait for nothing but a reply or a timer. No input passes meanwhile. */
    checkIdle(onIdle: () => void): void {
      if (!open || expected > 0) return
      settle(() => {
        if (expected <= 0 && [...held].every(({ entry }) => entry[0] === 'tick')) onIdle()
      })
    },
  }
}

/** The engine's half of the guest's timers: a single wake-up, which each request replaces. */
export function createTimers(inbox: Inbox) {
  let timer: NodeJS.Timeout | undefined
  let missed = false
  const clear = (): void => clearTimeout(timer)

  const wake: Serves<Asks>['wake'] = ({ delay, tasks, due }) => {
    clear()
    missed = inbox.isReplaying()
    if (missed) return
    const fire = (): void => {
      for (let left = tasks; left > 0; left--) inbox.tell('tick', { due, last: left === 1 })
    }
    if (delay > 0) timer = setTimeout(fire, delay).unref()
    else fire()
  }

  /** During a replay the ticks come from the trace, and no wake-up is set. A last tick makes the guest ask again. */
  const rearm = (): void => void (missed && inbox.tell('tick', { due: 0, last: true }))

  return { wake, rearm, clear }
}
