// Tools run in Node: each call is one loopback HTTP request out of workerd. This is what a Node application gets.
import { startWorkerd } from '../lib/cloudflare.mjs'

export async function start(options) {
  return startWorkerd('node', options)
}
