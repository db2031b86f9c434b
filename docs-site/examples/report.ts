// A program reads this repository's sources through two file tools and reports on them.
// Then one that never stops is stopped, and the sandbox carries on.
import { readdir, readFile } from 'node:fs/promises'
import { join } from 'node:path'
import { createSandbox } from 'isolet'

const folder = join(import.meta.dirname, '../../src')
const list = async (): Promise<string[]> => (await readdir(folder)).filter((name) => !name.includes('.generated.'))

async function read(name: string): Promise<string> {
  // The tool is the boundary: it decides what a name may mean.
  if (!(await list()).includes(name)) throw new Error(`No source file is named ${name}.`)
  return readFile(join(folder, name), 'utf8')
}

const sandbox = createSandbox({ timeout: 5_000, providers: [{ name: 'files', tools: { list, read } }] })

const report = await sandbox.execute({
  code: `
    const names = await files.list()
    console.log('Reading', names.length, 'files in parallel')
    const sizes = await Promise.all(
      names.map(async (name) => ({ name, lines: (await files.read(name)).split('\\n').length })),
    )
    return {
      files: sizes.length,
      lines: sizes.reduce((sum, { lines }) => sum + lines, 0),
      longest: sizes.sort((a, b) => b.lines - a.lines).slice(0, 3),
    }`,
})
console.log('A report on the sources:')
console.dir(report, { depth: null })

const spin = await sandbox.execute({ code: `console.log('Spinning'); for (;;) {}`, timeout: 300 })
console.log('\nA program that never stops:')
console.dir(spin, { depth: null })

const next = await sandbox.execute({ code: `'The sandbox carries on'` })
console.log('\nThe run after it:')
console.dir(next, { depth: null })

await sandbox.close()
if (report.failure || next.failure) process.exitCode = 1
