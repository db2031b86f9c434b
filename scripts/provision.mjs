import { mkdirSync, rmSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { prepare, quit, root, run, windows } from './commands.mjs'

/** The folder of a Node binary of this major version, installed under .node if need be. @type {(major: number) => string} */
export function provisionNode(major) {
  if (major === Number.parseInt(process.versions.node, 10)) return dirname(process.execPath)
  const home = join(root, '.node', String(major))
  const find = () =>
    [join(home, 'bin'), home, join(home, 'node_modules/node/bin')].find(
      (folder) => run(join(folder, windows ? 'node.exe' : 'node'), ['--version'], { stdio: 'ignore' }) === 0,
    )
  const conda = ['create', '--yes', '--quiet', '--prefix', home, '--override-channels', '-c', 'conda-forge']
  /** @type {[string, string[]][]} */
  const installers = [
    ['micromamba', [...conda, `nodejs=${major}`]],
    ['mamba', [...conda, `nodejs=${major}`]],
    ['conda', [...conda, `nodejs=${major}`]],
    ['npm', ['install', '--prefix', home, '--no-save', `node@${major}`]],
  ]
  for (const [command, args] of installers) {
    const found = find()
    if (found) return found
    if (run(command, ['--version'], { stdio: 'ignore' }) !== 0) continue
    console.error(`Installing Node ${major} into .node with ${command}`)
    rmSync(home, { recursive: true, force: true })
    if (command === 'npm') {
      // The package's install script is what fetches the binary.
      mkdirSync(home, { recursive: true })
      writeFileSync(join(home, 'package.json'), JSON.stringify({ private: true, allowScripts: { node: true } }))
    }
    prepare(command, args)
  }
  return find() ?? quit(`Could not install Node ${major}. Install it yourself and run this again.`)
}
