// `Math.random`, from a seed that a replay can be given again. The generator is xoshiro128**. `crypto` does not use it.
import { define } from '../src/shared-intrinsics.ts'
import { ask } from './bridge.ts'

const { imul } = Math
let seeded = false
let a = 0
let b = 0
let c = 0
let d = 0

function nextWord(): number {
  const scaled = imul(b, 5)
  const word = imul((scaled << 7) | (scaled >>> 25), 9)
  const shifted = b << 9
  c ^= a
  d ^= b
  b ^= c
  a ^= d
  c ^= shifted
  d = (d << 11) | (d >>> 21)
  return word
}

function seed(): void {
  const words = ask('seed', {})
  a = words[0] as number
  b = words[1] as number
  c = words[2] as number
  d = words[3] as number
  seeded = true
}

/** Each of a session's programs has a seed of its own, or one would repeat the numbers of one that was rolled back. */
export function forgetSeed(): void {
  seeded = false
}

export function installRandom(): void {
  const random = (): number => {
    if (!seeded) seed()
    return ((nextWord() >>> 5) * 2 ** 26 + (nextWord() >>> 6)) / 2 ** 53
  }
  define(Math, 'random', { random: (): number => random() }.random, false)
}
