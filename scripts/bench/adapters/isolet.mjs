import { DEFAULTS } from '../lib/adapter-kit.mjs'

export async function start(options, overrides = {}) {
  const { timeoutMs, memoryMb, mockOrigin, modules } = { ...DEFAULTS, ...options }
  const { createSandbox } = await import('../../../dist/index.js')
  const outbound = mockOrigin ? { hosts: [new URL(mockOrigin).host] } : null
  const { execute, close } = createSandbox({
    timeout: timeoutMs,
    memoryLimit: memoryMb,
    outbound,
    modules,
    ...overrides,
  })
  return { run: (code, tools, more) => execute({ code, providers: [{ name: 'tools', tools }], ...more }), close }
}
