export const isToken = (text: string): boolean => /^[\w!#$%&'*+.^`|~-]+$/.test(text)

const isSpace = (code: number): boolean => code === 32 || code === 9 || code === 10 || code === 13

/** HTTP's whitespace is narrower than what `trim` removes. */
export function trimHttp(text: string): string {
  let start = 0
  let end = text.length
  while (isSpace(text.charCodeAt(start))) start++
  while (end > start && isSpace(text.charCodeAt(end - 1))) end--
  return text.slice(start, end)
}
