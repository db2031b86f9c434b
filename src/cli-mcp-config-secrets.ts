// Keeps what a config gives a server out of the messages about that server.
import { existsSync } from 'node:fs'
import { isAbsolute } from 'node:path'

export interface Secrets {
  /** Notes a value, and the name of the variable, header or flag that it is for. */
  add: (name: string, value: string) => void
  hide: (text: string) => string
}

export const SECRET_NAME = /key|token|secret|pass|auth|credential|cookie/i
/** Hiding a shorter value, such as `true` or `8080`, would only garble a message. */
const SHORTEST = { named: 4, other: 8, inPath: 20 }

export function makeSecrets(): Secrets {
  const values = new Set<string>()

  /** The rest of an address is what a person needs to see, as in a link to sign in. */
  function addParts({ username, password, searchParams, pathname }: URL): void {
    add('password', password || username)
    for (const [name, value] of searchParams) add(name, value)
    for (const segment of pathname.split('/')) if (segment.length >= SHORTEST.inPath) values.add(segment)
  }

  function add(name: string, value: string): void {
    const url = URL.parse(value)
    if (url?.host) addParts(url)
    else if (!(isAbsolute(value) && existsSync(value))) {
      const shortest = SECRET_NAME.test(name) ? SHORTEST.named : SHORTEST.other
      // A server may repeat the token without its `Bearer`, and a log is read a line at a time.
      const parts = [value, value.replace(/^\w+ /, ''), ...value.split(/\r?\n/)].map((part) => part.trim())
      for (const part of parts.filter(({ length }) => length >= shortest))
        values.add(part).add(encodeURIComponent(part.toWellFormed())).add(JSON.stringify(part).slice(1, -1))
    }
  }

  const hide = (text: string): string =>
    [...values].sort((a, b) => b.length - a.length).reduce((rest, value) => rest.replaceAll(value, '[hidden]'), text)

  return { add, hide }
}
