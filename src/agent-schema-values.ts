// Reads the parts of a JSON Schema, which may be anything at all.
export type Schema = Record<string, unknown>

export const isSchema = (value: unknown): value is Schema => typeof value === 'object' && value !== null
export const asSchema = (value: unknown): Schema => (isSchema(value) ? value : {})
export const asList = (value: unknown): unknown[] => (Array.isArray(value) ? value : [])

export const isLiteral = (value: unknown): boolean =>
  value === null || typeof value === 'string' || typeof value === 'boolean' || Number.isFinite(value)

/** JSON on one line whatever it holds, so that nobody's text reads as a sentence of ours. */
export const quote = (value: unknown, replacer?: (key: string, member: unknown) => unknown): string =>
  JSON.stringify(value, replacer).replace(
    /[\u0085\u2028\u2029]/g,
    (end) => `\\u${end.charCodeAt(0).toString(16).padStart(4, '0')}`,
  )
