// What the guest's libraries may ask the engine for and wait on. Each runs on the worker's own thread, so each is quick.
import { LIBRARY_SOURCES } from './runtime.generated.ts'
import { editUrl, parseUrl } from './url.ts'

export type Service = (first: never, second: never, third: never) => unknown

export const SERVICES: Record<string, Service> = {
  library: (name: string) => LIBRARY_SOURCES[name],
  'parse-url': parseUrl,
  'edit-url': editUrl,
}
