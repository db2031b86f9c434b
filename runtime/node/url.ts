import url from 'unenv/node/url'
import { URL } from '../web/url.ts'

const { format: plain, domainToUnicode } = url

/** The package takes the `unicode` option, and leaves the host as it is. */
function format(given: unknown, options?: { unicode?: boolean }): string {
  if (!(given instanceof URL && options?.unicode)) return plain(given, options)
  const href: string = plain(given, { ...options, unicode: false })
  return href.replace(/^([^/]*\/\/(?:[^/?#]*@)?)([^/?#:]*)/, (_, before, host) => before + domainToUnicode(host))
}

export default { ...url, format }
