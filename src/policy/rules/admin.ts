import type { FieldPath } from '../../manifests/diagnostic.ts';
import type { AdminPeer, AdminPort, AdminRule } from '../../manifests/schemas/admin.ts';
import type { Manifest } from '../../manifests/schemas/kinds.ts';
import { createPortRange, type PortName, type PortRange } from '../../net/port.ts';
import { PROTOCOLS } from '../../net/protocols.ts';
import {
  createDnsVisibilityRule,
  DIRECTIONS,
  type Direction,
  getPolicyMetadata,
  normalizeDomain,
  type Peer,
  type Policy,
  type Rule,
} from './model.ts';
import { IS_NODE, IS_POD, IS_WORLD, toRequirements } from './selector.ts';

type AdminManifest = Manifest<'AdminNetworkPolicy' | 'BaselineAdminNetworkPolicy' | 'ClusterNetworkPolicy'>;

const ACTIONS = { Allow: 'allow', Accept: 'allow', Deny: 'deny', Pass: 'pass' } as const;
/** BaselineAdminNetworkPolicy has no priority field, so it sorts after the maximum priority of 1000. */
const LAST_PRIORITY = 1001;

export function translateAdminPolicy(manifest: AdminManifest): Policy {
  const { spec } = manifest.body;
  const isBaseline = 'tier' in spec ? spec.tier === 'Baseline' : manifest.kind === 'BaselineAdminNetworkPolicy';
  const rules = DIRECTIONS.flatMap((direction) =>
    spec[direction].flatMap((rule, i) => toRules(rule, direction, ['spec', direction, i])),
  );
  // These kinds have no DNS rules, so FQDNs are learned from every DNS query that the subject may send.
  const fqdnRule = rules.find(({ domains }) => domains);
  if (fqdnRule) rules.push(createDnsVisibilityRule(fqdnRule.path));
  return {
    ...getPolicyMetadata(manifest),
    tier: isBaseline ? 'baseline' : 'admin',
    priority: 'priority' in spec ? spec.priority : LAST_PRIORITY,
    subject: toPeers(spec.subject, ['spec', 'subject'])[0]!,
    rules,
  };
}

function toRules(
  { name, action: manifestAction, peers: adminPeers, ports }: AdminRule,
  direction: Direction,
  path: FieldPath,
): Rule[] {
  const action = ACTIONS[manifestAction];
  const common = { path, name, direction, action, ports: ports?.map(toPort) };
  const getPeerPath = (i: number): FieldPath => [...path, direction === 'ingress' ? 'from' : 'to', i];
  const peers = adminPeers.flatMap((adminPeer, i) => toPeers(adminPeer, getPeerPath(i)));
  const domains = adminPeers
    .flatMap((adminPeer) => adminPeer.domainNames ?? [])
    .map((domain) => normalizeDomain(domain).replace('*.', '**.'));
  if (domains.length === 0) return [{ ...common, peers }];
  const reason = 'an address that nobody looked up could still belong to the name';
  const unenforceable: Rule['unenforceable'] = {
    path: [...getPeerPath(adminPeers.findIndex((adminPeer) => adminPeer.domainNames)), 'domainNames'],
    reason,
    part: 'peers',
  };
  const fqdnRule = {
    ...common,
    peers: [{ selector: [IS_WORLD] }],
    ...(action === 'allow' ? { domains } : { unenforceable }),
  };
  return peers.length > 0 ? [{ ...common, peers }, fqdnRule] : [fqdnRule];
}

function toPeers({ namespaces, pods, nodes, networks = [] }: AdminPeer, path: FieldPath): Peer[] {
  if (nodes) return [{ selector: [IS_NODE, ...toRequirements(nodes, 'node')], path }];
  if (!namespaces && !pods) return networks.map((cidr) => ({ selector: [], block: { cidr, except: [] } }));
  const requirements = [
    ...toRequirements(namespaces ?? pods?.namespaceSelector, 'namespace'),
    ...toRequirements(pods?.podSelector, 'pod'),
  ];
  return [{ selector: [IS_POD, ...requirements], path }];
}

function toPort(port: AdminPort): PortRange | PortName {
  return 'name' in port ? port : createPortRange(PROTOCOLS[port.protocol], port.start, port.end);
}
