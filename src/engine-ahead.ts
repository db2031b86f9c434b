// Large ES modules, compiled before their run comes. The addon has no code cache for modules, and no program can tell.
import type IsolatedVM from 'isolated-vm'
import type { ModuleSpec } from './shared-request.ts'

/** In characters. */
const LARGE = 32_768
/** A run that does not import them after all holds this many characters at most, for each MB of its limit. */
const SHARE = 16_384

export interface ModuleText {
  name: string
  source: string
  /** The source, as it is compiled. */
  text: string
}

export interface ModulesAhead {
  /** The large ones that its own run has compiled. */
  wanted: ModuleText[]
  prepare: (likely: ModuleText[]) => void
  /** Whether this map has each one that was prepared. A run's isolate never holds what only another run was granted. */
  isWithin: (specs: ModuleSpec[]) => boolean
  compile: (module: ModuleText) => Promise<IsolatedVM.Module>
}

export const isAmong = (modules: ModuleText[], { name, source }: ModuleText): boolean =>
  modules.some((each) => each.name === name && each.source === source)

export function compileAhead(isolate: IsolatedVM.Isolate, memoryLimit: number): ModulesAhead {
  const wanted: ModuleText[] = []
  // Held for the whole run, since the addon must not collect a module while the isolate is at work.
  const prepared: (ModuleText & { module: Promise<IsolatedVM.Module>; taken?: boolean })[] = []
  const start = async ({ name, text }: ModuleText): Promise<IsolatedVM.Module> =>
    isolate.compileModule(text, { filename: `./${name}` })
  const sizeOf = (modules: ModuleText[]): number => modules.reduce((sum, { text }) => sum + text.length, 0)

  return {
    wanted,
    prepare(likely) {
      for (const each of likely) {
        if (isAmong(prepared, each)) continue
        const module = start(each)
        module.catch(() => {})
        prepared.push({ ...each, module })
      }
    },
    isWithin: (specs) =>
      prepared.every((each) =>
        specs.some(([name, kind, source]) => kind === 'js' && name === each.name && source === each.source),
      ),
    compile(module) {
      if (module.text.length >= LARGE && sizeOf([...wanted, module]) <= SHARE * memoryLimit) wanted.push(module)
      const ready = prepared.find((each) => !each.taken && isAmong([each], module))
      if (!ready) return start(module)
      ready.taken = true
      return ready.module
    },
  }
}
