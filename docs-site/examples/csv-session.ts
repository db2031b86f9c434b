// Three programs share a 20 MB table that is read once. A spin and a restart come between them.
import { execFileSync } from 'node:child_process'
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { createSandbox, type RunOptions } from 'isolet'
import { sqliteStore } from 'isolet/sqlite'

const REGIONS = ['North', 'South', 'East', 'West']

function writeOrders(file: string): void {
  const row = (id: number): string =>
    `${id},${REGIONS[id % 4]},"Customer ${id % 9000}, Ltd",2026-03-${10 + (id % 19)},Item ${id % 700} in a gift box,${100 + (id % 997)}`
  const rows = Array.from({ length: 273_000 }, (_, id) => row(id))
  writeFileSync(file, `id,region,customer,day,item,cents\n${rows.join('\n')}\n`)
}

/** Sends each program to the session, in a sandbox that lasts no longer than they do. */
async function send(folder: string, programs: (RunOptions & { code: string })[]): Promise<void> {
  function orders(): string {
    console.log('Reading the file')
    return new TextDecoder().decode(readFileSync(join(folder, 'orders.csv')))
  }
  await using sandbox = createSandbox({
    store: sqliteStore(join(folder, 'sessions.db')),
    providers: [{ name: 'files', tools: { orders } }],
    modules: { papaparse: { cjs: readFileSync(new URL(import.meta.resolve('papaparse')), 'utf8') } },
    // The text is one answer, and the rows take several times its size.
    payloadLimit: 32 * 1024 * 1024,
    memoryLimit: 256,
  })
  for (const program of programs) {
    const { result, failure, state } = await sandbox.execute({ session: 'orders', ...program })
    console.log(`${state}:`, failure?.code ?? JSON.stringify(result))
  }
}

const load = `import Papa from 'papaparse'
  const { data: rows, errors } = Papa.parse(await files.orders(), { header: true, skipEmptyLines: true })
  if (errors.length > 0) throw new Error('Row ' + errors[0].row + ': ' + errors[0].message)
  const total = (some) => some.reduce((sum, { cents }) => sum + Number(cents), 0)
  rows.length`
const spin = 'rows.length = 0; for (;;) {}'
const group = `const regions = Object.groupBy(rows, ({ region }) => region)
  Object.entries(regions).map(([name, some]) => [name, total(some)])`
const narrow = `total(regions.West.filter(({ customer }) => customer === 'Customer 7, Ltd'))`

const [restartedIn] = process.argv.slice(2)
if (restartedIn) await send(restartedIn, [{ code: narrow }])
else {
  const folder = mkdtempSync(join(tmpdir(), 'isolet-orders-'))
  process.on('exit', () => rmSync(folder, { recursive: true }))
  writeOrders(join(folder, 'orders.csv'))
  await send(folder, [{ code: load }, { code: spin, timeout: 300 }, { code: group }])
  console.log('Restarting')
  execFileSync(process.execPath, [...process.execArgv, import.meta.filename, folder], { stdio: 'inherit' })
}
