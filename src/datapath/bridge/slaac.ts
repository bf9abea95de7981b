import { type Address, toAddressKey } from '../../net/address.ts';
import { hasVlanTag } from '../../packet/ethernet.ts';
import type { Frame } from '../../packet/frame.ts';
import { isLinkLocal } from '../../packet/ip.ts';
import { extractEui64Mac, listSlaacPrefixes, type NdpMessage } from '../../packet/ndp.ts';
import { RateLimiter } from '../limits/rate-limit.ts';
import { computeLeaseExpiry, type LeaseTable } from './leases.ts';
import type { NeighborTable } from './neighbors.ts';
import { NO_OWNER, type PortBindings } from './port-bindings.ts';

const MAX_PREFIXES = 64;
/** Long enough for an owner to respond, and well below the 1 s that duplicate address detection (DAD) takes. */
const DAD_TIMEOUT_SECONDS = 0.25;
/** An advertisement cannot reduce an address's valid lifetime below 2 hours (RFC 4862 5.5.3). */
const MIN_VALID_LIFETIME_SECONDS = 7200;

export interface AdvertisedPrefix {
  /** The first two words of a /64. */
  readonly prefix: string;
  readonly port: number;
  readonly expires: number;
}

const getPrefixKey = ({ words }: Address): string => `${words[0]},${words[1]}`;

/** Leases an endpoint its self-assigned address in an advertised prefix, if the address is unused and passes DAD. */
export class Slaac {
  readonly prefixes = new Map<string, AdvertisedPrefix>();
  private readonly ports: PortBindings;
  private readonly neighbors: NeighborTable;
  private readonly leases: LeaseTable;
  private readonly claims = new Map<number | string, { port: number; address: Address; deadline: number }>();
  /** Each new address triggers a policy compilation. */
  private readonly rateLimit = new RateLimiter({ burst: 16, perSecond: 0.1 });

  constructor(ports: PortBindings, neighbors: NeighborTable, leases: LeaseTable) {
    this.ports = ports;
    this.neighbors = neighbors;
    this.leases = leases;
  }

  get hasPendingClaims(): boolean {
    return this.claims.size > 0;
  }

  handleRouterAdvertisement(frame: Frame, advertisement: NdpMessage): void {
    const { seconds, port } = frame;
    for (const { prefix, validSeconds } of hasVlanTag(frame) ? [] : listSlaacPrefixes(advertisement)) {
      const expires = computeLeaseExpiry(seconds, validSeconds);
      if (this.prefixes.size < MAX_PREFIXES || this.prefixes.has(prefix))
        this.prefixes.set(prefix, { prefix, port, expires });
      this.leases.updateExpiry((lease) => {
        if (lease.source !== 'slaac' || getPrefixKey(lease.address) !== prefix) return lease.expires;
        return computeLeaseExpiry(
          seconds,
          Math.max(validSeconds, Math.min(MIN_VALID_LIFETIME_SECONDS, (lease.expires - seconds) | 0)),
        );
      });
    }
  }

  /** Records a tentative claim to `address`. If it returns true, the caller must solicit `address` on the uplinks. */
  claimAddress(frame: Frame, address: Address): boolean {
    const { port, seconds, nanoseconds } = frame;
    const eui64Mac = extractEui64Mac(address);
    const isEligible =
      address.family === 6 &&
      !hasVlanTag(frame) &&
      !isLinkLocal(address.words[0]) &&
      this.prefixes.has(getPrefixKey(address)) &&
      (address.words[2] | address.words[3]) !== 0 &&
      (eui64Mac < 0 || eui64Mac === this.ports.macs[port]);
    if (
      !isEligible ||
      this.claims.has(toAddressKey(address)) ||
      !this.isUnused(address) ||
      !this.rateLimit.tryAcquire(port, frame)
    )
      return false;
    this.claims.set(toAddressKey(address), {
      port,
      address,
      deadline: seconds + nanoseconds / 1e9 + DAD_TIMEOUT_SECONDS,
    });
    return true;
  }

  /** Grants each claim whose DAD timeout has passed at `nowSeconds` without a conflict. */
  grantPendingClaims(nowSeconds: number): void {
    for (const [key, { port, address, deadline }] of this.claims) {
      if (deadline > nowSeconds) return;
      this.claims.delete(key);
      const expires = this.prefixes.get(getPrefixKey(address))?.expires;
      if (expires !== undefined && this.isUnused(address))
        this.leases.grant(port, { address, source: 'slaac', expires });
    }
  }

  expire(nowSeconds: number): void {
    for (const { prefix, expires } of this.prefixes.values())
      if (((expires - nowSeconds) | 0) <= 0) this.prefixes.delete(prefix);
    this.rateLimit.expire(nowSeconds);
  }

  removePort(port: number): void {
    for (const map of [this.claims, this.prefixes] as Map<unknown, { port: number }>[])
      for (const [key, entry] of map) if (entry.port === port) map.delete(key);
    this.rateLimit.removeWhere((key) => key === port);
  }

  private isUnused(address: Address): boolean {
    const { ports, neighbors, leases } = this;
    return !ports.isKnownEndpoint(address) && !neighbors.find(address) && leases.findOwnerPort(address) === NO_OWNER;
  }
}
