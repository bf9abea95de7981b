import type { Frame } from '../../packet/frame.ts';
import { DHCP, RATE_LIMITED } from '../../packet/reasons.ts';
import { hasExpired } from '../limits/expiry.ts';
import { QuotaCache } from '../limits/quota-cache.ts';
import { UPLINK_PORTS } from './forwarding.ts';
import type { BridgeState } from './state.ts';

const MAX_TRANSACTIONS = 1 << 14;
const TRANSACTION_TIMEOUT_SECONDS = 60;
/** Enough for an offer from each server on a link. */
const MAX_REPLIES = 16;

interface DhcpTransaction {
  readonly id: number;
  readonly expires: number;
  replyCount: number;
}

/** Matches DHCP or DHCPv6 replies to requests. Only a reply to a client's last request is exempt from policy. */
export abstract class BaseDhcpSnooper {
  protected readonly bridge: BridgeState;
  protected readonly isAllowedByPolicy: (frame: Frame) => boolean;
  protected readonly transactionsByMac: QuotaCache<number, DhcpTransaction>;

  constructor(bridge: BridgeState, isAllowedByPolicy: (frame: Frame) => boolean) {
    this.bridge = bridge;
    this.isAllowedByPolicy = isAllowedByPolicy;
    this.transactionsByMac = new QuotaCache({ capacity: MAX_TRANSACTIONS, ports: bridge.ports });
  }

  removePort(port: number): void {
    this.transactionsByMac.clear(port);
  }

  /** Records the transaction `id` and directs `request` to the uplink ports. Returns false if it is rate limited. */
  protected tryForwardRequest(request: Frame, mac: number, id: number): boolean {
    if (!this.bridge.checkRateLimit(request, UPLINK_PORTS)) return false;
    const expires = request.seconds + TRANSACTION_TIMEOUT_SECONDS;
    this.transactionsByMac.set(request.port, mac, { id, expires, replyCount: 0 });
    request.outPort = UPLINK_PORTS;
    return true;
  }

  /** Directs `reply` to `port` and returns its verdict, or returns 0 if `mac` has no open transaction `id`. */
  protected forwardReply(reply: Frame, port: number, mac: number, id: number): number {
    const transaction = this.transactionsByMac.peek(port, mac);
    if (transaction?.id !== id || hasExpired(transaction.expires, reply.seconds)) return 0;
    if (++transaction.replyCount > MAX_REPLIES) return RATE_LIMITED;
    reply.outPort = port;
    return DHCP;
  }
}
