/** On a tool's context, and not public: whether a decision given to `resume` approved the call. */
export const DECIDED: unique symbol = Symbol('decided')
