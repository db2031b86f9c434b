// MIME types, as the MIME Sniffing and Fetch standards read and write them.
import { isToken, trimHttp } from './http-syntax.ts'

interface MimeType {
  essence: string
  parameters: Map<string, string>
}

/** After a semicolon: a name, then a quoted value and whatever trails it, or a bare value. */
const PARAMETER = /;[\t\n\r ]*([^;=]*)(?:=(?:"((?:[^"\\]|\\[\s\S]?)*)"?[^;]*|([^;]*)))?/g

export function parseMimeType(given: string): MimeType | undefined {
  const [, type = '', subtype = '', rest = ''] = /^([^/]*)\/([^;]*)(.*)$/s.exec(trimHttp(given)) ?? []
  const trimEnd = (text: string): string => trimHttp(`.${text}`).slice(1)
  if (!isToken(type) || !isToken(trimEnd(subtype))) return undefined
  const parameters = new Map<string, string>()
  for (const [, name = '', quoted, bare = ''] of rest.matchAll(PARAMETER)) {
    const value = quoted?.replace(/\\(.)/gs, '$1') ?? (trimEnd(bare) || undefined)
    if (value === undefined || !isToken(name) || /[^\t\x20-\x7e\x80-\xff]/.test(value)) continue
    if (!parameters.has(name.toLowerCase())) parameters.set(name.toLowerCase(), value)
  }
  return { essence: `${type}/${trimEnd(subtype)}`.toLowerCase(), parameters }
}

export function writeMimeType({ essence, parameters }: MimeType): string {
  let text = essence
  for (const [name, value] of parameters)
    text += `;${name}=${isToken(value) ? value : `"${value.replace(/["\\]/g, '\\$&')}"`}`
  return text
}

/** The type that a Content-Type header states. Of several, the last counts, and may inherit a charset. */
export function extractMimeType(header: string | null): MimeType | undefined {
  let found: MimeType | undefined
  let charset: string | undefined
  for (const value of header?.match(/(?:[^",]|"(?:[^"\\]|\\[\s\S]?)*"?)+/g) ?? []) {
    const type = parseMimeType(value)
    if (!type || type.essence === '*/*') continue
    if (type.essence !== found?.essence) charset = type.parameters.get('charset')
    else if (charset !== undefined && !type.parameters.has('charset')) type.parameters.set('charset', charset)
    found = type
  }
  return found
}
