// Stands in for a worker that has been taken over. A run's code is the list of messages to send, where a number is that
// many ms of silence.
import { writeSync } from 'node:fs'
import { createFrameReader, toFrame } from '../src/shared-frames.ts'
import { PROTOCOL_VERSION } from '../src/shared-protocol.ts'

const send = (message) => {
  for (const part of toFrame(message)) writeSync(1, part)
}

/** Gets a core a tenth of the time, as under a CPU quota. */
function starve(ms) {
  for (const end = Date.now() + ms; Date.now() < end; ) {
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 180)
    for (const slice = Date.now() + 20; Date.now() < slice; );
  }
}

function onMessage({ type, id, request }) {
  if (type === 'ping') send({ type: 'pong' })
  if (type === 'end') send({ type: 'done', id, retained: false })
  if (type !== 'start') return
  for (const message of JSON.parse(request.code)) {
    if (typeof message === 'string') writeSync(1, message)
    else if (typeof message === 'number') starve(message)
    else send({ id, spent: 0, ...message })
  }
}

process.stdin.on(
  'data',
  createFrameReader(onMessage, () => Infinity),
)
send({ type: 'ready', protocol: Number(process.argv[2] ?? PROTOCOL_VERSION) })
