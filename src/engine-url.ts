// Parses URLs for the guest, which would otherwise load half a megabyte of IDNA tables.

/** Punycode and normalization are quadratic in a host's length. DNS allows 253 characters. */
const MAX_HOST_LENGTH = 4096
/** Where a scheme that has domains, or a reference relative to one, would have its authority. */
const AUTHORITY = /^[\0- ]*(?:(?:https?|wss?|ftp):[/\\]*|(?:file:)?[/\\]{2,})([^/\\?#]*)/i
const PARTS = ['protocol', 'username', 'password', 'host', 'hostname', 'port', 'pathname', 'search', 'hash'] as const

function hasLongHost(input: string, base: URL | undefined): boolean {
  if (input.length <= MAX_HOST_LENGTH) return false
  const text = input.replace(/[\t\n\r]+/g, '')
  const authority = AUTHORITY.exec(text)?.[1] ?? ''
  // A file URL has no credentials, so all of its authority goes to the host parser.
  const isFile = base?.protocol === 'file:' || /^[\0- ]*file:/i.test(text)
  return authority.length - (isFile ? 0 : authority.lastIndexOf('@') + 1) > MAX_HOST_LENGTH
}

const parse = (input: string, base?: URL): URL | null =>
  hasLongHost(input, base) ? null : URL.parse(input, base?.href)

/** The serialized URL, or `undefined` for an invalid one. */
export function parseUrl(input: string, base: string | undefined): string | undefined {
  const parent = base === undefined ? undefined : parse(base)
  return parent === null ? undefined : parse(input, parent)?.href
}

/** As with the standard's setters, a value that does not fit changes nothing. */
export function editUrl(href: string, name: string, value: string): string {
  const part = PARTS.find((each) => each === name)
  const url = parse(href)
  if (!url || !part || (part.startsWith('host') && value.length > MAX_HOST_LENGTH)) return href
  url[part] = value
  return url.href
}
