import type { FieldPath } from '../../manifests/diagnostic.ts';
import type { Manifest } from '../../manifests/schemas/kinds.ts';
import { createPortRange, type PortName, type PortRange } from '../../net/port.ts';
import type { Prefix } from '../../net/prefix.ts';
import { TCP, UDP } from '../../net/protocols.ts';
import type { Selector } from './selector.ts';

// The intermediate representation that every policy kind is translated into.

export type Direction = 'egress' | 'ingress';
export const DIRECTIONS: readonly Direction[] = ['egress', 'ingress'];

/** Only built-in policies are in `fallback`, which a `pass` in the baseline tier cannot skip. */
export type Tier = 'admin' | 'normal' | 'baseline' | 'fallback';

/** The addresses whose endpoint matches `selector` and that are within `block`, if it is set. */
export interface Peer {
  readonly selector: Selector;
  readonly block?: { readonly cidr: Prefix; readonly except: readonly Prefix[] };
  /** The manifest field, for diagnostics. Absent for peers that may legitimately be empty, such as entities. */
  readonly path?: FieldPath;
}

export interface HttpMatch {
  readonly method?: string;
  readonly path?: string;
  readonly host?: string;
  readonly headers: readonly HeaderMatch[];
}

export interface HeaderMatch {
  /** Lowercase. */
  readonly name: string;
  /** If absent, any value matches. */
  readonly value?: string;
  /** `rewrite`: Cilium would modify the request on a mismatch. `secret`: the value is in a Secret and is unknown. */
  readonly needs?: 'rewrite' | 'secret';
}

/** Conditions on a connection's payload. `names` are patterns in Cilium's `matchPattern` syntax. */
export type L7 =
  | { readonly kind: 'dns'; readonly names: readonly string[]; readonly except?: readonly string[] }
  | { readonly kind: 'tls'; readonly names: readonly string[]; readonly except?: never }
  | { readonly kind: 'http'; readonly requests: readonly HttpMatch[] };

export interface Unenforceable {
  readonly path: FieldPath;
  readonly reason: string;
  /** `peers`: the peer addresses are unknown. `condition`: they are known, but another condition is unsupported. */
  readonly part: 'peers' | 'condition';
}

export interface Rule {
  readonly path: FieldPath;
  readonly name?: string;
  readonly direction: Direction;
  /** `pass` skips the rest of its tier; `isolate` is default deny; `watch` only enables DNS inspection. */
  readonly action: 'allow' | 'deny' | 'pass' | 'isolate' | 'watch';
  /** Matches if any peer matches, so an empty list matches nothing. */
  readonly peers: readonly Peer[];
  /** Matches if any port matches. If absent, every protocol and port matches. */
  readonly ports?: readonly (PortRange | PortName)[];
  /** Restricts `peers` to addresses that DNS returned for a name matching one of these patterns. */
  readonly domains?: readonly string[];
  readonly l7?: L7;
  readonly unenforceable?: Unenforceable;
}

/** Rules that share a subject. A Cilium object yields one Policy for each of its specs. */
export interface Policy {
  /** `Kind namespace/name`, or the description of a built-in policy. */
  readonly id: string;
  /** Absent for a built-in policy. */
  readonly manifest?: Manifest;
  readonly tier: Tier;
  /** Orders the admin and baseline tiers, lowest first. */
  readonly priority: number;
  readonly audited: boolean;
  /** If true, the policy's egress deny rules are enforced even in audit mode. */
  readonly isMandatory?: boolean;
  readonly subject: Peer;
  readonly rules: readonly Rule[];
  readonly labels: readonly string[];
  readonly description?: string;
  /** Free text for flow logs. */
  readonly log?: string;
}

export const ANY_PEER: readonly Peer[] = [{ selector: [] }];

/** Returns `name` in the form used for comparison: lowercase, without the trailing dot. */
export function normalizeDomain(name: string): string {
  return name.toLowerCase().replace(/\.$/, '');
}

export function listCidrBlocks(policies: readonly Policy[]): NonNullable<Peer['block']>[] {
  return policies.flatMap(({ rules }) => rules.flatMap(({ peers }) => peers.flatMap(({ block }) => block ?? [])));
}

/** Returns every CIDR in the rules of `policies`, including `except` CIDRs. */
export function listPolicyCidrs(policies: readonly Policy[]): Prefix[] {
  return listCidrBlocks(policies).flatMap(({ cidr, except }) => [cidr, ...except]);
}

export function createDefaultDenyRule(direction: Direction, path: FieldPath): Rule {
  return { path, direction, action: 'isolate', peers: ANY_PEER };
}

export function createDnsVisibilityRule(path: FieldPath): Rule {
  return {
    path,
    direction: 'egress',
    action: 'watch',
    peers: ANY_PEER,
    ports: [createPortRange(UDP, 53), createPortRange(TCP, 53)],
  };
}

/** Returns the Policy fields that are derived from `manifest` in the same way for every kind. */
export function getPolicyMetadata(manifest: Manifest): Omit<Policy, 'subject' | 'rules'> {
  const annotations: Record<string, unknown> = manifest.body.metadata.annotations ?? {};
  const labels = [
    `k8s:io.cilium.k8s.policy.derived-from=${manifest.kind}`,
    `k8s:io.cilium.k8s.policy.name=${manifest.name}`,
    ...(manifest.namespace ? [`k8s:io.cilium.k8s.policy.namespace=${manifest.namespace}`] : []),
  ];
  return {
    id: manifest.id,
    manifest,
    tier: 'normal',
    priority: 0,
    audited: annotations['tapwall/audit'] === 'true',
    labels,
  };
}
