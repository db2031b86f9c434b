// Finding adapters, and running a child process under a time and a memory bound.
import { spawn } from 'node:child_process'
import { readdirSync, readFileSync } from 'node:fs'
import { basename, resolve } from 'node:path'

const ADAPTERS = resolve(import.meta.dirname, '../adapters')
const RSS_CAP_MB = 4096

/** Names from adapters/ or paths to other adapter files; none means all of adapters/. */
export function resolvePeers(wanted) {
  const list = wanted.length ? wanted : readdirSync(ADAPTERS).map((file) => basename(file, '.mjs'))
  return list.map((peer) => ({
    name: basename(peer).replace(/\.m?[jt]s$/, ''),
    path: /\/|\.m?[jt]s$/.test(peer) ? resolve(peer) : resolve(ADAPTERS, `${peer}.mjs`),
  }))
}

/** A process and its descendants, with resident size. Linux only; empty elsewhere. */
function processTree(pid) {
  try {
    const mb = Number(readFileSync(`/proc/${pid}/statm`, 'utf8').split(' ')[1]) / 256
    const children = readFileSync(`/proc/${pid}/task/${pid}/children`, 'utf8').split(' ').filter(Boolean)
    return [{ pid, mb }, ...children.flatMap((child) => processTree(Number(child)))]
  } catch {
    return []
  }
}

function kill(pid) {
  try {
    process.kill(pid, 'SIGKILL')
  } catch {} // already gone
}

/** Resolves when the child is gone. Its process group (workerd, sidecars) goes with it. */
export function runChild(script, args, { limitMs, onMessage }) {
  return new Promise((done) => {
    const child = spawn(process.execPath, ['--no-node-snapshot', script, ...args], {
      detached: true,
      stdio: ['ignore', 'pipe', 'pipe', 'ipc'],
    })
    let output = ''
    let stopped
    let peakMb = 0
    const stop = (why) => {
      stopped ??= why
      for (const { pid } of processTree(child.pid)) kill(pid)
      kill(-child.pid)
    }
    const interrupt = () => {
      stop('interrupted')
      process.exit(130)
    }
    const timer = setTimeout(stop, limitMs, `killed after ${limitMs} ms without progress`)
    const watch = setInterval(() => {
      peakMb = Math.max(
        peakMb,
        processTree(child.pid).reduce((sum, { mb }) => sum + mb, 0),
      )
      if (peakMb > RSS_CAP_MB) stop(`killed above ${RSS_CAP_MB} MB RSS`)
    }, 200)
    process.once('SIGINT', interrupt)
    for (const stream of [child.stdout, child.stderr])
      stream.on('data', (chunk) => (output = (output + chunk).slice(-20_000)))
    child.on('message', (message) => {
      timer.refresh()
      onMessage(message)
    })
    child.on('exit', (code, signal) => {
      clearTimeout(timer)
      clearInterval(watch)
      process.off('SIGINT', interrupt)
      kill(-child.pid)
      setTimeout(() => done({ ended: stopped ?? signal ?? `exit ${code}`, output, peakMb: Math.round(peakMb) }), 20)
    })
  })
}

export const send = (message) => new Promise((sent) => process.send(message, sent))
