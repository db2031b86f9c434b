// The host's half of `crypto.subtle`.

/** One bridge serves one execution, one operation at a time. What it throws reaches the guest by name and message. */
export function createCryptoBridge(): (request: unknown) => Promise<unknown> {
  return () => Promise.reject(new TypeError('crypto.subtle has no such operation.'))
}
