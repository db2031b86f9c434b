import { spawnSync } from 'node:child_process'

/** The resident memory of each of these processes that is alive, in MB. */
export function residentMb(pids: number[]): number[] {
  if (pids.length === 0) return []
  const { stdout } = spawnSync('ps', ['-o', 'rss=', '-p', pids.join(',')], { encoding: 'utf8' })
  return stdout
    .split('\n')
    .map((kb) => Number(kb) / 1024)
    .filter((mb) => mb > 0)
}

export const sum = (values: number[]): number => values.reduce((total, value) => total + value, 0)

export const median = (values: number[]): number => values.toSorted((a, b) => a - b)[values.length >> 1] ?? Number.NaN

/** Returns false if the process has just gone. */
export function signal(pid: number, name: NodeJS.Signals): boolean {
  try {
    return process.kill(pid, name)
  } catch {
    return false
  }
}
