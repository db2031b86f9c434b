// The notices that must ship with bundled packages.
import { readdir } from 'node:fs/promises'
import { join } from 'node:path'

async function licenceNotice(folder: string): Promise<string> {
  const { name, version, license } = await Bun.file(join(folder, 'package.json')).json()
  const file = (await readdir(folder)).find((entry) => /^licen[cs]e/i.test(entry))
  if (!file) throw new Error(`${name} is bundled but has no licence file to ship.`)
  return `${name} ${version} (${license})\n\n${(await Bun.file(join(folder, file)).text()).trim()}`
}

/** `inputs` are the paths of the files that went into a bundle. */
export async function licenceNotices(inputs: string[]): Promise<string> {
  const folders = new Set(inputs.flatMap((input) => /^.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(input)?.[0] ?? []))
  return (await Promise.all([...folders].sort().map(licenceNotice))).join('\n\n----\n\n')
}
