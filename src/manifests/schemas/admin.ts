import * as v from 'valibot';
import type { Prefix } from '../../net/prefix.ts';
import { type LabelSelector, labelSelectorSchema, policyFields } from './metadata.ts';
import {
  cidrSchema,
  createEnumSchema,
  createIntegerSchema,
  createListSchema,
  createOptionalListSchema,
  createStrictSchema,
  createStringSchema,
  createUnionSchema,
  portNumberSchema,
  protocolSchema,
  refineValidSchema,
  type Schema,
  stringSchema,
} from './schema.ts';

// AdminNetworkPolicy, BaselineAdminNetworkPolicy and ClusterNetworkPolicy, normalized to the same types.

export interface AdminPeer {
  readonly namespaces?: LabelSelector;
  readonly pods?: { readonly namespaceSelector?: LabelSelector; readonly podSelector: LabelSelector };
  readonly nodes?: LabelSelector;
  readonly networks?: readonly Prefix[];
  readonly domainNames?: readonly string[];
}

export type AdminPort =
  | { readonly protocol: 'TCP' | 'UDP' | 'SCTP'; readonly start: number; readonly end: number }
  | { readonly name: string };

export interface AdminRule {
  readonly name?: string;
  readonly action: 'Allow' | 'Accept' | 'Deny' | 'Pass';
  readonly peers: readonly AdminPeer[];
  readonly ports?: readonly AdminPort[];
}

interface SpecOptions {
  readonly actions: AdminRule['action'][];
  /** The maximum number of rules per direction, and of peers or ports per rule. */
  readonly limit: number;
  readonly pods: Schema<AdminPeer['pods']>;
  readonly portsField: 'ports' | 'protocols';
  readonly port: Schema<AdminPort>;
  readonly hasDomainNames: boolean;
}

const domainNameSchema = createStringSchema(
  (name) => name.length <= 255 && /^(\*\.)?[a-z\d][-\w]*(\.[a-z\d][-\w]*)+\.?$/i.test(name) && !/[-_](\.|$)/.test(name),
  'a domain name of two or more labels, with an optional leading "*."',
);

// v1alpha1 documents start < end without enforcing it. A reversed range would make a Deny rule match nothing.
const portRangeSchema = refineValidSchema(
  createStrictSchema({ protocol: protocolSchema, start: portNumberSchema, end: portNumberSchema }),
  ({ start, end }, report) => {
    if (start > end) report([], `start (${start}) must not be greater than end (${end})`);
  },
);

const v1alpha1PortSchema = v.pipe(
  createUnionSchema({
    portNumber: v.optional(createStrictSchema({ protocol: protocolSchema, port: portNumberSchema })),
    portRange: v.optional(portRangeSchema),
    namedPort: v.optional(stringSchema),
  }),
  v.transform(
    ({ portNumber: single, portRange: range, namedPort }): AdminPort =>
      range ?? (single ? { protocol: single.protocol, start: single.port, end: single.port } : { name: namedPort! }),
  ),
);

const rangeSchema = refineValidSchema(
  createStrictSchema({ start: portNumberSchema, end: portNumberSchema }),
  ({ start, end }, report) => {
    if (start >= end) report([], `start (${start}) must be less than end (${end})`);
  },
);
const destinationSchema = v.optional(
  createStrictSchema({
    destinationPort: createUnionSchema({ number: v.optional(portNumberSchema), range: v.optional(rangeSchema) }),
  }),
);

const v1alpha2PortSchema = v.pipe(
  createUnionSchema({
    tcp: destinationSchema,
    udp: destinationSchema,
    sctp: destinationSchema,
    destinationNamedPort: v.optional(stringSchema),
  }),
  v.transform(({ tcp, udp, sctp, destinationNamedPort }): AdminPort => {
    const port = (tcp ?? udp ?? sctp)?.destinationPort;
    if (!port) return { name: destinationNamedPort! };
    return {
      protocol: tcp ? 'TCP' : udp ? 'UDP' : 'SCTP',
      ...(port.range ?? { start: port.number!, end: port.number! }),
    };
  }),
);

