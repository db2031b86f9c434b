/** On a tool's context, and not public: whether a decision given to `resume` approved the call. */
export const DECIDED: unique symbol = Symbol('decided')

/** Not public either: the `failure` of each resume that ended before its lease, and so left its run as it was. */
export const neverLeased: WeakSet<object> = new WeakSet()
