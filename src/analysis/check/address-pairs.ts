import type { Family } from '../../net/prefix.ts';
import { hasPorts, ICMP, ICMPV6, isIcmp, TCP } from '../../net/protocols.ts';
import type { CompiledPolicy } from '../../policy/compiler/compile.ts';
import { type PeerAddress, type ResolvedBackend, resolveBackends } from '../../policy/compiler/service-map.ts';
import { toPortKey } from '../../policy/compiler/tables.ts';
import { isLocalNode } from '../../policy/evaluator/lookup.ts';
import type { Service, ServicePort } from '../../policy/inventory/services.ts';
import { assertKnownBackends, type ResolvedPeer } from './peer-resolver.ts';
import { ECHO_TYPES, type PortQuery } from './port-query.ts';

// Expands a query (source, destination and port) into address pairs.

/** A translation by `service`, or by a hostPort if `service` is undefined. */
export interface DestinationTranslation {
  readonly service?: Service;
}

export interface AddressPair {
  readonly src: PeerAddress;
  /** The destination after translation (DNAT), if `isViaService`. */
  readonly dst: ResolvedBackend;
  readonly isViaService: boolean;
}

interface ResolvedQuery {
  readonly from: ResolvedPeer;
  readonly to: ResolvedPeer;
  /** The original arguments, for error messages. */
  readonly srcText: string;
  readonly dstText: string;
  readonly port: PortQuery;
  /** Disables NodePort and hostPort translation. */
  readonly isLiteral?: boolean;
}

/** Replaces a Service with its backends. Throws if the query has no pairs to evaluate. */
export function expandQuery(
  compiled: CompiledPolicy,
  { from, to, srcText, dstText, port: portQuery, isLiteral }: ResolvedQuery,
): { pairs: AddressPair[]; via?: DestinationTranslation } {
  if (from.service || from.domain)
    throw new Error(`"${srcText}" is a ${from.service ? 'Service' : 'domain name'}, which cannot be a source`);
  assertKnownBackends(to.service);
  const families = listSharedFamilies(from, to, portQuery);
  if (families.length === 0 && to.addresses.length > 0)
    throw new Error(`${srcText} and ${dstText} have no address family in common`);

  const { tables, services } = compiled;
  let via: DestinationTranslation | undefined =
    to.service && hasPorts(portQuery.protocol ?? TCP) ? { service: to.service } : undefined;
  const translateDestination = (dst: ResolvedBackend): Omit<AddressPair, 'src'>[] => {
    const entry = services.get(dst.ipcacheIndex)?.ports.get(toPortKey(dst.protocol, dst.port));
    if (!entry || isLiteral) return [{ dst, isViaService: false }];
    via = entry.port;
    assertKnownBackends(via.service);
    return entry.backends.map((backend) => ({ dst: backend, isViaService: true }));
  };
  // `host` resolves to every node, but each node is paired only with its local pods.
  const isValidPair = (src: PeerAddress, dst: PeerAddress): boolean =>
    (!from.isHost || isLocalNode(tables, dst.ipcacheIndex, src.ipcacheIndex)) &&
    (!to.isHost || !!via || isLocalNode(tables, src.ipcacheIndex, dst.ipcacheIndex));
  const pairs = families.flatMap((family) => {
    const destinations =
      to.service && via
        ? findServicePorts(to.service, portQuery)
            .flatMap((port) => resolveBackends(compiled, port, family))
            .map((dst) => ({ dst, isViaService: true }))
        : listDestinations(to, family, portQuery, families.length > 1).flatMap(translateDestination);
    return from.addresses
      .filter(({ address }) => address.family === family)
      .flatMap((src) =>
        destinations.filter(({ dst }) => isValidPair(src, dst)).map((destination) => ({ src, ...destination })),
      );
  });
  if (pairs.length === 0 && !via)
    throw new Error(`${srcText} -> ${dstText}: "host" is a pod's local node, so its peer must be a pod`);
  return { pairs, via };
}

function findServicePorts({ ports }: Service, portQuery: PortQuery): ServicePort[] {
  return ports.filter(
    ({ name, port, protocol }) =>
      (portQuery.protocol ?? protocol) === protocol &&
      ('name' in portQuery ? name === portQuery.name : port === portQuery.port),
  );
}

/** A synthetic IPv6 address is used only if no other family is shared, because the real pod may not have one. */
function listSharedFamilies(from: ResolvedPeer, to: ResolvedPeer, { protocol }: PortQuery): Family[] {
  const hasFamily = ({ addresses }: ResolvedPeer, family: Family): boolean =>
    addresses.some(({ address }) => address.family === family);
  const shared = ([4, 6] as const).filter(
    (family) =>
      hasFamily(from, family) &&
      hasFamily(to, family) &&
      (to.family ?? family) === family &&
      (protocol !== ICMPV6 || family === 6),
  );
  const isSynthetic = [from, to].some(
    ({ addresses, domain }) =>
      domain || addresses[0]?.address.length === 0 || addresses.every(({ endpoint }) => endpoint?.hasSyntheticAddress),
  );
  return isSynthetic ? shared.slice(0, 1) : shared;
}

function listDestinations(
  { addresses }: ResolvedPeer,
  family: Family,
  portQuery: PortQuery,
  isDualStack: boolean,
): ResolvedBackend[] {
  return addresses
    .filter(({ address }) => address.family === family)
    .flatMap((dst) => {
      if ('name' in portQuery) {
        const declared = dst.endpoint?.ports.filter(
          ({ name, protocol }) => name === portQuery.name && (portQuery.protocol ?? protocol) === protocol,
        );
        if (!declared?.length)
          throw new Error(`${dst.endpoint?.name ?? dst.address.text} declares no port named "${portQuery.name}"`);
        return declared.map(({ protocol, port }) => ({ ...dst, protocol, port }));
      }
      if (!isIcmp(portQuery.protocol)) return [{ ...dst, ...portQuery }];
      // An echo type denotes both the ICMP and the ICMPv6 type, whose numbers differ.
      const echo = isDualStack ? ECHO_TYPES.find((types) => Object.values(types).includes(portQuery.port)) : undefined;
      return [{ ...dst, protocol: family === 4 ? ICMP : ICMPV6, port: echo?.[family] ?? portQuery.port }];
    });
}
