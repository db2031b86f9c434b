// What the guest's libraries may ask the engine for and wait on. Each runs on the worker's own thread, so each is quick.
import { LIBRARY_SOURCES } from './runtime.generated.ts'

export type Service = (first: never, second: never, third: never) => unknown

export const SERVICES: Record<string, Service> = {
  library: (name: string) => LIBRARY_SOURCES[name],
}
