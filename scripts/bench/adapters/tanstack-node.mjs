import { createNodeIsolateDriver } from '@tanstack/ai-isolate-node'
import { fromDriver } from '../lib/tanstack.mjs'

export async function start(options) {
  return fromDriver(createNodeIsolateDriver(), options)
}
