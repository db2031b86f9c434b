// A long mixed load with runaways, aborts and kills of the sandbox's own workers.
import { getHeapSpaceStatistics, setFlagsFromString } from 'node:v8'
import { runInNewContext } from 'node:vm'
import { createSandbox, type ExecuteRequest } from 'isolet'
import { median, residentMb, signal, sum } from './resident.ts'
import type { Verdict } from './soak-loads.ts'

const CONCURRENCY = 64
/** A worker is killed about once in this many runs. */
const KILL_EVERY = 2000
/** Memory counts as flat if the last quarter's median is within this factor of the second's. */
const FLAT = 1.2
const HEAP_SAMPLES = 40
const MB = 2 ** 20

let seed = 1
function random(): number {
  seed = (seed * 48271) % 2147483647
  return seed / 2147483647
}

const BOUNDS = ['TIMEOUT', 'MEMORY_LIMIT']
type Kind = [weight: number, body: string, expected: string[], options?: () => Partial<ExecuteRequest>]
const KINDS: Kind[] = [
  [4000, '', ['ok']],
  [3000, 'for (let n = 0; n < 3; n++) await host.note(tag, n)', ['ok']],
  [1000, 'await Promise.all(Array.from({ length: 20 }, (_, n) => host.note(tag, n)))', ['ok']],
  [800, 'console.log(tag); await new Promise((done) => setTimeout(done, 5))', ['ok']],
  [400, 'await host.note(tag, 0, new Uint8Array(200_000))', ['ok']],
  [300, "await crypto.subtle.digest('SHA-256', new TextEncoder().encode(new URL('http://a/' + tag).href))", ['ok']],
  [300, 'throw new Error(String(tag))', ['THROWN']],
  [
    150,
    'await host.note(tag, 0); await new Promise(() => {})',
    ['ABORTED'],
    () => ({ signal: AbortSignal.timeout(Math.floor(random() * 200)) }),
  ],
  [30, 'for (;;) {}', BOUNDS, () => ({ timeout: 100 })],
  [10, 'const kept = []; for (;;) kept.push(Array(1e4).fill(0.5))', BOUNDS, () => ({ memoryLimit: 16 })],
  [3, 'Array.prototype.indexOf.call({ length: 2 ** 53 - 1 }, 1)', BOUNDS, () => ({ timeout: 100 })],
  [1, "'x'.repeat(2e8).split('')", BOUNDS],
]
const TOTAL_WEIGHT = sum(KINDS.map(([weight]) => weight))

function pick(): Kind {
  let left = random() * TOTAL_WEIGHT
  for (const kind of KINDS) {
    left -= kind[0]
    if (left < 0) return kind
  }
  return KINDS[0] as Kind
}

/** What this process holds after a collection, in which a leak shows long before it does in resident memory. */
function liveMb(): number {
  setFlagsFromString('--expose-gc')
  runInNewContext('gc()')
  const { heapUsed, arrayBuffers } = process.memoryUsage()
  return (heapUsed + arrayBuffers) / MB
}

/** V8 doubles its young generation now and then in a long run, up to a fixed size, whatever is kept. */
const youngMb = (): number =>
  (getHeapSpaceStatistics().find(({ space_name }) => space_name === 'new_space')?.physical_space_size ?? 0) / MB

function medianByQuarter(samples: number[]): number[] {
  const size = Math.floor(samples.length / 4)
  return [0, 1, 2, 3].map((index) => Number(median(samples.slice(index * size, (index + 1) * size)).toFixed(1)))
}

export async function mixed(runs: number): Promise<Verdict> {
  const sandbox = createSandbox({ timeout: 20_000 })
  const pids = new Set<number>()
  const answers = new Uint8Array(runs)
  /** A bit for each call that a run can make. */
  const calls = new Uint32Array(runs)
  const outcomes: Record<string, number> = {}
  const faults = { crossed: 0, repeated: 0, unexpected: 0 }
  const samples = { caller: [] as number[], callerHeap: [] as number[], worker: [] as number[] }
  const young: number[] = []
  let started = 0
  let kills = 0
  let toolCalls = 0

  async function runOne(tag: number): Promise<void> {
    const [, body, expected, options] = pick()
    const note = (sender: number, call: number): void => {
      toolCalls++
      if (sender !== tag) faults.crossed++
      if ((calls[tag] ?? 0) & (1 << call)) faults.repeated++
      calls[tag] = (calls[tag] ?? 0) | (1 << call)
    }
    const { result, error, failure, logs } = await sandbox.execute({
      code: `const tag = ${tag}; ${body}; return tag`,
      providers: [{ name: 'host', tools: { note } }],
      onExecutionSettled: () => answers.fill((answers[tag] ?? 0) + 1, tag, tag + 1),
      ...options?.(),
    })
    const outcome = failure?.code ?? 'ok'
    outcomes[outcome] = (outcomes[outcome] ?? 0) + 1
    const told = [
      ...logs.map(({ text }) => text),
      ...(outcome === 'ok' ? [result] : outcome === 'THROWN' ? [error] : []),
    ]
    if (told.some((each) => Number(each) !== tag)) faults.crossed++
    if (logs.length > 1) faults.repeated++
    if (expected.includes(outcome)) return
    faults.unexpected++
    console.error(`Run ${tag} (${body}) ended as ${outcome}: ${error}`)
  }

  async function lane(): Promise<void> {
    while (started < runs) {
      const tag = started++
      const live = sandbox.stats().workers.map(({ pid }) => pid)
      for (const pid of live) pids.add(pid)
      if (tag % 250 === 0) {
        young.push(youngMb())
        samples.caller.push(process.memoryUsage.rss() / MB - youngMb())
        samples.worker.push(median(residentMb(live)) || 0)
      }
      if (tag % Math.floor(runs / HEAP_SAMPLES) === 0) samples.callerHeap.push(liveMb())
      const victim = random() < 1 / KILL_EVERY ? live[Math.floor(random() * live.length)] : undefined
      if (victim && signal(victim, 'SIGKILL')) kills++
      await runOne(tag)
    }
  }

  const began = performance.now()
  await Promise.all(Array.from({ length: CONCURRENCY }, lane))
  const seconds = Math.round((performance.now() - began) / 1000)
  await sandbox.close()

  const memory = Object.fromEntries(Object.entries(samples).map(([name, each]) => [name, medianByQuarter(each)]))
  const problems = {
    ...faults,
    notAnsweredOnce: answers.filter((count) => count !== 1).length,
    orphans: residentMb([...pids]).length,
    growing: Object.values(memory).filter(([, second = 0, , last = 0]) => last > second * FLAT).length,
  }
  return {
    runs,
    seconds,
    outcomes,
    toolCalls,
    kills,
    workersStarted: pids.size,
    medianMbByQuarter: { ...memory, callerYoung: medianByQuarter(young) },
    problems,
    held: sum(Object.values(problems)) === 0,
  }
}
