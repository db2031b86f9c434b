// Long and hard loads. Each prints its figures, and the exit status says whether all of them held.
//
//   npm run soak -- [runs] [--only mixed,buggy,killed,starved]
import { parseArgs } from 'node:util'
import { serverLoads, type Verdict } from './soak-loads.ts'
import { mixed } from './soak-mixed.ts'

const { values, positionals } = parseArgs({ allowPositionals: true, options: { only: { type: 'string' } } })
const runs = Number(positionals[0] ?? 200_000)
if (!Number.isInteger(runs) || runs < 1000) throw new Error('The number of runs must be a whole number, at least 1000')

// The mixed load goes first, since it measures this process's memory.
const loads: Record<string, () => Promise<Verdict>> = {
  mixed: () => mixed(runs),
  ...(process.platform === 'linux' ? serverLoads : {}),
}
const asked = values.only?.split(',') ?? Object.keys(loads)
const unknown = asked.filter((name) => !Object.hasOwn(loads, name))
if (unknown.length > 0) throw new Error(`Unknown load ${unknown}; choose from ${Object.keys(loads)}`)

const failed: string[] = []
for (const [name, load] of Object.entries(loads)) {
  if (!asked.includes(name)) continue
  const verdict = await load()
  console.log(name, verdict)
  if (!verdict.held) failed.push(name)
}
console.log(failed.length > 0 ? `Not held: ${failed.join(', ')}` : `Held: ${asked.join(', ')}`)
process.exitCode = failed.length > 0 ? 1 : 0
