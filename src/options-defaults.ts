// Lets a code tool learn what its sandbox grants by default.
import type { Settings } from './options-read.ts'
import type { Sandbox } from './types.ts'

/** By the sandbox's functions and not the object, so that a wrapper which keeps any one of them is known too. */
const known = new WeakMap<object, Settings>()
const MEMBERS = ['execute', 'resume', 'closeSession', 'close', 'stats', 'invoke', 'closeHandles', 'ready'] as const

export function withDefaults(settings: Settings, sandbox: Sandbox): Sandbox {
  for (const name of MEMBERS) known.set(sandbox[name], settings)
  return sandbox
}

export const defaultsOf = (sandbox: Sandbox): Settings | undefined =>
  MEMBERS.map((name) => known.get(sandbox[name])).find(Boolean)
