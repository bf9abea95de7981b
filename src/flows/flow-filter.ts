import { formatSuggestion } from '../manifests/suggest.ts';
import { containsPrefix, parseAddress, parseCidr } from '../net/prefix.ts';
import { type Disposition, getDisposition, getReasonName, REASON_NAMES } from '../packet/reasons.ts';
import type { Endpoint } from '../policy/inventory/endpoints.ts';
import type { AddressOwner, Flow, FlowPeer } from './flow.ts';

/** Each list that is set must have a matching item. Lists other than `verdict` and `reason` match either peer. */
export interface FlowFilter {
  readonly verdict?: readonly Disposition[];
  /** Reason names, or prefixes of them that end at a hyphen. */
  readonly reason?: readonly string[];
  /** `namespace/name` or `name`, of a pod or its workload. */
  readonly pod?: readonly string[];
  readonly namespace?: readonly string[];
  /** Addresses and CIDRs. */
  readonly address?: readonly string[];
  readonly port?: readonly number[];
}

type FlowPeers = Record<
  'src' | 'dst',
  Partial<Pick<FlowPeer, 'address'>> & Pick<FlowPeer, 'port'> & { readonly owner: Pick<AddressOwner, 'endpoint'> }
>;

const hasWordPrefix = (name: string, prefix: string): boolean => `${name}-`.startsWith(`${prefix}-`);

function hasName(endpoint: Endpoint | undefined, requested: string): boolean {
  return (
    !!endpoint &&
    [endpoint.name, endpoint.workload.name].some(
      (name) => name === requested || name === `${endpoint.namespace}/${requested}`,
    )
  );
}

/**
 * Throws for an unknown pod or reason: a misspelled one would match no flow and be mistaken for an absence of drops.
 */
export function compileFlowFilter(
  filter: FlowFilter,
  endpoints: readonly Endpoint[],
): (flow: FlowPeers & Pick<Flow, 'verdict'>) => boolean {
  const { verdict, reason, pod, namespace, port } = filter;
  for (const requested of pod ?? []) {
    if (endpoints.some((endpoint) => hasName(endpoint, requested))) continue;
    const names = endpoints.map(({ name }) => (requested.includes('/') ? name : name.replace(/^.*\//, '')));
    throw new Error(`--pod: unknown pod or workload "${requested}"${formatSuggestion(requested, names)}`);
  }
  for (const requested of reason ?? []) {
    if (!REASON_NAMES.some((name) => hasWordPrefix(name, requested)))
      throw new Error(`--reason: unknown reason "${requested}"${formatSuggestion(requested, REASON_NAMES)}`);
  }
  const cidrs = filter.address?.map((text) => {
    const cidr = parseCidr(text) ?? parseAddress(text);
    if (!cidr) throw new Error(`--address: "${text}" is not an address or a CIDR`);
    return cidr;
  });
  return (flow) => {
    const matchesEitherPeer = <T>(
      values: readonly T[] | undefined,
      predicate: (peer: FlowPeers['src'], value: T) => boolean,
    ): boolean => values?.some((value) => predicate(flow.src, value) || predicate(flow.dst, value)) ?? true;
    return (
      (verdict?.includes(getDisposition(flow.verdict)) ?? true) &&
      (reason?.some((requested) => hasWordPrefix(getReasonName(flow.verdict), requested)) ?? true) &&
      matchesEitherPeer(pod, ({ owner }, name) => hasName(owner.endpoint, name)) &&
      matchesEitherPeer(namespace, ({ owner }, name) => owner.endpoint?.namespace === name) &&
      matchesEitherPeer(port, (peer, portNumber) => peer.port === portNumber) &&
      matchesEitherPeer(cidrs, ({ address }, cidr) => !!address && containsPrefix(cidr, parseAddress(address)!))
    );
  };
}
