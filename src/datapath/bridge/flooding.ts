import { type Address, toIpv4Address } from '../../net/address.ts';
import { buildArpRequest } from '../../packet/arp.ts';
import { computeChecksum } from '../../packet/checksum.ts';
import * as Descriptor from '../../packet/descriptor.ts';
import { getSourceMac, writeMac } from '../../packet/ethernet.ts';
import type { Frame } from '../../packet/frame.ts';
import { V4_CHECKSUM, V4_TTL } from '../../packet/ip.ts';
import { buildSolicitation } from '../../packet/ndp.ts';
import { isForwarded, isIngressDrop, NO_RECIPIENT, QUEUED } from '../../packet/reasons.ts';
import type { PolicyEvaluator } from '../../policy/evaluator/evaluator.ts';
import { RateLimiter } from '../limits/rate-limit.ts';
import { listOutputPorts } from './forwarding.ts';
import { Recipients, type RecipientVerdict } from './recipients.ts';
import type { BridgeState } from './state.ts';

const MAX_PENDING_PER_PORT = 32;
const MAX_SOLICITATIONS = 64;
/** A locally administered source MAC, for solicitations that cannot use the sender's. */
const SOLICITOR_MAC = 0x027461707761;
/** The destination and source MACs, which VLAN tags follow. */
const VLAN_TAG_OFFSET = 12;

export interface FloodOutput {
  send(port: number, frame: Frame): void;
  sendBytes(port: number, bytes: Uint8Array): void;
  report(frame: Frame): void;
}

interface Replication {
  readonly frame: Frame;
  /** By port, the MACs that were sent a unicast copy, or `all` if the original frame was sent. */
  readonly delivered: Map<number, Set<number> | 'all'>;
  result?: RecipientVerdict;
  hasDenials?: boolean;
}

/**
 * Replicates a broadcast or multicast frame to the recipients that policy allows. If a possible recipient is a known
 * endpoint that has not been located, its address is solicited and the frame is queued for up to 2 s.
 */
export class Flooder {
  private readonly bridge: BridgeState;
  private readonly output: FloodOutput;
  /** By input port. */
  private readonly pending = new Map<number, Replication[]>();
  private readonly solicitationRate = new RateLimiter({ burst: 4, perSecond: 1 });
  private retriedVersion = 0;

  constructor(bridge: BridgeState, output: FloodOutput) {
    this.bridge = bridge;
    this.output = output;
  }

  /** Sets `frame.verdict`. If the frame is queued with no copy sent, its clone is reported later. */
  deliver(frame: Frame, policy: PolicyEvaluator): void {
    const replication: Replication = { frame, delivered: new Map() };
    const recipients = new Recipients(this.bridge, frame, policy);
    const restrictedPorts = this.replicate(replication, recipients);
    const needsSender = recipients.isSenderAmbiguous && replication.hasDenials;
    const ports = needsSender ? [frame.port, ...restrictedPorts] : restrictedPorts;
    const targets = recipients.findUnlocated(ports);
    if (!targets) return;
    if (this.solicitationRate.tryAcquire(recipients.senders[0]! * 2 ** 16 + frame.port, frame))
      this.sendSolicitations(frame, ports, [...targets]);
    const queue = this.pending.getOrInsert(frame.port, []);
    if (queue.length === MAX_PENDING_PER_PORT) return;
    queue.push({ ...replication, frame: frame.clone() });
    if (replication.delivered.size === 0) frame.verdict = QUEUED;
  }

  /** Delivers pending frames to the endpoints that have been located since the last call. */
  retry(policy: PolicyEvaluator): void {
    if (this.pending.size === 0 || this.retriedVersion === this.bridge.neighbors.version) return;
    this.retriedVersion = this.bridge.neighbors.version;
    for (const replication of [...this.pending.values()].flat()) {
      const { frame, delivered } = replication;
      const wasQueued = delivered.size === 0;
      this.replicate(replication, new Recipients(this.bridge, frame, policy));
      if (wasQueued && delivered.size > 0) this.output.report(frame);
    }
  }

  expire(nowSeconds: number): void {
    this.solicitationRate.expire(nowSeconds);
    this.removePending((frame) => ((nowSeconds - frame.seconds) | 0) > 1);
  }

