// The running checksums that end a gzip and a zlib stream.

const CRC_TABLE = Int32Array.from({ length: 256 }, (_, byte) => {
  let crc = byte
  for (let bit = 0; bit < 8; bit++) crc = crc & 1 ? (crc >>> 1) ^ 0xedb88320 : crc >>> 1
  return crc
})

/** Starts from 0. */
export function crc32(sum: number, bytes: Uint8Array): number {
  let crc = ~sum
  for (let i = 0; i < bytes.length; i++) crc = (CRC_TABLE[(crc ^ (bytes[i] as number)) & 255] as number) ^ (crc >>> 8)
  return ~crc
}

/** Starts from 1. */
export function adler32(sum: number, bytes: Uint8Array): number {
  let low = sum & 0xffff
  let high = sum >>> 16
  for (let i = 0; i < bytes.length; i++) {
    low = (low + (bytes[i] as number)) % 65_521
    high = (high + low) % 65_521
  }
  return (high << 16) | low
}
