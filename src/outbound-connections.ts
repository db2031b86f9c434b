// Makes one HTTP exchange, with an address that the policy allows. Connections and DNS look-ups belong to one turn.
import { lookup } from 'node:dns/promises'
import http, { type IncomingMessage } from 'node:http'
import https from 'node:https'
import ipaddr from 'ipaddr.js'
import { createLane } from './http-body.ts'
import { endpointOf, type HostPolicy, literalAddress } from './outbound-grant.ts'
import { MAX_IN_FLIGHT } from './shared-limits.ts'

/** A request, or what a redirect has made of it. */
export interface Hop {
  url: URL
  method: string
  /** Names are in lower case. */
  headers: Map<string, string>
  body: Uint8Array | null
}

const MAX_LOOKUPS = 2
/** How long an address may take to accept while there is another to try. */
const CONNECT_TIMEOUT_MS = 2500
const TOO_SLOW = new Error('connect timed out')
/** Servers commonly close an idle connection after five seconds, so ours goes first. */
const IDLE_TIMEOUT_MS = 4000
const MAX_IDLE_PER_ADDRESS = 8
const UNREACHABLE = new Set(['ECONNREFUSED', 'ENETUNREACH', 'EHOSTUNREACH', 'EADDRNOTAVAIL', 'EAFNOSUPPORT'])
const IDEMPOTENT = new Set(['GET', 'HEAD', 'OPTIONS', 'PUT', 'DELETE'])
const GLOBAL_UNICAST = ipaddr.IPv6.parseCIDR('2000::/3')
/** Prefixes that stand for an IPv4 address, with the byte at which it starts: mapped, NAT64 and 6to4. */
const IPV4_PREFIXES = [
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
  const start = IPV4_PREFIXES.find(([prefix]) => address.match(prefix))?.[1]
  if (start) return new ipaddr.IPv4(address.toByteArray().slice(start, start + 4)).range() === 'unicast'
  return address.match(GLOBAL_UNICAST) && address.range() === 'unicast'
}

export function createConnections(policy: HostPolicy) {
  // Agents of our own take no proxy from the environment, and share no socket with another policy.
  const agents = new Map<string, http.Agent>()
  // A look-up holds one of the caller's few threads and cannot be cancelled, so the rest wait where they can be aborted.
  const lookups = createLane(MAX_LOOKUPS)

  function agentFor({ protocol }: URL): http.Agent {
    const options = { keepAlive: true, timeout: IDLE_TIMEOUT_MS, maxFreeSockets: MAX_IDLE_PER_ADDRESS }
    const agent = agents.get(protocol) ?? new (protocol === 'https:' ? https : http).Agent(options)
    agents.set(protocol, agent)
    // A program that visits many hosts must not use up the caller's file descriptors.
    const idle = Object.values(agent.freeSockets).flat()
    for (const socket of idle.slice(0, -MAX_IN_FLIGHT)) socket?.destroy()
    return agent
  }

  /** Tries the addresses in turn, for as long as they cannot be reached. */
  async function sendTo(addresses: string[], hop: Hop, signal: AbortSignal): Promise<IncomingMessage> {
    const [address, ...others] = addresses
    const { url, method, headers, body } = hop
    const { host, port } = endpointOf(url)
    signal.throwIfAborted()
    const request = (url.protocol === 'https:' ? https : http).request({
      // Given an address, nothing can resolve the name a second time.
      host: address,
      port,
      servername: literalAddress(host) ? '' : host,
      method,
      path: url.href.slice(url.origin.length),
      headers: { host: url.host, ...Object.fromEntries(headers), ...(body && { 'content-length': body.length }) },
      agent: agentFor(url),
    })
    const abort = (): void => void request.destroy(new Error('the request was aborted'))
    const giveUp = (): void => void (request.socket?.connecting && request.destroy(TOO_SLOW))
    const timer = others.length > 0 ? setTimeout(giveUp, CONNECT_TIMEOUT_MS) : undefined
    signal.addEventListener('abort', abort)
    return new Promise<IncomingMessage>((resolve, reject) => {
      request.on('response', resolve).on('error', reject)
      request.on('close', () => {
        clearTimeout(timer)
        signal.removeEventListener('abort', abort)
        reject(new Error('the connection closed without a response'))
      })
      request.end(body ?? undefined)
    }).catch((error: NodeJS.ErrnoException) => {
      // The server closed an idle connection just as it was taken.
      const wasStale = request.reusedSocket && (error.code === 'ECONNRESET' || error.code === 'EPIPE')
      if (wasStale && IDEMPOTENT.has(method)) return sendTo(addresses, hop, signal)
      const unreached = error === TOO_SLOW || (error.syscall === 'connect' && UNREACHABLE.has(error.code ?? ''))
      if (unreached && others.length > 0) return sendTo(others, hop, signal)
      throw error
    })
  }

  async function resolve(name: string, signal: AbortSignal): Promise<string[]> {
    const found = await lookups(signal, () => lookup(name, { all: true }))
    // IPv4 goes first, since a route to IPv6 is the one more often missing.
    return found.sort((a, b) => a.family - b.family).map(({ address }) => address)
  }

  /** Resolves at the response's head. The signal also ends its body. */
  async function send(hop: Hop, signal: AbortSignal): Promise<IncomingMessage> {
    const endpoint = endpointOf(hop.url)
    const refusal = policy.refusal(endpoint)
    if (refusal) throw new Error(refusal)
    const literal = literalAddress(endpoint.host)
    const found = literal ? [literal] : await resolve(hop.url.hostname, signal)
    const allowed = found.filter((address) => isPublicAddress(address) || policy.allowsPrivate(endpoint, address))
    // The message leaves out what the name resolved to, which would map the caller's network.
    if (allowed.length === 0) throw new Error(`${endpoint.host} is not a public address`)
    return sendTo(allowed, hop, signal)
  }

  return { send, release: (): void => agents.forEach((agent) => void agent.destroy()) }
}
