import { declareInterface, requireSecret } from './interface.ts'

const SECRET = Symbol()

export class Navigator {
  constructor(secret?: symbol) {
    requireSecret(secret, SECRET)
  }

  get userAgent(): string {
    return 'isolet'
  }
}

declareInterface(Navigator, ['userAgent'])

export const navigator = new Navigator(SECRET)
