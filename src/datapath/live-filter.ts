import { type Address, isSameAddress } from '../net/address.ts';
import { TCP, UDP } from '../net/protocols.ts';
import type { Batch } from '../packet/batch.ts';
import type { InjectDirection } from '../packet/build.ts';
import { decodeBatch } from '../packet/decode.ts';
import * as Descriptor from '../packet/descriptor.ts';
import { getDestinationMac, isGroupMac } from '../packet/ethernet.ts';
import { Frame } from '../packet/frame.ts';
import * as Reason from '../packet/reasons.ts';
import type { PolicyEvaluator } from '../policy/evaluator/evaluator.ts';
import { AddressResolution } from './bridge/address-resolution.ts';
import { DhcpSnooper } from './bridge/dhcp-snooper.ts';
import { Dhcpv6Snooper } from './bridge/dhcpv6-snooper.ts';
import { tryFastPathForward } from './bridge/fast-path.ts';
import { Flooder } from './bridge/flooding.ts';
import { canForwardTo, expandPortGroup, listOutputPorts, NO_PORT, selectOutputPort } from './bridge/forwarding.ts';
import { admitEthertype, admitIgmpMld } from './bridge/link-control.ts';
import type { PortBinding } from './bridge/port-bindings.ts';
import { listSenders, Recipients } from './bridge/recipients.ts';
import { checkSource } from './bridge/source-guard.ts';
import { BridgeState } from './bridge/state.ts';
import { getDstIpcacheIndex } from './conntrack/ipcache.ts';
import type { PendingVerdictQueue } from './conntrack/pending-verdict-queue.ts';
import type { ConnectionTableOptions } from './conntrack/table.ts';
import { EnforcingMode } from './enforcing-mode.ts';
import { Filter } from './filter.ts';
import type { DnsOptions } from './l7/dns/inspector.ts';
import { type DenyResponses, RejectResponder } from './reject-responder.ts';

/** At this rate, garbage collection scans a full connection table in about a minute. */
const GC_ENTRIES_PER_SECOND = 1 << 14;

/** The destination of the bridge's frames and events. */
export interface PacketOutput {
  /** Sends a frame to its OUT_PORT and counts it. Only for allowed frames that need no log entry. */
  forward(descriptor: number, data: DataView): void;
  send(port: number, frame: Frame): void;
  sendBytes(port: number, bytes: Uint8Array): void;
  /** Every frame is reported once, with its final verdict. */
  report(frame: Frame): void;
  /** False if `report` would discard the event of `frame`, so that its allowed requests need no L7 records. */
  canLog?(frame: Frame): boolean;
  /** Reports all leased `addresses` of `port`. Call `releaseLeases` once they are in the policy tables. */
  updateLeases(port: number, addresses: readonly Address[]): void;
}

export interface LiveFilterOptions extends Pick<ConnectionTableOptions, 'adviseHugePages'> {
  /** One element per possible port, initially NO_MAC. Receives the MAC of each endpoint port. */
  readonly macs: Float64Array;
  readonly maxFlows: number;
  readonly responses: DenyResponses;
  readonly auditMode: boolean;
  readonly dns: DnsOptions;
  /** The EtherTypes, besides IP and ARP, that are forwarded between uplink ports. */
  readonly passedEthertypes?: readonly number[];
}

/** The live datapath: source validation, output port selection, filtering, then delivery or a deny response. */
export class LiveFilter implements PendingVerdictQueue {
  readonly filter: Filter;
  readonly responder: RejectResponder;
  readonly bridge: BridgeState;
  private policy: PolicyEvaluator;
  private readonly resolution: AddressResolution;
  private readonly flooder: Flooder;
  private readonly dhcp: DhcpSnooper;
  private readonly dhcpv6: Dhcpv6Snooper;
  private readonly passedEthertypes: readonly number[];
  private readonly output: PacketOutput;
  /** Sends of frames released or built during a batch, deferred to its end to preserve frame order. */
  private readonly deferred: (() => void)[] = [];

