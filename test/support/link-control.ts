import assert from 'node:assert/strict';
import { computeChecksum, concatBytes, encodeUint16 } from './packets.ts';

const isZeroed = (data) => data.every((byte) => byte === 0);

/** Throws unless `frame` is ARP, NDP or a DHCP request in which every optional field has a fixed value. */
export function assertNoCovertData(frame, message = undefined) {
  let offset = 12;
  while ([0x8100, 0x88a8, 0x9100].includes(frame.readUInt16BE(offset))) offset += 4;
  const packet = frame.subarray(offset + 2);
  const measurePacket = { 2054: measureValidArp, 34525: measureValidNdp, 2048: measureValidDhcp }[
    frame.readUInt16BE(offset)
  ];
  const length = offset <= 20 && measurePacket?.(packet, frame);
  const isGroupFixed = !(frame[0] & 1) || /^(f{12}|3333(0000000[12]|ff.{6}))$/.test(frame.toString('hex', 0, 6));
  assert(length && isGroupFixed && packet.length <= Math.max(length, 46) && isZeroed(packet.subarray(length)), message);
}

function measureValidArp(packet, frame) {
  const target = packet.subarray(18, 24);
  const isTargetFixed = [Buffer.alloc(6), frame.subarray(0, 6), packet.subarray(8, 14)].some((mac) =>
    target.equals(mac),
  );
  return /^000[16]08000604000[12]/.test(packet.toString('hex')) && isTargetFixed && 28;
}

function measureValidNdp(packet, frame) {
  const body = packet.subarray(40, 40 + packet.readUInt16BE(4));
  const source = frame.toString('hex', 6, 12);
  const isProbe = isZeroed(packet.subarray(8, 24));
  const forms = [
    `8500.{4}0{8}(0101${source})?`,
    `8700.{4}0{8}.{32}(${isProbe ? '0e01.{12}' : `0101${source}`})?`,
    `8800.{4}[02468ace]0{7}.{32}(0201${source})?`,
  ];
  return (
    /^60000000.{4}3aff.{32}(ff02|fe[89ab]|fd000{27}[123])/.test(packet.toString('hex')) &&
    new RegExp(`^(${forms.join('|')})$`).test(body.toString('hex')) &&
    computeChecksum(concatBytes(packet.subarray(8, 40), [0, 58], encodeUint16(body.length), body)) === 0 &&
    40 + body.length
  );
}

function measureValidDhcp(packet, frame) {
  const source = frame.toString('hex', 6, 12);
  const headers = '4500.{4}0{8}4011.{4}(0{8}|0a000001)f{8}00440043.{8}';
  const fixed = `01010600.{8}00..[08]000.{8}0{24}${source}0{404}63825363`;
  const options = `35010[13478](3204.{8})?(3604.{8})?(3902.{4})?(5000)?(3d0701${source})?(37[01].(..){1,24})?ff0*`;
  const length = packet.readUInt16BE(2);
  return (
    new RegExp(`^${headers}${fixed}${options}$`).test(packet.toString('hex', 0, length)) &&
    computeChecksum(packet.subarray(0, 20)) === 0 &&
    computeChecksum(
      concatBytes(packet.subarray(12, 20), [0, 17], encodeUint16(length - 20), packet.subarray(20, length)),
    ) === 0 &&
    length
  );
}
