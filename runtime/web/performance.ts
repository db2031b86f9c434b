import { elapsed, timeOrigin } from './clock.ts'
import { EventTarget } from './events.ts'
import { declareInterface, requireSecret } from './interface.ts'

const SECRET = Symbol()

export class Performance extends EventTarget {
  constructor(secret?: symbol) {
    requireSecret(secret, SECRET)
    super()
  }

  get timeOrigin(): number {
    return timeOrigin()
  }

  now(): number {
    return elapsed()
  }

  toJSON(): { timeOrigin: number } {
    return { timeOrigin: timeOrigin() }
  }
}

declareInterface(Performance, ['timeOrigin'])

export const performance = new Performance(SECRET)
