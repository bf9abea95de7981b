import { type Address, isUnspecified, toIpv4Address } from '../../net/address.ts';
import { getDestinationMac, getSourceMac, getVlanId, isGroupMac } from '../../packet/ethernet.ts';
import { type Frame, getDestinationAddress, getSourceAddress } from '../../packet/frame.ts';
import { isMulticast } from '../../packet/ip.ts';
import * as Reason from '../../packet/reasons.ts';
import { getEntryAddress } from '../../policy/compiler/ipcache.ts';
import type { PolicyEvaluator } from '../../policy/evaluator/evaluator.ts';
import { evaluateL7Rules } from '../../policy/evaluator/l7-rules.ts';
import { getEndpointIndex, isSubnetEntry } from '../../policy/evaluator/lookup.ts';
import { getDstIpcacheIndex } from '../conntrack/ipcache.ts';
import { UNKNOWN_PORT } from './mac-table.ts';
import type { Station } from './neighbors.ts';
import type { BridgeState } from './state.ts';

/** The maximum number of unicast copies per uplink port, which bounds the work for one frame. */
const MAX_COPIES = 128;
/** By family, the last address below the multicast range. Only a multicast rule gives a group a different verdict. */
const LAST_UNICAST: Record<number, Address> = {
  4: toIpv4Address(0xdfffffff | 0),
  6: { family: 6, words: [0xfeffffff | 0, -1, -1, -1] },
};

export interface RecipientVerdict {
  readonly verdict: number;
  /** The recipient that `verdict` applies to. */
  readonly ipcacheIndex: number;
}

export interface PortDelivery extends RecipientVerdict {
  /** Set if policy denies a host that may be on the uplink port. Only these MACs then get a unicast copy. */
  readonly macs?: readonly number[];
}

/** Evaluates a broadcast or multicast frame for each possible recipient, as if it were unicast to that host. */
export class Recipients {
  readonly senders: readonly number[];
  private readonly bridge: BridgeState;
  private readonly frame: Frame;
  private readonly policy: PolicyEvaluator;
  private readonly dstIndex: number;

  constructor(bridge: BridgeState, frame: Frame, policy: PolicyEvaluator) {
    this.bridge = bridge;
    this.frame = frame;
    this.policy = policy;
    this.senders = listSenders(bridge, frame);
    this.dstIndex = getDstIpcacheIndex(policy.tables, frame);
  }

  get isSenderAmbiguous(): boolean {
    return this.senders.length > 1 && !this.senders.every((ipcacheIndex) => this.isKnownEndpoint(ipcacheIndex));
  }

  /** True for a routable destination, such as a subnet's broadcast address, that policy denies. */
  get isDestinationDenied(): boolean {
    return !isMulticast(this.frame) && !Reason.isForwarded(this.evaluate([this.dstIndex]).verdict);
  }

  evaluatePort(port: number): PortDelivery {
    const { bridge, frame, dstIndex } = this;
    const isToOneHost = this.isKnownEndpoint(dstIndex) && !isSubnetEntry(this.policy.tables, dstIndex);
    if (bridge.ports.isEndpointPort(port))
      return isToOneHost
        ? { verdict: Reason.MISDIRECTED, ipcacheIndex: dstIndex }
        : this.evaluate([bridge.ports.getIpcacheIndex(port, frame.family)]);
    if (isToOneHost || (frame.family === 6 && !isMulticast(frame))) {
      const result = this.evaluate(bridge.linkLocals.resolveAddress(getDestinationAddress(frame)));
      if (!Reason.isForwarded(result.verdict)) return result;
    }
    const results = this.evaluatePossibleRecipients(port);
    const denial = results.find(({ verdict }) => !Reason.isForwarded(verdict));
    return denial ? this.evaluateStations(port, denial) : results[0]!;
  }

  /**
   * Returns the unlocated addresses whose owners could receive the frame on one of `candidatePorts`, or could be its
   * sender. The iterator is lazy, because there may be thousands. Returns undefined if there are none.
   */
  findUnlocated(candidatePorts: readonly number[]): IteratorObject<Address> | undefined {
    const { ports, neighbors } = this.bridge;
    const { tables } = ports;
    const isTarget = (ipcacheIndex: number): boolean =>
      !isSubnetEntry(tables, ipcacheIndex) &&
      (this.isSenderAmbiguous ||
        (getEndpointIndex(tables, ipcacheIndex) !== getEndpointIndex(tables, this.senders[0]!) &&
          candidatePorts.some((port) => ports.canUseAddress(port, ipcacheIndex)) &&
          Reason.isForwarded(this.evaluate([ipcacheIndex]).verdict)));
    if (candidatePorts.length === 0) return undefined;
    const { all, representatives } = neighbors.getUnlocated();
    if (!representatives.some(isTarget)) return undefined;
    return all
      .values()
      .filter(isTarget)
      .map((ipcacheIndex) => getEntryAddress(tables, ipcacheIndex));
  }

