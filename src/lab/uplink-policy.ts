import { containsPrefix, type Prefix, parseCidr } from '../net/prefix.ts';
import { createBuiltinPolicy } from '../policy/rules/builtin.ts';
import {
  createDefaultDenyRule,
  createDnsVisibilityRule,
  type L7,
  type Peer,
  type Policy,
  type Rule,
} from '../policy/rules/model.ts';
import { IS_POD, type Selector } from '../policy/rules/selector.ts';
import { DNS_SERVERS } from './dns-servers.ts';
import type { LabPlan } from './plan.ts';
import { buildZone, CLUSTER_DOMAIN, isInCluster } from './zone.ts';

// The uplink's restrictions are built-in policies, so that `observe` and `check` can explain them.

const parseCidrs = (list: string): Prefix[] => list.split(' ').map((text) => parseCidr(text)!);

const ALL_ADDRESSES = parseCidrs('0.0.0.0/0 ::/0');
const MULTICAST = parseCidrs('224.0.0.0/3 ff00::/8');
/** Unspecified, loopback, IPv4-mapped and link-local addresses, and pasta's own network. */
const LOCAL = parseCidrs('0.0.0.0/8 127.0.0.0/8 169.254.0.0/16 ::/80 fe80::/10 fd74:6170:7570::/48');
const CLOUD_METADATA = parseCidrs('100.100.100.200/32 168.63.129.16/32 fd00:ec2::/32');
const NOT_POD: Selector = [{ ...IS_POD, operator: 'NotIn' }];

/** The destinations that the uplink never forwards to. */
export function listBlockedPrefixes(machineAddresses: readonly Prefix[]): Prefix[] {
  return [...MULTICAST, ...LOCAL, ...CLOUD_METADATA, ...machineAddresses];
}

export function buildUplinkPolicies(plan: LabPlan, machineAddresses: readonly Prefix[]): Policy[] {
  // These are delivered inside the lab, so an uplink does not change their verdicts.
  const internalPrefixes = [...MULTICAST, ...plan.hosts.flatMap(({ addresses }) => addresses)];
  const buildPeers = (cidrs: readonly Prefix[]): Peer[] =>
    cidrs
      .filter((cidr) => !internalPrefixes.some((prefix) => containsPrefix(prefix, cidr)))
      .map((cidr) => ({
        selector: [],
        block: { cidr, except: internalPrefixes.filter((prefix) => containsPrefix(cidr, prefix)) },
      }));
  const denyBlocked: Rule = {
    path: [],
    direction: 'egress',
    action: 'deny',
    peers: buildPeers(listBlockedPrefixes(machineAddresses)),
  };
  const allowLocalNames: Rule = { ...createDnsVisibilityRule([]), action: 'allow', l7: buildLocalNameCondition(plan) };
  const egress = createBuiltinPolicy(
    "the uplink's default deny",
    [IS_POD],
    [
      { ...allowLocalNames, peers: [{ selector: DNS_SERVERS }] },
      { ...createDefaultDenyRule('egress', []), peers: buildPeers(ALL_ADDRESSES) },
    ],
  );
  // An external host has no egress policy, so its queries are restricted at the DNS server's ingress.
  const ingress = createBuiltinPolicy(egress.id, DNS_SERVERS, [
    { ...allowLocalNames, direction: 'ingress', peers: [{ selector: NOT_POD }] },
  ]);
  const blocked = createBuiltinPolicy("the uplink's closed addresses", [IS_POD], [denyBlocked]);
  return [
    { ...blocked, tier: 'admin', priority: -1, isMandatory: true },
    ...[egress, ingress].map((policy, priority): Policy => ({ ...policy, tier: 'fallback', priority })),
  ];
}

/** Accepts the names that the lab's DNS server resolves without forwarding a query. */
function buildLocalNameCondition(plan: LabPlan): L7 {
  const zone = buildZone(plan);
  const externalNames = zone.map(({ name }) => name).filter((name) => !isInCluster(name));
  const aliases = new Map(zone.flatMap((record) => (record.type === 'CNAME' ? [[record.name, record.data]] : [])));
  const isForwarded = (name: string, hopCount = 0): boolean =>
    aliases.has(name) && hopCount < aliases.size
      ? isForwarded(aliases.get(name)!, hopCount + 1)
      : !isInCluster(name) && !externalNames.includes(name);
  return {
    kind: 'dns',
    names: [CLUSTER_DOMAIN, `**.${CLUSTER_DOMAIN}`, ...externalNames],
    except: [...aliases.keys()].filter((name) => isForwarded(name)),
  };
}
