// What isolet costs by itself: memory at rest, and how time grows with size. Run by `npm run bench:footprint`.
import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import { createSandbox, type ExecuteRequest } from 'isolet'
import { median, residentMb, sum } from './resident.ts'

const PARKED = 60

const sandbox = createSandbox({ workers: 1 })
const workerMb = (): number => sum(residentMb(sandbox.stats().workers.map(({ pid }) => pid)))
const row = (what: string, figure: string): void => console.log(`| ${what} | ${figure} |`)

/** The median time of a request that must give `expected`, or fail with that code. */
async function time(request: (index: number) => ExecuteRequest, expected: unknown): Promise<string> {
  const times: number[] = []
  for (let index = 0; index < 15; index++) {
    const asked = request(index)
    await sleep(20)
    const began = performance.now()
    const { result, failure } = await sandbox.execute(asked)
    times.push(performance.now() - began)
    assert.equal(failure?.code ?? result, expected)
  }
  return median(times).toFixed(1)
}

await sandbox.execute({ code: '1' })
await sleep(500)
const idle = workerMb()
console.log('| Measure | Figure |\n| --- | --- |')
row('Idle sandbox: the caller and its worker', `${(idle + process.memoryUsage.rss() / 2 ** 20).toFixed(0)} MB`)

let waiting = 0
const released = Promise.withResolvers<void>()
const wait = (): Promise<void> => {
  waiting++
  return released.promise
}
const parked = Array.from({ length: PARKED }, () =>
  sandbox.execute({ code: 'await host.wait()', providers: [{ name: 'host', tools: { wait } }] }),
)
while (waiting < PARKED) await sleep(10)
row(`A run parked on a tool (mean of ${PARKED})`, `${((workerMb() - idle) / PARKED).toFixed(1)} MB`)
released.resolve()
await Promise.all(parked)

function chain(kind: 'js' | 'cjs', count: number): Promise<string> {
  const source = (at: number): string => {
    if (kind === 'js') return at ? `import n from 'm${at - 1}'; export default n + 1` : 'export default 1'
    return `module.exports = ${at ? `require('m${at - 1}') + 1` : 1}`
  }
  const modules = Object.fromEntries(
    Array.from({ length: count }, (_, at) => [`m${at}`, kind === 'js' ? source(at) : { cjs: source(at) }]),
  )
  return time(() => ({ code: `import n from 'm${count - 1}'; n`, modules }), count)
}
row('A chain of 100 / 1,000 ES modules', `${await chain('js', 100)} / ${await chain('js', 1000)} ms`)
row('A chain of 100 / 1,000 CommonJS modules', `${await chain('cjs', 100)} / ${await chain('cjs', 1000)} ms`)

const lodash = readFileSync(fileURLToPath(import.meta.resolve('lodash')), 'utf8')
const withLodash = (suffix: string): ExecuteRequest => ({
  code: "require('lodash').sum([1, 2])",
  modules: { lodash: { cjs: lodash + suffix } },
})
row(
  'lodash, new to the code cache / found in it',
  `${await time((index) => withLodash(`//${index}`), 3)} / ${await time(() => withLodash(''), 3)} ms`,
)

const providers = [{ name: 'host', tools: { echo: (value: unknown) => value } }]
const echo = (value: string, expected: unknown): Promise<string> =>
  time(() => ({ code: `(await host.echo(${value})).length`, providers }), expected)
row(
  'A string of 1 / 10 MB, to a tool and back',
  `${await echo("'x'.repeat(1e6)", 1e6)} / ${await echo("'x'.repeat(1e7)", 1e7)} ms`,
)
row(
  'An array of 100,000 / 1,000,000 numbers, likewise',
  `${await echo('Array(1e5).fill(1)', 1e5)} / ${await echo('Array(1e6).fill(1)', 1e6)} ms`,
)
row('Refusing a 400 MB string', `${await echo("'x'.repeat(4e8)", 'PAYLOAD_TOO_LARGE')} ms`)
await sandbox.close()
