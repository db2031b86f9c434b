/** On a tool's context, and not public: whether a decision given to `resume` approved the call. */
export const DECIDED: unique symbol = Symbol('decided')

/** Not public either: the outcomes of resumes that failed while catching up, and so left their run as it was. */
export const neverLeased: WeakSet<object> = new WeakSet()
