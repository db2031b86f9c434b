// Our own Node <-> workerd hop for tool values: raw bytes for a Uint8Array or { data: Uint8Array }, else JSON.
export function toBody(value) {
  if (value instanceof Uint8Array) return { headers: { kind: 'bytes' }, body: value }
  if (value?.data instanceof Uint8Array) return { headers: { kind: 'data' }, body: value.data }
  return { headers: { kind: 'json' }, body: JSON.stringify(value ?? null) }
}

export async function fromBody(message) {
  const kind = message.headers.get('kind')
  if (kind === 'json') return message.json()
  if (kind === null) throw new Error(await message.text())
  const data = new Uint8Array(await message.arrayBuffer())
  return kind === 'data' ? { data } : data
}
