import { MAX_URL_LENGTH } from '../../../src/shared-limits.ts'
import { ask } from '../../core.ts'

/** Parses without loading the URL class. There is no page, so there is no base for a relative URL. */
export function toHref(input: unknown): string {
  const text = `${input}`
  const href = text.length > MAX_URL_LENGTH ? undefined : ask('parse-url', { input: text, base: undefined })
  if (href === undefined) throw new TypeError(`Failed to parse URL from ${text.slice(0, 200)}`)
  return href
}
