import { LINK_COOKED, LINK_COOKED_V2, RST, TCP, TCP_HEADER_BYTES } from '../net/protocols.ts';
import { buildReset, buildUnreachable } from '../packet/build.ts';
import * as Descriptor from '../packet/descriptor.ts';
import type { Frame } from '../packet/frame.ts';
import { canTriggerIcmpError } from '../packet/icmp.ts';
import { hasUnicastSource, isMulticast } from '../packet/ip.ts';
import { isIngressDrop, isPolicyDrop, REPLY } from '../packet/reasons.ts';
import { RateLimiter } from './limits/rate-limit.ts';

export type DenyResponse = 'none' | 'icmp' | 'reset';

export interface DenyResponses {
  readonly egress: DenyResponse;
  readonly ingress: DenyResponse;
}

/** Builds ICMP errors and TCP resets for denied packets. They leave by the input port and bypass policy. */
export class RejectResponder {
  sentCount = 0;
  rateLimitedCount = 0;
  readonly isDisabled: boolean;
  private readonly modes: DenyResponses;
  /** Per port, so that one endpoint cannot exhaust another's response rate. */
  private readonly rateLimiter = new RateLimiter({ burst: 1000, perSecond: 100 });

  constructor(modes: DenyResponses) {
    this.modes = modes;
    this.isDisabled = modes.egress === 'none' && modes.ingress === 'none';
  }

  buildResponse(frame: Frame): Buffer | undefined {
    if (!isPolicyDrop(frame.verdict) || frame.verdict & REPLY) return undefined;
    const mode = isIngressDrop(frame.verdict) ? this.modes.ingress : this.modes.egress;
    if (mode === 'none' || !canRespondTo(frame)) return undefined;
    if (!this.rateLimiter.tryAcquire(frame.port, frame)) {
      this.rateLimitedCount++;
      return undefined;
    }
    this.sentCount++;
    const canReset = frame.protocol === TCP && frame.fragment === 0 && frame.transport + TCP_HEADER_BYTES <= frame.end;
    return mode === 'reset' && canReset ? buildReset(frame) : buildUnreachable(frame);
  }
}

/** RFC 1812 4.3.2.7 and RFC 4443 2.4(e). Errors and resets get no response, so two firewalls cannot loop. */
function canRespondTo(frame: Frame): boolean {
  if (frame.fragment > 1 || frame.tcpFlags & RST) return false;
  return canTriggerIcmpError(frame) && hasUnicastSource(frame) && !isMulticast(frame) && !isLinkMulticast(frame);
}

function isLinkMulticast(frame: Frame): boolean {
  const { data, linkStart, start } = frame;
  const linkType = frame.get(Descriptor.LINK_TYPE);
  if (linkStart >= start) return ((data.getUint8(linkStart) | data.getUint8(linkStart + 6)) & 1) !== 0;
  // A cooked header's packet type is 1 for broadcast and 2 for multicast.
  const packetType =
    linkType === LINK_COOKED ? data.getUint8(start + 1) : linkType === LINK_COOKED_V2 ? data.getUint8(start + 10) : 0;
  return packetType === 1 || packetType === 2;
}
