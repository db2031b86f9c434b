/**
 * The parts of the runtime that stay out of the snapshot, by path, with the globals each one exports.
 * Each is bundled alone and evaluated when a program first needs it.
 */
export const LIBRARIES = {
  inspect: [],
  intl: [],

  // Text, URLs, events and crypto

  // Streams, bodies and fetch
} as const satisfies Record<string, readonly string[]>
