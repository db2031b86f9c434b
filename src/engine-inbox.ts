// The one way into a running guest. The addon runs an isolate's tasks in the order they were queued, each with its
// microtasks, so the order in which inputs pass through here is the order in which the program meets them.
import type { Guest } from './engine-isolate.ts'

export interface Inbox {
  tell: Guest['tell']
  query: Guest['query']
  /** For guest code that only the addon can start: the program's entry, and a module's body. */
  evaluate: <Result>(module: string, start: () => Promise<Result>) => Promise<Result>
}

export function createInbox(guest: Guest): Inbox {
  return { tell: guest.tell, query: guest.query, evaluate: (_module, start) => start() }
}
