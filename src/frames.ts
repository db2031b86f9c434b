// Messages as bytes on a pipe: three lengths, then a JSON head, a packet's text and a packet's bytes.
// The packet stays out of the head so that its JSON is not escaped a second time.

const PREFIX = 12

export function toFrame(message: object): Uint8Array[] {
  const { text = '', bytes, ...fields } = message as { text?: string; bytes?: ArrayBuffer }
  const head = JSON.stringify(fields)
  const headSize = Buffer.byteLength(head)
  const textSize = Buffer.byteLength(text)
  const frame = Buffer.allocUnsafe(PREFIX + headSize + textSize)
  frame.writeUInt32LE(headSize, 0)
  frame.writeUInt32LE(textSize, 4)
  // One more than the length, since an empty buffer differs from none.
  frame.writeUInt32LE(bytes ? bytes.byteLength + 1 : 0, 8)
  frame.write(head, PREFIX)
  frame.write(text, PREFIX + headSize)
  return bytes?.byteLength ? [frame, new Uint8Array(bytes)] : [frame]
}

function readFrame(frame: Buffer, start: number, end: number): unknown {
  const textStart = start + PREFIX + frame.readUInt32LE(start)
  const textEnd = textStart + frame.readUInt32LE(start + 4)
  const message = JSON.parse(frame.toString('utf8', start + PREFIX, textStart))
  message.text = frame.toString('utf8', textStart, textEnd)
  message.bytes = frame.readUInt32LE(start + 8) ? new Uint8Array(frame.subarray(textEnd, end)).buffer : undefined
  return message
}

/** Returns the function to feed chunks to; it keeps none of them. It throws on a frame that is malformed or too large. */
export function createFrameReader(
  onMessage: (message: unknown) => void,
  sizeLimit: () => number,
): (chunk: Buffer) => void {
  // The start of a frame, in a buffer as long as its prefix or, once that is known, as the whole frame.
  let partial: Buffer | undefined
  let filled = 0

  function frameSize(buffer: Buffer, at: number): number {
    const size = buffer.readUInt32LE(at) + buffer.readUInt32LE(at + 4) + Math.max(0, buffer.readUInt32LE(at + 8) - 1)
    if (size === 0 || size > sizeLimit()) throw new Error(`a message claimed ${size} bytes`)
    return PREFIX + size
  }

  return (chunk) => {
    for (let at = 0; at < chunk.length; ) {
      if (!partial) {
        const size = chunk.length - at >= PREFIX ? frameSize(chunk, at) : PREFIX
        if (at + size <= chunk.length) {
          onMessage(readFrame(chunk, at, at + size))
          at += size
          continue
        }
        partial = Buffer.allocUnsafe(size)
        filled = 0
      }
      const copied = chunk.copy(partial, filled, at)
      filled += copied
      at += copied
      if (filled < partial.length) return
      const frame: Buffer = partial
      partial = frame.length === PREFIX ? Buffer.concat([frame], frameSize(frame, 0)) : undefined
      if (!partial) onMessage(readFrame(frame, 0, frame.length))
    }
  }
}