  /** Any pending frame may refer to the port's number, so all are removed. */
  removePort(): void {
    this.removePending(() => true);
  }

  private removePending(isExpired: (frame: Frame) => boolean): void {
    for (const [port, queue] of this.pending) {
      while (queue[0] && isExpired(queue[0].frame)) {
        const { frame, delivered } = queue.shift()!;
        if (delivered.size === 0) this.output.report(frame);
      }
      if (queue.length === 0) this.pending.delete(port);
    }
  }

  /** Sends the outstanding copies and sets the verdict. Returns the uplink ports that could not be flooded. */
  private replicate(replication: Replication, recipients: Recipients): number[] {
    const { frame, delivered } = replication;
    const restrictedPorts: number[] = [];
    if (delivered.size === 0) replication.result = undefined;
    for (const port of listOutputPorts(this.bridge, frame)) {
      const deliveredMacs = delivered.get(port) ?? new Set<number>();
      if (deliveredMacs === 'all') continue;
      const delivery = recipients.evaluatePort(port);
      const { result } = replication;
      if (!result || (isForwarded(delivery.verdict) && !isForwarded(result.verdict))) replication.result = delivery;
      if (delivery.macs) restrictedPorts.push(port);
      replication.hasDenials ||= !!delivery.macs || !isForwarded(delivery.verdict);
      if (!isForwarded(delivery.verdict)) continue;
      if (!delivery.macs && deliveredMacs.size === 0) this.output.send(port, frame);
      for (const mac of new Set(delivery.macs).difference(deliveredMacs))
        this.output.send(port, buildUnicastCopy(frame, mac, recipients.isDestinationDenied));
      delivered.set(port, delivery.macs ? deliveredMacs.union(new Set(delivery.macs)) : 'all');
    }
    frame.verdict = replication.result?.verdict ?? NO_RECIPIENT;
    frame.setFlag(Descriptor.IS_EVALUATED);
    if (isIngressDrop(frame.verdict))
      frame.l7Metadata = { names: [], records: [], deniedIpcacheIndex: replication.result!.ipcacheIndex };
    return restrictedPorts;
  }

  /** Solicits on the frame's VLAN. A long list of `targets` is covered over successive seconds. */
  private sendSolicitations(frame: Frame, ports: readonly number[], targets: readonly Address[]): void {
    const start = ((frame.seconds >>> 0) % Math.ceil(targets.length / MAX_SOLICITATIONS)) * MAX_SOLICITATIONS;
    const tags = frame.getBytes(frame.start + VLAN_TAG_OFFSET, frame.network - 2);
    for (const target of targets.slice(start, start + MAX_SOLICITATIONS)) {
      const request = buildResolutionRequest(frame, target);
      const tagged = Buffer.concat([request.subarray(0, VLAN_TAG_OFFSET), tags, request.subarray(VLAN_TAG_OFFSET)]);
      for (const port of ports) this.output.sendBytes(port, tagged);
    }
  }
}

function buildResolutionRequest(frame: Frame, target: Address): Buffer {
  if (target.family === 6) return buildSolicitation(SOLICITOR_MAC, target);
  // A request from 0.0.0.0 signals a conflict to a host that is probing `target` (RFC 5227), so it is only a fallback.
  return frame.family === 4
    ? buildArpRequest(getSourceMac(frame), toIpv4Address(frame.src3), target)
    : buildArpRequest(SOLICITOR_MAC, toIpv4Address(0), target);
}

/** A router forwards frames sent to its MAC, so an IPv4 copy whose destination is denied gets a TTL of 1. */
function buildUnicastCopy(frame: Frame, mac: number, isDestinationDenied: boolean): Frame {
  const copy = frame.clone();
  const { data, network } = copy;
  writeMac(data, copy.start, mac);
  if (!isDestinationDenied) return copy;
  const headerEnd = network + (data.getUint8(network) & 15) * 4;
  data.setUint8(network + V4_TTL, 1);
  data.setUint16(network + V4_CHECKSUM, 0);
  data.setUint16(network + V4_CHECKSUM, computeChecksum(data, network, headerEnd));
  return copy;
}
