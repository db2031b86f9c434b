// The providers' own source in a session. It runs once for as long as they stay the same, and what it declares is global.
import { defineProperty, deleteProperty, getOwnPropertyDescriptor, keys, stringify } from '../src/shared-intrinsics.ts'
import { settings } from './bridge.ts'
import { installProviders } from './providers.ts'
import { hideVariables, isVariable } from './variables.ts'

/** The JSON of the providers whose source has run. */
let doneFor: string | undefined
let catalog = ''
let offered: string[] = []

export function renewProviders(given: string): void {
  if (doneFor !== undefined && catalog === given && doneFor === stringify(settings.providers)) return
  for (const name of offered) if (!isVariable(name)) deleteProperty(globalThis, name)
  doneFor = undefined
  offered = []
  catalog = given
  installProviders(catalog)
}

/** `run` resolves to an accessor for each name that the source declares. It meets none of the session's variables. */
export async function setUp(run: () => Promise<object>): Promise<void> {
  if (doneFor !== undefined) return
  const showVariables = hideVariables()
  try {
    installProviders(catalog)
    const accessors = await run()
    offered = keys(accessors)
    for (const name of offered) {
      if (deleteProperty(globalThis, name))
        defineProperty(globalThis, name, { ...getOwnPropertyDescriptor(accessors, name), enumerable: false })
    }
    doneFor = stringify(settings.providers)
  } finally {
    showVariables()
  }
}
