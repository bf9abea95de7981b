/** The Internet checksum (RFC 1071) of `data[from, to)`, continuing from a partial sum. */
export function computeChecksum(data: DataView, from: number, to: number, partial = 0): number {
  let sum = partial + sumWords(data, from, to);
  while (sum > 0xffff) sum = (sum & 0xffff) + Math.floor(sum / 0x10000);
  return ~sum & 0xffff;
}

export function sumWords(data: DataView, from: number, to: number): number {
  let sum = 0;
  let offset = from;
  for (; offset + 1 < to; offset += 2) sum += data.getUint16(offset);
  return offset < to ? sum + (data.getUint8(offset) << 8) : sum;
}

const CRC32C_TABLE = Int32Array.from({ length: 256 }, (_, byte) => {
  let crc = byte;
  for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0x82f63b78 : 0);
  return crc;
});

/** SCTP's checksum (RFC 9260, appendix A). */
export function computeCrc32c(bytes: Uint8Array): number {
  return ~bytes.reduce((crc, byte) => (crc >>> 8) ^ CRC32C_TABLE[(crc ^ byte) & 255]!, -1) >>> 0;
}
