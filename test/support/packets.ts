// Builds frames and captures from the RFCs, sharing no code with the product.

export const FLAGS = { F: 1, S: 2, R: 4, P: 8, A: 16 };
export const BROADCAST = 'ff:ff:ff:ff:ff:ff';

export const concatBytes = (...parts) => Buffer.concat(parts.map((part) => Buffer.from(part)));
export const encodeUint16 = (value) => [(value >>> 8) & 255, value & 255];
export const encodeUint32 = (value) => [...encodeUint16(value >>> 16), ...encodeUint16(value)];
export const encodeMac = (text) => Buffer.from(text.replaceAll(':', ''), 'hex');

export function encodeAddress(text) {
  if (!text.includes(':')) return Buffer.from(text.split('.').map(Number));
  const [head, tail = []] = text.split('::').map((half) => half.split(':').filter(Boolean));
  const groups = [...head, ...Array(8 - head.length - tail.length).fill('0'), ...tail];
  return Buffer.from(groups.flatMap((group) => encodeUint16(Number.parseInt(group, 16))));
}

export function computeChecksum(data) {
  let sum = 0;
  for (let i = 0; i < data.length; i++) sum += i % 2 ? data[i] : data[i] << 8;
  return 0xffff - (((sum - 1) % 0xffff) + 1);
}

export function buildIp(
  src,
  dst,
  protocol,
  payload,
  { id = 1, offset = 0, moreFragments = false, options = [], hopLimit = 64 } = {},
) {
  if (src.includes(':')) {
    const isFragment = offset > 0 || moreFragments;
    const body = isFragment
      ? concatBytes([protocol, 0], encodeUint16(offset | Number(moreFragments)), encodeUint32(id), payload)
      : payload;
    return concatBytes(
      [0x60, 0, 0, 0],
      encodeUint16(body.length),
      [isFragment ? 44 : protocol, hopLimit],
      encodeAddress(src),
      encodeAddress(dst),
      body,
    );
  }
  const length = 20 + options.length;
  const header = concatBytes(
    [0x40 + length / 4, 0],
    encodeUint16(length + payload.length),
    encodeUint16(id),
    encodeUint16(offset / 8 + (moreFragments ? 0x2000 : 0)),
    [hopLimit, protocol, 0, 0],
    encodeAddress(src),
    encodeAddress(dst),
    options,
  );
  header.writeUInt16BE(computeChecksum(header), 10);
  return concatBytes(header, payload);
}

function writeChecksum(src, dst, protocol, segment, byteOffset) {
  const pseudoHeader =
    protocol === 1
      ? []
      : concatBytes(encodeAddress(src), encodeAddress(dst), [0, protocol], encodeUint16(segment.length));
  segment.writeUInt16BE(computeChecksum(concatBytes(pseudoHeader, segment)), byteOffset);
  return segment;
}

export function buildTcp(src, sport, dst, dport, flags = 'S', { seq = 1000, ack = 0, data = '' } = {}) {
  const bits = [...flags].reduce((sum, flag) => sum | FLAGS[flag], 0);
  const segment = concatBytes(
    encodeUint16(sport),
    encodeUint16(dport),
    encodeUint32(seq),
    encodeUint32(ack),
    [0x50, bits, 0xff, 0xff, 0, 0, 0, 0],
    data,
  );
  return buildIp(src, dst, 6, writeChecksum(src, dst, 6, segment, 16));
}

export function buildUdp(src, sport, dst, dport, data: string | Buffer = 'data') {
  return buildIp(
    src,
    dst,
    17,
    writeChecksum(
      src,
      dst,
      17,
      concatBytes(encodeUint16(sport), encodeUint16(dport), encodeUint16(8 + data.length), [0, 0], data),
      6,
    ),
  );
}

export const buildSctp = (src, sport, dst, dport) =>
  buildIp(src, dst, 132, concatBytes(encodeUint16(sport), encodeUint16(dport), Buffer.alloc(8), [1, 0, 0, 4]));

