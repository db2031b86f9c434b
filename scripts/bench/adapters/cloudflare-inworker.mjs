// Tools run in the parent Worker, as on Cloudflare. Only the names of the given tools are used:
// the functions are the copy of lib/tools.mjs bundled into that Worker.
import { startWorkerd } from '../lib/cloudflare.mjs'

export async function start(options) {
  return startWorkerd('worker', options)
}
