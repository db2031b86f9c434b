// Stands in for a worker that has been taken over. A run's code is the list of messages to send.
import { writeSync } from 'node:fs'
import { createFrameReader, toFrame } from '../src/shared-frames.ts'
import { PROTOCOL_VERSION } from '../src/shared-protocol.ts'

const send = (message) => {
  for (const part of toFrame(message)) writeSync(1, part)
}

function onMessage({ type, id, request }) {
  if (type === 'ping') send({ type: 'pong' })
  if (type === 'end') send({ type: 'done', id, retained: false })
  if (type !== 'start') return
  for (const message of JSON.parse(request.code)) {
    if (typeof message === 'string') writeSync(1, message)
    else send({ id, spent: 0, ...message })
  }
}

process.stdin.on(
  'data',
  createFrameReader(onMessage, () => Infinity),
)
send({ type: 'ready', protocol: Number(process.argv[2] ?? PROTOCOL_VERSION) })
