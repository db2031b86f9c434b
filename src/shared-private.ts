// What the code tools and a sandbox tell each other, beyond the public options.

/** On a tool: it only reads the grant, so no `approve` is asked. */
export const UNGUARDED: unique symbol = Symbol('unguarded')

/** On a request that nobody could resume: the reason with which a call is denied, where it would have waited. */
export const CANNOT_WAIT: unique symbol = Symbol('cannot wait')

/** On a tool's error: the `headers` that the program may read. Those of any other error could hold secrets. */
export const RESPONSE_HEADERS: unique symbol = Symbol('response headers')

/** On a request: the `watch` of its grant. */
export const WATCH_CALLS: unique symbol = Symbol('watch calls')