  /** Evaluates every host that flooding could reach: endpoints located on `port`, and all hosts not yet observed. */
  private evaluatePossibleRecipients(port: number): RecipientVerdict[] {
    const { ports, neighbors } = this.bridge;
    const vlan = getVlanId(this.frame);
    const located = [...neighbors.listEndpoints(port)]
      .filter(({ mac, vlan: learnedVlan }) => learnedVlan === vlan || neighbors.hasStation(port, { mac, vlan }))
      .map(({ address }) => ports.lookup(address));
    const unlocated = neighbors
      .getUnlocated()
      .representatives.filter((ipcacheIndex) => ports.canUseAddress(port, ipcacheIndex));
    const worldIndexes = [this.dstIndex, ...neighbors.listWorldIndexes(this.frame.family)];
    return [...located, ...unlocated, ...worldIndexes].map((ipcacheIndex) => this.evaluateAddress(ipcacheIndex));
  }

  /** `denial` is the result if no station is known on `port`. */
  private evaluateStations(port: number, denial: RecipientVerdict): PortDelivery {
    const { neighbors, fdb } = this.bridge;
    const vlan = getVlanId(this.frame);
    const dstMac = getDestinationMac(this.frame);
    const results = neighbors
      .listStations(port)
      .filter((station) => station.vlan === vlan && (isGroupMac(dstMac) || station.mac === dstMac))
      .filter(({ mac }) => [port, UNKNOWN_PORT].includes(fdb.findPort(mac)))
      .map((station) => ({ ...this.evaluateStation(station), mac: station.mac }));
    const allowed = results.filter(({ verdict }) => Reason.isForwarded(verdict)).slice(-MAX_COPIES);
    const { verdict, ipcacheIndex } =
      allowed[0] ?? results.find(({ ipcacheIndex }) => this.isKnownEndpoint(ipcacheIndex)) ?? denial;
    return { verdict, ipcacheIndex, macs: allowed.map(({ mac }) => mac) };
  }

  private evaluateStation({ mac, source }: Station): RecipientVerdict {
    const { ports, linkLocals, neighbors } = this.bridge;
    const addresses = [...neighbors.listAddresses(mac), ...(source ? [source] : [])];
    const owners = linkLocals.resolveHost(addresses, this.dstIndex, this.frame.family);
    const isWorld = owners.length === 1 && owners[0] === this.dstIndex;
    const results = (isWorld ? addresses : [])
      .filter((address) => address.family === this.frame.family && !linkLocals.isManaged(address))
      .map((address) => this.evaluateAddress(ports.lookup(address)));
    return results.find(({ verdict }) => !Reason.isForwarded(verdict)) ?? results[0] ?? this.evaluate(owners);
  }

  /** For a non-endpoint address, a rule that matches the group also applies, unless a deny rule matches the address. */
  private evaluateAddress(ipcacheIndex: number): RecipientVerdict {
    const result = this.evaluate([ipcacheIndex]);
    const isFinal =
      this.isKnownEndpoint(ipcacheIndex) || (result.verdict & Reason.REASON_MASK) === Reason.DENY_RULE_EGRESS;
    if (isFinal || !isMulticast(this.frame)) return result;
    const groupResult = this.evaluate([this.dstIndex]);
    const unicastResult = this.evaluate([this.bridge.ports.lookup(LAST_UNICAST[this.frame.family]!)]);
    return groupResult.verdict === unicastResult.verdict ? result : groupResult;
  }

  /** The recipient may be any of `candidates`. */
  private evaluate(candidates: readonly number[]): RecipientVerdict {
    const { policy, senders } = this;
    const { protocol, dstPort } = this.frame;
    const ipcacheIndex = candidates[0]!;
    const verdict = policy.getLinkLocalVerdict(senders, candidates, protocol, dstPort);
    // Flooded frames have no tracked connection, so L7 rules cannot be evaluated.
    const l7Rules =
      verdict & Reason.INSPECTED ? policy.getDecision(senders[0]!, ipcacheIndex, protocol, dstPort).l7Rules : [];
    return {
      verdict: evaluateL7Rules(l7Rules, () => Reason.L7_UNINSPECTABLE) || verdict & ~Reason.INSPECTED,
      ipcacheIndex,
    };
  }

  private isKnownEndpoint(ipcacheIndex: number): boolean {
    return getEndpointIndex(this.policy.tables, ipcacheIndex) >= 0;
  }
}

/** Returns the sender's possible ipcache indexes: by port for an endpoint, and by MAC for an unspecified source. */
export function listSenders({ ports, linkLocals, neighbors }: BridgeState, frame: Frame): readonly number[] {
  if (ports.isEndpointPort(frame.port)) return [ports.getIpcacheIndex(frame.port, frame.family)];
  const source = getSourceAddress(frame);
  return isUnspecified(source)
    ? linkLocals.resolveHost(neighbors.listAddresses(getSourceMac(frame)), ports.lookup(source), frame.family)
    : linkLocals.resolveAddress(source);
}
