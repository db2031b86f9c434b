import { createQuickJSIsolateDriver } from '@tanstack/ai-isolate-quickjs'
import { fromDriver } from '../lib/tanstack.mjs'

export async function start(options) {
  return fromDriver(createQuickJSIsolateDriver(), options)
}
