import * as Descriptor from '../../packet/descriptor.ts';
import { getDestinationMac, hasVlanTag, isGroupMac, writeMac } from '../../packet/ethernet.ts';
import { type Frame, getDestinationAddress } from '../../packet/frame.ts';
import { isLinkLocal, isMulticast } from '../../packet/ip.ts';
import { ADDRESS_RESOLUTION, ENDPOINT_GONE, MISDIRECTED, NO_RECIPIENT, VLAN_ESCAPE } from '../../packet/reasons.ts';
import { getDstIpcacheIndex } from '../conntrack/ipcache.ts';
import { UNKNOWN_PORT } from './mac-table.ts';
import { NO_MAC, NO_OWNER } from './port-bindings.ts';
import type { BridgeState } from './state.ts';

// `frame.outPort` is a port number, or one of these constants.
export const UPLINK_PORTS = -2;
export const ALL_PORTS = -3;
export const ENDPOINT_PORTS = -4;
/** The firewall consumed the frame. */
export const NO_PORT = -5;

/**
 * Sets `frame.outPort`, and returns a drop reason or 0. Policy evaluates the destination IP address, so the frame must
 * be sent to the port of that address, regardless of its destination MAC.
 */
export function selectOutputPort(frame: Frame, { ports, fdb, linkLocals }: BridgeState): number {
  const mac = getDestinationMac(frame);
  const isGroup = isGroupMac(mac);
  const macPort = isGroup ? UNKNOWN_PORT : fdb.findPort(mac);
  if (macPort === frame.port) return NO_RECIPIENT;
  if (macPort !== UNKNOWN_PORT && ports.bindings[macPort]!.role === 'unbound') return ENDPOINT_GONE;
  frame.outPort = macPort === UNKNOWN_PORT ? ALL_PORTS : macPort;
  if (frame.verdict === ADDRESS_RESOLUTION) return 0;

  const isLinkLocalDst = isLinkLocal(frame.dst0);
  const ownerPort = isLinkLocalDst
    ? linkLocals.findOwnerPort(getDestinationAddress(frame))
    : ports.findOwnerPort(getDstIpcacheIndex(ports.tables, frame));
  if (ownerPort === NO_OWNER && (isGroup || isMulticast(frame))) {
    frame.setFlag(Descriptor.IS_FLOODED);
    return 0;
  }
  const isToEndpoint = macPort !== UNKNOWN_PORT && ports.isEndpointPort(macPort);
  if (isToEndpoint) return macPort === ownerPort ? 0 : MISDIRECTED;
  const isFromEndpoint = ports.isEndpointPort(frame.port);
  if (ownerPort === NO_OWNER || (!isFromEndpoint && !isLinkLocalDst && macPort !== UNKNOWN_PORT)) {
    if (macPort === UNKNOWN_PORT) frame.outPort = UPLINK_PORTS;
    return isFromEndpoint && hasVlanTag(frame) ? VLAN_ESCAPE : 0;
  }
  if (isLinkLocalDst && macPort !== UNKNOWN_PORT) return MISDIRECTED;
  // A frame for an endpoint's address is sent directly to its port, even if addressed to a gateway's MAC. The source
  // guard would drop the gateway's copy, which has an endpoint's source address.
  frame.outPort = ownerPort;
  if (!isGroup && ports.macs[ownerPort] !== NO_MAC) writeMac(frame.data, frame.start, ports.macs[ownerPort]!);
  return 0;
}

export function listOutputPorts(bridge: BridgeState, frame: Frame): number[] {
  return expandPortGroup(bridge, frame.outPort).filter((port) => canForwardTo(bridge, port, frame));
}

export function expandPortGroup({ ports }: BridgeState, group: number): number[] {
  if (group >= 0) return [group];
  const role = group === ENDPOINT_PORTS ? 'endpoint' : 'uplink';
  return ports.bindings.flatMap((binding, port) => (group === ALL_PORTS || binding.role === role ? port : []));
}

/** An endpoint's tagged frame is never sent to an uplink, where it could enter a VLAN that policy does not cover. */
export function canForwardTo({ ports }: BridgeState, port: number, frame: Frame): boolean {
  const { role } = ports.bindings[port]!;
  if (port === frame.port) return false;
  return role === 'endpoint' || (role === 'uplink' && !(hasVlanTag(frame) && ports.isEndpointPort(frame.port)));
}