export function buildIcmp(src, dst, type, { code = 0, rest = encodeUint32(0x70001), data = [], hopLimit = 64 } = {}) {
  const protocol = src.includes(':') ? 58 : 1;
  return buildIp(
    src,
    dst,
    protocol,
    writeChecksum(src, dst, protocol, concatBytes([type, code, 0, 0], rest, data), 2),
    { hopLimit },
  );
}

/** Fragments the payload of `packet` into the given [from, to) byte ranges. */
export function fragmentPacket(packet, ranges, id = 1) {
  const isV6 = packet[0] >>> 4 === 6;
  const formatAddress = (byteOffset) =>
    isV6
      ? packet.toString('hex', byteOffset, byteOffset + 16).replace(/.{4}(?!$)/g, '$&:')
      : [...packet.subarray(byteOffset, byteOffset + 4)].join('.');
  const payload = packet.subarray(isV6 ? 40 : 20);
  return ranges.map(([from, to = payload.length]) =>
    buildIp(
      formatAddress(isV6 ? 8 : 12),
      formatAddress(isV6 ? 24 : 16),
      packet[isV6 ? 6 : 9],
      payload.subarray(from, to),
      {
        id,
        offset: from,
        moreFragments: to < payload.length,
      },
    ),
  );
}

export function buildEthernet(
  packet,
  {
    from = '02:00:00:00:00:01',
    to = '02:00:00:00:00:02',
    tags = [],
    type = packet[0] >>> 4 === 6 ? 0x86dd : 0x0800,
  } = {},
) {
  return concatBytes(encodeMac(to), encodeMac(from), ...tags.map(encodeUint32), encodeUint16(type), packet);
}

export function buildArp(operation, senderMac, sender, target, { from = senderMac, to = BROADCAST } = {}) {
  return buildEthernet(
    concatBytes(
      [0, 1, 8, 0, 6, 4, 0, operation],
      encodeMac(senderMac),
      encodeAddress(sender),
      Buffer.alloc(6),
      encodeAddress(target),
    ),
    { from, to, type: 0x0806 },
  );
}

/** Each frame is bytes, or `{ frame, seconds, captured }`. */
export function buildPcap(frames, { link = 1, isBigEndian = false, isNanosecond = false } = {}) {
  const encodeWord = (value) => (isBigEndian ? encodeUint32(value) : encodeUint32(value).reverse());
  const version = isBigEndian ? [0, 2, 0, 4] : [2, 0, 4, 0];
  const records = frames.map((item) => {
    const { frame, seconds = 0, captured = frame.length } = Buffer.isBuffer(item) ? { frame: item } : item;
    return concatBytes(
      encodeWord(1_700_000_000 + seconds),
      encodeWord(5),
      encodeWord(captured),
      encodeWord(frame.length),
      frame.subarray(0, captured),
    );
  });
  return Buffer.concat([
    concatBytes(
      encodeWord(isNanosecond ? 0xa1b23c4d : 0xa1b2c3d4),
      version,
      encodeWord(0),
      encodeWord(0),
      encodeWord(262144),
      encodeWord(link),
    ),
    ...records,
  ]);
}

/** The frames of a little-endian pcap. */
export function parsePcap(capture) {
  const frames = [];
  for (let byteOffset = 24; byteOffset < capture.length; byteOffset += 16 + frames.at(-1).length)
    frames.push(capture.subarray(byteOffset + 16, byteOffset + 16 + capture.readUInt32LE(byteOffset + 8)));
  return frames;
}

export function buildDhcp(
  type,
  clientMac,
  { transaction = 7, leased = '0.0.0.0', clientAddress = '0.0.0.0', options = [] } = {},
) {
  const isReply = [2, 5, 6].includes(type);
  const fixed = concatBytes(
    [isReply ? 2 : 1, 1, 6, 0],
    encodeUint32(transaction),
    Buffer.alloc(4),
    encodeAddress(clientAddress),
    encodeAddress(leased),
    Buffer.alloc(8),
    encodeMac(clientMac),
    Buffer.alloc(202),
  );
  return concatBytes(fixed, encodeUint32(0x63825363), [53, 1, type, 51, 4], encodeUint32(600), options, [255]);
}
