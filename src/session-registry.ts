// A sandbox's sessions, by name. The programs of each wait in one line. Only a session that has a program or an
// isolate is held here; the rest are in the store alone.
import { aborted, onAbort } from './run-abort.ts'
import { createDeadline } from './run-deadline.ts'
import type { Facilities, Run, RunContext } from './run-program.ts'
import { failedResult } from './run-result.ts'
import { createSessionIsolate } from './session-isolate.ts'
import { runInSession, type Session } from './session-run.ts'
import { openShelf } from './session-shelf.ts'
import { neverLeased } from './shared-decided.ts'
import { type Fault, fault } from './shared-errors.ts'
import { MAX_DELAY } from './shared-limits.ts'
import type { ExecuteResult } from './types.ts'

export interface Sessions {
  createRun: (name: string, context: RunContext) => Run
  /** Rejects with a fault. */
  close: (name: string) => Promise<void>
  /** Resolves once every lease has been given up. Their runs must have been ended. */
  closeAll: () => Promise<unknown>
  holdingIsolates: () => number
}

interface Member extends Session {
  line: Promise<unknown>
  /** How many tasks are in the line, the one under way included. */
  length: number
  /** Ends each program that has no answer yet. */
  programs: Set<(fault: Fault) => void>
  idle: NodeJS.Timeout | undefined
}

interface SessionLimits {
  handlesIdleTimeout: number
  queueLimit: number
}

export function createSessions(facilities: Facilities, { handlesIdleTimeout, queueLimit }: SessionLimits): Sessions {
  const members = new Map<string, Member>()

  function leave(member: Member): void {
    if (member.length > 0) return
    clearTimeout(member.idle)
    member.isolate.end()
    if (members.get(member.name) === member) members.delete(member.name)
  }

  function memberOf(name: string): Member {
    const member: Member = members.get(name) ?? {
      name,
      isolate: createSessionIsolate(facilities.pool, () => leave(member)),
      bookmark: undefined,
      writerId: crypto.randomUUID(),
      line: Promise.resolve(),
      length: 0,
      programs: new Set(),
      idle: undefined,
    }
    members.set(name, member)
    return member
  }

  function onTaskEnd(member: Member): void {
    if (--member.length > 0) return
    if (member.isolate.warmLimit() === undefined) leave(member)
    else if (handlesIdleTimeout <= MAX_DELAY) member.idle = setTimeout(leave, handlesIdleTimeout, member).unref()
    member.isolate.rest()
  }

  function enqueue<Result>(member: Member, task: () => Promise<Result>): Promise<Result> {
    clearTimeout(member.idle)
    member.length++
    member.isolate.wake()
    const result = member.line.then(task).finally(() => onTaskEnd(member))
    member.line = result.catch(() => {})
    return result
  }

  function createRun(name: string, { onResult, ...context }: RunContext): Run {
    const grant = { ...context.grant, askedAt: performance.now() }
    const { signal } = grant
    const member = memberOf(name)
    const deadline = createDeadline(grant, fail)
    const stopListening = signal && onAbort(signal, () => fail(aborted(signal)))
    let run: Run | undefined
    let answered = false
    let closed = false

    function stopWatching(): void {
      deadline.clear()
      stopListening?.()
    }

    function answer(outcome: ExecuteResult | undefined): void {
      if (answered || !outcome) return
      answered = true
      stopWatching()
      member.programs.delete(onClose)
      onResult(closed ? { ...outcome, state: 'lost' } : outcome)
    }

    function answerEarly(outcome: ExecuteResult): void {
      // Whatever its caller asks for next may need the room.
      if (member.length === 1) member.isolate.rest()
      answer(outcome)
    }

    function fail(cause: Fault): void {
      if (run) run.fail(cause)
      else {
        const outcome = failedResult(cause, [])
        if (context.past && outcome.failure) neverLeased.add(outcome.failure)
        answer({ ...outcome, state: context.past ? 'kept' : 'rolled-back' })
      }
    }

    function onClose(cause: Fault): void {
      closed = true
      fail(cause)
    }

    function onRun(given: Run): void {
      run = given
      stopWatching()
    }

    function submit(): void {
      if (member.programs.size > queueLimit) {
        fail(fault('BUSY', `The session's queueLimit of ${queueLimit} is reached. Try again later.`))
        return
      }
      member.programs.add(onClose)
      const watch = { isAnswered: () => answered, answer: answerEarly, fail, onRun }
      const task = async () => (answered ? undefined : runInSession(facilities, member, { ...context, grant }, watch))
      enqueue(member, task).then(answer)
    }

    return { submit, fail, isPlaced: () => run?.isPlaced() ?? false }
  }

  function close(name: string): Promise<void> {
    const member = memberOf(name)
    for (const end of [...member.programs]) end(fault('ABORTED', 'The session was closed.'))
    return enqueue(member, () => {
      member.isolate.end()
      member.bookmark = undefined
      return openShelf(facilities.store, name, Infinity).clear()
    })
  }

  return {
    createRun,
    close,
    closeAll: () =>
      Promise.all([...members.values()].map((member) => enqueue(member, async () => member.isolate.end()))),
    holdingIsolates: () => [...members.values()].filter(({ isolate }) => isolate.isPlaced()).length,
  }
}