  constructor(
    policy: PolicyEvaluator,
    bindings: readonly PortBinding[],
    output: PacketOutput,
    { macs, maxFlows, responses, auditMode, dns, adviseHugePages, passedEthertypes = [] }: LiveFilterOptions,
  ) {
    this.passedEthertypes = passedEthertypes;
    this.policy = policy;
    this.output = output;
    this.bridge = new BridgeState(macs, () => this.filter.connections.invalidateAll());
    this.bridge.bind(policy.tables, bindings);
    this.resolution = new AddressResolution(this.bridge, (to, bytes) =>
      this.deferSend(expandPortGroup(this.bridge, to), bytes),
    );
    this.flooder = new Flooder(this.bridge, output);
    this.dhcp = new DhcpSnooper(this.bridge, (frame) => this.isAllowedByPolicy(frame));
    this.dhcpv6 = new Dhcpv6Snooper(this.bridge, (frame) => this.isAllowedByPolicy(frame));
    this.bridge.leases.onChange = (port, addresses) => output.updateLeases(port, addresses);
    // The address's next owner must not inherit these connections.
    this.bridge.leases.onRemove = (port, releasedAddress) => {
      if (this.bridge.linkLocals.findOwnerPort(releasedAddress) === port)
        this.filter.connections.removeMatching((address) => isSameAddress(address, releasedAddress));
    };
    this.filter = new Filter(policy, this, {
      mode: new EnforcingMode(this.bridge),
      capacity: maxFlows,
      adviseHugePages,
      ports: this.bridge.ports,
      auditMode,
      dns,
      logsAllowedRequests: (frame) => output.canLog?.(frame) ?? true,
    });
    this.responder = new RejectResponder(responses);
  }

  /** Call before `setPolicy`, while the tables still map each address to its previous port. */
  removeUnusedPorts(bindings: readonly PortBinding[]): void {
    for (const [port, { role }] of this.bridge.ports.bindings.entries())
      if (role !== 'unused' && bindings[port]!.role === 'unused') this.removePort(port);
  }

  /** Replaces the policy and port bindings. Call between batches. */
  setPolicy(policy: PolicyEvaluator, bindings: readonly PortBinding[]): void {
    this.policy = policy;
    this.bridge.bind(policy.tables, bindings);
    this.filter.setPolicy(policy);
  }

  /** Call when `port` is attached to a new device. */
  resetPort(port: number): void {
    this.bridge.resetPort(port);
  }

  /** Call about once a second. */
  expire(nowSeconds: number): void {
    this.filter.fragments.expire(nowSeconds);
    this.filter.connections.collectExpired(nowSeconds, GC_ENTRIES_PER_SECOND);
    this.filter.inspector.fqdnCache.collectExpired(nowSeconds, GC_ENTRIES_PER_SECOND);
    this.bridge.expire(nowSeconds);
    this.flooder.expire(nowSeconds);
    this.runDeferred();
  }

  releaseLeases(port: number): void {
    for (const frame of this.bridge.leases.releaseReplies(port)) this.finalizeFrame(frame);
  }

  processBatch(batch: Batch): void {
    const { data, first, end } = batch;
    decodeBatch(batch);
    for (let descriptor = first | 0; descriptor < end; descriptor = (descriptor + Descriptor.SIZE) | 0)
      if (!tryFastPathForward(this.bridge, data, descriptor)) this.preprocessFrame(new Frame(data, descriptor));
    this.filter.processBatch(batch);
    for (let descriptor = first | 0; descriptor < end; descriptor = (descriptor + Descriptor.SIZE) | 0) {
      if (isFastPathForward(descriptor)) this.output.forward(descriptor, data);
      else if (Descriptor.VERDICT[descriptor] !== Reason.QUEUED) this.finalizeFrame(new Frame(data, descriptor));
    }
    this.runDeferred();
    this.flooder.retry(this.policy);
  }

  enqueue(frame: Frame): Frame {
    return Object.assign(frame.clone(), { verdict: Reason.QUEUED });
  }

  release(frame: Frame): void {
    this.deferred.push(() => this.finalizeFrame(frame));
  }

  inject(template: Frame, direction: InjectDirection, bytes: Buffer): void {
    if (direction === 'reply') this.responder.sentCount++;
    this.deferSend(direction === 'reply' ? [template.port] : listOutputPorts(this.bridge, template), bytes);
  }

  private runDeferred(): void {
    if (this.deferred.length > 0) for (const send of this.deferred.splice(0)) send();
  }

