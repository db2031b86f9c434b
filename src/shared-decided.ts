/** On a tool's context, and not public: whether a decision given to `resume` approved the call. */
export const DECIDED: unique symbol = Symbol('decided')

/** On a tool's context too: the run's `payloadLimit`, for a tool that reads its answer from a stream. */
export const PAYLOAD_LIMIT: unique symbol = Symbol('payloadLimit')

/** Not public either: the `failure` of each resume that ended before its lease, and so left its run as it was. */
export const neverLeased: WeakSet<object> = new WeakSet()
