import ipaddr from 'ipaddr.js'

const GLOBAL_UNICAST = ipaddr.IPv6.parseCIDR('2000::/3')
/** Prefixes that stand for an IPv4 address, with the byte at which it starts: mapped, NAT64 and 6to4. */
const CARRIERS = [
  [ipaddr.IPv6.parseCIDR('::ffff:0:0/96'), 12],
  [ipaddr.IPv6.parseCIDR('64:ff9b::/96'), 12],
  [ipaddr.IPv6.parseCIDR('2002::/16'), 2],
] as const

/** Whether an address belongs to the open internet. Whatever cannot be read does not. */
export function isPublicAddress(text: string): boolean {
  if (!ipaddr.isValid(text)) return false
  const address = ipaddr.parse(text)
  if (address instanceof ipaddr.IPv4) return address.range() === 'unicast'
  if (address.zoneId) return false
  const start = CARRIERS.find(([prefix]) => address.match(prefix))?.[1]
  if (start) return new ipaddr.IPv4(address.toByteArray().slice(start, start + 4)).range() === 'unicast'
  return address.match(GLOBAL_UNICAST) && address.range() === 'unicast'
}