type RulesSchema = v.OptionalSchema<Schema<AdminRule[]>, () => []>;

function createSpecFields({ actions, limit, pods, portsField, port, hasDomainNames }: SpecOptions): {
  subject: Schema<AdminPeer>;
  ingress: RulesSchema;
  egress: RulesSchema;
} {
  const clusterPeerFields = { namespaces: v.optional(labelSelectorSchema), pods: v.optional(pods) };
  const egressPeerFields = {
    ...clusterPeerFields,
    nodes: v.optional(labelSelectorSchema),
    networks: v.optional(createListSchema(cidrSchema, 1, 25)),
    ...(hasDomainNames && { domainNames: v.optional(createListSchema(domainNameSchema, 1, 25)) }),
  };
  const createRulesSchema = (peersField: string, peerSchema: Schema<unknown>): RulesSchema => {
    const fields: v.ObjectEntries = {
      name: v.optional(createStringSchema((name) => name.length <= 100, 'at most 100 characters')),
      action: createEnumSchema(...actions),
      [peersField]: createListSchema(peerSchema, 1, limit),
      [portsField]: v.optional(createListSchema(port, 1, limit)),
    };
    const ruleSchema = v.pipe(
      createStrictSchema(fields),
      v.transform(
        (item) =>
          ({ name: item.name, action: item.action, peers: item[peersField], ports: item[portsField] }) as AdminRule,
      ),
    );
    const checkedSchema = refineValidSchema(ruleSchema, ({ peers, ports }, report) => {
      const hasName = ports?.some((item) => 'name' in item);
      if (hasName && peers.some((item) => !item.pods && !item.namespaces))
        report([], 'a named port cannot be used with networks, nodes or domainNames');
    });
    return createOptionalListSchema(checkedSchema, limit);
  };
  return {
    subject: createUnionSchema(clusterPeerFields),
    ingress: createRulesSchema('from', createUnionSchema(clusterPeerFields)),
    egress: createRulesSchema('to', createUnionSchema(egressPeerFields as v.ObjectEntries)),
  };
}

const V1ALPHA1 = {
  limit: 100,
  pods: createStrictSchema({ namespaceSelector: labelSelectorSchema, podSelector: labelSelectorSchema }),
  portsField: 'ports',
  port: v1alpha1PortSchema,
} as const;
const prioritySchema = createIntegerSchema(0, 1000);

export const adminNetworkPolicySchema = createStrictSchema({
  ...policyFields,
  spec: createStrictSchema({
    priority: prioritySchema,
    ...createSpecFields({ ...V1ALPHA1, actions: ['Allow', 'Deny', 'Pass'], hasDomainNames: true }),
  }),
});

export const baselineAdminNetworkPolicySchema = refineValidSchema(
  createStrictSchema({
    ...policyFields,
    spec: createStrictSchema(createSpecFields({ ...V1ALPHA1, actions: ['Allow', 'Deny'], hasDomainNames: false })),
  }),
  ({ metadata }, report) => {
    if (metadata.name !== 'default')
      report(['metadata', 'name'], 'must be "default": a cluster has only one BaselineAdminNetworkPolicy');
  },
);

export const clusterNetworkPolicySchema = createStrictSchema({
  ...policyFields,
  spec: createStrictSchema({
    tier: createEnumSchema('Admin', 'Baseline'),
    priority: prioritySchema,
    ...createSpecFields({
      actions: ['Accept', 'Deny', 'Pass'],
      limit: 25,
      pods: createStrictSchema({
        namespaceSelector: v.optional(labelSelectorSchema),
        podSelector: labelSelectorSchema,
      }),
      portsField: 'protocols',
      port: v1alpha2PortSchema,
      hasDomainNames: true,
    }),
  }),
});
