// The inside of the option `remote`, which a leaf fills in.
import type { Link, LinkEvents } from './link-types.ts'
import type { RemoteWorkers } from './types.ts'

type Connect = (memoryLimit: number, events: LinkEvents) => Link

const CONNECT = Symbol('connect')

export const asRemote = (connect: Connect): RemoteWorkers =>
  Object.freeze({ [CONNECT]: connect }) as unknown as RemoteWorkers

export const connectorOf = (remote: unknown): Connect | undefined => Reflect.get(Object(remote), CONNECT)
