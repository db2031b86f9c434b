// Work that guests cause on the caller's thread is done in order, in slices, so that a flood cannot hold the event loop.

/** In ms. */
const SLICE = 10

const waiting: (() => void)[] = []
let spent = 0
let resting = false

function perform(task: () => void): void {
  const began = performance.now()
  try {
    task()
  } finally {
    spent += performance.now() - began
  }
}

function resume(): void {
  spent = 0
  let done = 0
  try {
    while (done < waiting.length && spent < SLICE) perform(waiting[done++] as () => void)
  } finally {
    waiting.splice(0, done)
    resting = waiting.length > 0
    if (resting) setImmediate(resume)
  }
}

/** Runs the task now, or after the event loop has had a turn. */
export function pace(task: () => void): void {
  if (!resting && spent < SLICE) {
    perform(task)
    return
  }
  waiting.push(task)
  if (!resting) setImmediate(resume)
  resting = true
}
