import { load } from '../../core.ts'

export function refuse(message: string): never {
  const { DOMException } = load<typeof import('../dom-exception.ts')>('web/dom-exception')
  throw new DOMException(message, 'DataCloneError')
}
