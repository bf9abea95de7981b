import type { Family, Prefix } from '../../net/prefix.ts';
import type { Endpoint } from '../inventory/endpoints.ts';
import type { Frontend, FrontendPort } from '../inventory/frontends.ts';
import { lookUpAddress } from './ipcache.ts';
import { ENTRY_FLAGS, ENTRY_WORDS, IS_SERVICE } from './layout.ts';
import type { SelectorCache } from './selector-cache.ts';
import { type PolicyTables, toPortKey } from './tables.ts';

/** One address of a source or destination. */
export interface PeerAddress {
  readonly address: Prefix;
  readonly ipcacheIndex: number;
  readonly endpoint?: Endpoint;
}

/** A Service backend, with its address resolved to an ipcache index. */
export interface BackendEntry {
  readonly ipcacheIndex: number;
  readonly port: number;
}

export interface ResolvedBackend extends BackendEntry, PeerAddress {
  readonly protocol: number;
}

interface FrontendEntry {
  readonly frontend: Frontend;
  /** Keyed by port key. */
  readonly ports: ReadonlyMap<number, { readonly port: FrontendPort; readonly backends: readonly ResolvedBackend[] }>;
}

/** Keyed by the ipcache index of a frontend address. */
export type ServiceMap = ReadonlyMap<number, FrontendEntry>;

interface Ipcache {
  readonly tables: PolicyTables;
  readonly selectorCache: SelectorCache;
}

export function resolvePeerAddress({ tables, selectorCache }: Ipcache, address: Prefix): PeerAddress {
  const ipcacheIndex = lookUpAddress(tables, address);
  return { address, ipcacheIndex, endpoint: selectorCache.targets[ipcacheIndex]!.endpoint };
}

/** Returns the backends of a Service port or hostPort in `family`, or in both families if it is undefined. */
export function resolveBackends(
  ipcache: Ipcache,
  { protocol, backends }: FrontendPort,
  family?: Family,
): ResolvedBackend[] {
  return backends
    .filter(({ address }) => address.family === (family ?? address.family))
    .map(({ address, port }) => ({ ...resolvePeerAddress(ipcache, address), protocol, port }));
}

/** Also sets IS_SERVICE in the ipcache entry of each frontend. */
export function buildServiceMap(frontends: readonly Frontend[], ipcache: Ipcache): ServiceMap {
  // Every node has the same NodePorts, so each list of backends is resolved once.
  const backendCache = { 4: new Map<object, ResolvedBackend[]>(), 6: new Map<object, ResolvedBackend[]>() };
  return new Map(
    frontends.map((frontend) => {
      const { family } = frontend.address;
      const ipcacheIndex = lookUpAddress(ipcache.tables, frontend.address);
      ipcache.tables.ipcacheEntries[ipcacheIndex * ENTRY_WORDS + ENTRY_FLAGS]! |= IS_SERVICE;
      const ports = frontend.ports.map((port) => {
        const backends = backendCache[family].getOrInsertComputed(port.backends, () =>
          resolveBackends(ipcache, port, family),
        );
        return [toPortKey(port.protocol, port.port), { port, backends }] as const;
      });
      return [ipcacheIndex, { frontend, ports: new Map(ports) }];
    }),
  );
}