  /** Removes all state of `port`, so that nothing is inherited when its number or addresses are reused. */
  private removePort(port: number): void {
    const { bridge, filter } = this;
    const isOwnedByPort = (address: Address): boolean => bridge.linkLocals.findOwnerPort(address) === port;
    filter.connections.removeMatching(isOwnedByPort, port);
    filter.fragments.removePort(port);
    for (const component of [filter.inspector, this.dhcp, this.dhcpv6, this.resolution, this.flooder, bridge])
      component.removePort(port);
    this.runDeferred();
  }

  private deferSend(ports: readonly number[], bytes: Buffer): void {
    for (const port of ports) this.deferred.push(() => this.output.sendBytes(port, bytes));
  }

  private finalizeFrame(frame: Frame): void {
    if (Reason.isForwarded(frame.verdict)) this.deliverFrame(frame);
    else if (!this.responder.isDisabled) {
      const response = this.responder.buildResponse(frame);
      if (response) this.output.sendBytes(frame.port, response);
    }
    if (frame.verdict !== Reason.QUEUED) this.output.report(frame);
  }

  private preprocessFrame(frame: Frame): void {
    if (!Reason.isForwarded(frame.verdict)) {
      if (frame.verdict === Reason.UNSUPPORTED_ETHERTYPE)
        frame.verdict = admitEthertype(this.bridge, frame, this.passedEthertypes);
      return;
    }
    const earlyVerdict =
      frame.verdict === Reason.ADDRESS_RESOLUTION
        ? this.resolution.admit(frame)
        : checkSource(this.bridge, frame) || this.interceptControlFrame(frame) || selectOutputPort(frame, this.bridge);
    if (earlyVerdict === 0) return;
    frame.verdict = earlyVerdict;
    this.resolution.handleDrop(frame);
  }

  /** Returns the verdict for a DHCP, IGMP or MLD frame that bypasses policy, or else 0. */
  private interceptControlFrame(frame: Frame): number {
    if (frame.protocol === TCP) return 0;
    const { bridge } = this;
    if (isGroupMac(getDestinationMac(frame)) && !bridge.ports.isEndpointPort(frame.port))
      bridge.neighbors.learnStation(frame);
    if (frame.protocol !== UDP) return admitIgmpMld(bridge, frame);
    return frame.family === 4 ? this.dhcp.intercept(frame) : this.dhcpv6.intercept(frame);
  }

  private isAllowedByPolicy(frame: Frame): boolean {
    const receiver = getDstIpcacheIndex(this.policy.tables, frame);
    const verdict = this.policy.getLinkLocalVerdict(
      listSenders(this.bridge, frame),
      [receiver],
      frame.protocol,
      frame.dstPort,
    );
    return Reason.isForwarded(verdict) && !(verdict & Reason.INSPECTED);
  }

  private deliverFrame(frame: Frame): void {
    const { outPort } = frame;
    if (outPort === NO_PORT) return;
    if (frame.hasFlag(Descriptor.IS_FLOODED) && frame.verdict === Reason.LINK_CONTROL) this.deliverReport(frame);
    else if (frame.hasFlag(Descriptor.IS_FLOODED) && frame.verdict === Reason.ALLOWED)
      this.flooder.deliver(frame, this.policy);
    else if (outPort >= 0 && canForwardTo(this.bridge, outPort, frame)) this.output.send(outPort, frame);
    else {
      const ports = listOutputPorts(this.bridge, frame);
      for (const port of ports) this.output.send(port, frame);
      if (ports.length === 0) frame.verdict = Reason.NO_RECIPIENT;
    }
  }

  /** Floods an IGMP or MLD report. It does not count as dropped if no port gets it. */
  private deliverReport(frame: Frame): void {
    const recipients = new Recipients(this.bridge, frame, this.policy);
    for (const port of listOutputPorts(this.bridge, frame)) {
      if (!this.bridge.ports.isEndpointPort(port) || Reason.isForwarded(recipients.evaluatePort(port).verdict))
        this.output.send(port, frame);
    }
  }
}

/** True for a non-first frame of an allowed connection that has a single output port. */
function isFastPathForward(descriptor: number): boolean {
  const flags =
    Descriptor.FLAGS[descriptor]! & (Descriptor.IS_SWITCHED | Descriptor.IS_EVALUATED | Descriptor.HAS_L7_METADATA);
  return flags === Descriptor.IS_SWITCHED && (Descriptor.VERDICT[descriptor]! & Reason.REASON_MASK) === Reason.ALLOWED;
}
