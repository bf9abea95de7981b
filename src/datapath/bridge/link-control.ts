import * as Descriptor from '../../packet/descriptor.ts';
import { getDestinationMac, isGroupMac } from '../../packet/ethernet.ts';
import { getLinkProtocol } from '../../packet/ethertypes.ts';
import type { Frame } from '../../packet/frame.ts';
import { parseIgmpMld, sanitizeIgmpMld } from '../../packet/igmp-mld.ts';
import { BAD_OFFLOAD, LINK_CONTROL, RATE_LIMITED, UNSUPPORTED_ETHERTYPE } from '../../packet/reasons.ts';
import { isPayloadFinal } from '../../packet/virtio.ts';
import { MAX_PORTS } from '../limits/constants.ts';
import { ALL_PORTS, UPLINK_PORTS } from './forwarding.ts';
import { UNKNOWN_PORT } from './mac-table.ts';
import { checkSource } from './source-guard.ts';
import type { BridgeState } from './state.ts';

/** An unused port number, which gives membership reports a separate rate limit bucket. */
const MEMBERSHIP_BUCKET = MAX_PORTS;

/**
 * Snooping switches need IGMP and MLD to forward multicast, including NDP, so reports are sent to uplink ports and
 * queries to all ports. Returns the verdict, or 0 if policy must evaluate the frame.
 */
export function admitIgmpMld(bridge: BridgeState, frame: Frame): number {
  const message = parseIgmpMld(frame);
  if (!message || (message.kind === 'query' && bridge.ports.isEndpointPort(frame.port))) return 0;
  if (!isPayloadFinal(frame)) return BAD_OFFLOAD;
  for (let i = 0; i < message.groupCount; i++)
    if (!bridge.checkRateLimit(frame, MEMBERSHIP_BUCKET)) return RATE_LIMITED;
  sanitizeIgmpMld(frame, message);
  frame.outPort = ALL_PORTS;
  // An endpoint port receives a report only if policy allows it.
  if (message.kind !== 'query') frame.setFlag(Descriptor.IS_FLOODED);
  return LINK_CONTROL;
}

/** Returns the verdict for a frame that is neither IP nor ARP. */
export function admitEthertype(bridge: BridgeState, frame: Frame, allowedEthertypes: readonly number[]): number {
  const { ports, fdb } = bridge;
  if (ports.isEndpointPort(frame.port) || !allowedEthertypes.includes(getLinkProtocol(frame)))
    return UNSUPPORTED_ETHERTYPE;
  const dropReason = checkSource(bridge, frame);
  const mac = getDestinationMac(frame);
  const macPort = isGroupMac(mac) ? UNKNOWN_PORT : fdb.findPort(mac);
  if (dropReason !== 0 || (macPort !== UNKNOWN_PORT && ports.isEndpointPort(macPort)))
    return dropReason || UNSUPPORTED_ETHERTYPE;
  frame.outPort = macPort === UNKNOWN_PORT ? UPLINK_PORTS : macPort;
  return LINK_CONTROL;
}
