import { OutputFile } from '../src/capture/output-file.ts';
import { buildPcapHeader } from '../src/capture/pcap.ts';
import { type AllowedConnection, type ClusterSize, createRandom } from './cluster.ts';
import { getTempPath } from './measure.ts';

export interface TrafficProfile {
  readonly frames: number;
  readonly flows: number;
  readonly ipv6Percent?: number;
  readonly deniedPercent?: number;
  /** Frame lengths, sampled uniformly. A frame is never shorter than its headers. */
  readonly sizes?: readonly number[];
  /** The number of consecutive frames from one flow. */
  readonly burstLength?: number;
}

/** Writes a pcap of pod-to-pod flows. Each frame has a random flow and, after the handshake, a random direction. */
export function writeCapture(
  name: string,
  { pods, apps }: ClusterSize,
  allowedConnections: readonly AllowedConnection[],
  traffic: TrafficProfile,
): string {
  const { frames, ipv6Percent = 20, deniedPercent = 10, sizes = [64], burstLength = 1 } = traffic;
  const nextRandom = createRandom(2);
  const pickPod = (app: number): number => app + apps * nextRandom(Math.floor(pods / apps));
  const flows = Array.from({ length: traffic.flows }, () => {
    const { src, dst, protocol, port } = allowedConnections[nextRandom(allowedConnections.length)]!;
    const ports = [32768 + nextRandom(28000), nextRandom(100) < deniedPercent ? 30_000 : port];
    return {
      pods: [pickPod(src), pickPod(dst)],
      ports,
      isTcp: protocol === 'TCP',
      isIpv6: nextRandom(100) < ipv6Percent,
      frameCount: 0,
    };
  });
  const file = new OutputFile(getTempPath(name));
  const { buffer } = file;
  file.write(buildPcapHeader());
  for (let n = 0, flow = flows[0]!; n < frames; n++) {
    if (n % burstLength === 0) flow = flows[nextRandom(flows.length)]!;
    const direction = flow.frameCount < 3 ? flow.frameCount % 2 : nextRandom(2);
    const ipHeader = flow.isIpv6 ? 40 : 20;
    const size = Math.max(sizes[nextRandom(sizes.length)]!, 14 + ipHeader + (flow.isTcp ? 20 : 8));
    file.reserve(16 + size);
    const record = file.length;
    const [ip, transport] = [record + 30, record + 30 + ipHeader];
    file.length += 16 + size;
    buffer.fill(0, record, file.length);
    buffer.writeUInt32LE(1_700_000_000 + Math.floor(n / 1e6), record);
    buffer.writeUInt32LE(n % 1e6, record + 4);
    buffer.writeUInt32LE(size, record + 8);
    buffer.writeUInt32LE(size, record + 12);
    buffer.writeUInt16BE(flow.isIpv6 ? 0x86dd : 0x0800, ip - 2);
    buffer[ip] = flow.isIpv6 ? 0x60 : 0x45;
    buffer.writeUInt16BE(size - 14 - (flow.isIpv6 ? 40 : 0), ip + (flow.isIpv6 ? 4 : 2));
    buffer[ip + (flow.isIpv6 ? 6 : 9)] = flow.isTcp ? 6 : 17;
    for (const side of [0, 1]) {
      const pod = flow.pods[direction ^ side]!;
      if (flow.isIpv6) buffer[ip + 8 + side * 16] = 0xfd;
      buffer.writeUInt32BE(
        flow.isIpv6 ? pod : 0x0a010000 + pod,
        flow.isIpv6 ? ip + 20 + side * 16 : ip + 12 + side * 4,
      );
      buffer.writeUInt16BE(flow.ports[direction ^ side]!, transport + side * 2);
    }
    if (flow.isTcp) buffer.writeUInt16BE(0x5000 | ([0x02, 0x12][flow.frameCount] ?? 0x10), transport + 12);
    else buffer.writeUInt16BE(size - 14 - ipHeader, transport + 4);
    flow.frameCount++;
  }
  file.close();
  return getTempPath(name);
}
